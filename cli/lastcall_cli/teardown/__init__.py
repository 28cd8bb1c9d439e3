"""Empties a cluster in order, with the caller's credentials. The function never imports this."""
