"""The command `lastcall hooks`, which manages lastcall's Auto Scaling lifecycle hooks."""
