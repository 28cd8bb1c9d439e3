"""Finds the load balancers that have an instance as a target, and watches it leave them."""
