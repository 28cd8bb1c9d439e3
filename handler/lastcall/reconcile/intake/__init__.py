"""Turns events, and what the once-a-minute check finds, into drains and their causes."""
