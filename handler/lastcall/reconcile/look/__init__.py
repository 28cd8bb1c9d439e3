"""Makes a drain's observation: it asks the rules what they need, and has the readers fetch that."""
