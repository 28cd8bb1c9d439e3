"""`lastcall teardown`, which empties a cluster, and `lastcall leaks`, which lists what is left."""
