"""The commands, by subject. Each subject's `command.py` has the arguments, and `register(app)`.

`lastcall --help` imports them all, so a command imports what it needs only when it runs.
"""
