"""`lastcall teardown` and `lastcall leaks`."""
