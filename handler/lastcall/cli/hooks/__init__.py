"""`lastcall hooks`."""
