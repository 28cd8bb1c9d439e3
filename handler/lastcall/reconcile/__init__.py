"""One pass with all its I/O: take events in, observe, execute and save.

`lastcall.drain` has the rules.
"""
