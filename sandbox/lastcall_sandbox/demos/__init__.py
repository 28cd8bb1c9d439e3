"""Scenarios that run once without lastcall and once with it."""
