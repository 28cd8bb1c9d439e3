"""The command `lastcall doctor`, which checks an installation and says how to fix it."""
