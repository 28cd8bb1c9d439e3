"""The handover of a pod: start its replacement, take turns, and end its traffic first.

Each of these three protections works without the other two.
"""
