"""The commands' arguments. Each module has `register(app)`.

`lastcall --help` imports them all, so a command imports what it needs only when it runs.
"""
