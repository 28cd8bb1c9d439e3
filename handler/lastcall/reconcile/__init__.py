"""One pass with its I/O: take in, observe, execute, save. The rules are in `lastcall.drain`."""
