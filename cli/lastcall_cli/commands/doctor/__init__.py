"""`lastcall doctor`."""
