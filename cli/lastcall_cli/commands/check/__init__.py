"""Runs `lastcall check`, and shows its report."""
