"""How a departure begins and changes: its causes, its deadline, and commands."""
