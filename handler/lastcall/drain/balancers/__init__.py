"""An instance's place in its load balancers: finding the balancers, and following the instance out
of them.
"""
