"""One pass with all its I/O: handle events, read the cluster, make the writes, and save.

`lastcall.drain` has the rules.
"""
