"""The `lastcall` command."""
