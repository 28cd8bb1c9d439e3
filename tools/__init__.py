"""Commands for those who work on lastcall. None of this is installed or deployed."""
