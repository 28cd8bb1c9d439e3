"""What the parts of a pass share: clients, caches, time limits and the open records."""
