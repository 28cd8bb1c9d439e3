"""How a node's departure begins and changes: its reasons, its deadline, and commands."""
