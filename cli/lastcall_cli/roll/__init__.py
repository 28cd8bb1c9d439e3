"""Forecasts of a whole group's replacement, for `lastcall plan --roll`."""
