"""The commands that forecast, start, show and change drains."""
