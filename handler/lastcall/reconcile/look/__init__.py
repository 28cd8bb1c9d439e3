"""Reads what a drain needs to know: it asks the rules what they need, and fetches that."""
