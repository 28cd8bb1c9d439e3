"""Turns events, and what a tick finds, into drains and their causes."""
