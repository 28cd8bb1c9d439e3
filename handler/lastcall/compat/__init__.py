"""Released functions and classes that have no exact successor, written on top of today's code.

Only `lastcall.old_names` leads here. Nothing in the product may use them.
"""
