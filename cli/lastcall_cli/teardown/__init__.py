"""Empties a cluster in order, so that deleting the cluster leaves nothing behind in AWS.

This runs in the command, with the caller's credentials. Start reading at `steps.py`.
"""
