"""The commands that install lastcall, and those that print what an installation needs."""
