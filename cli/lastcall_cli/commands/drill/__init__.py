"""`lastcall drill`."""
