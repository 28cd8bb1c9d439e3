"""A sandbox whose control plane is the in-memory model of `tests/handover/model`.

All else is the sandbox's own: moto, the stack, the stand-ins and the clock. A test runs on it
unchanged, at a quarter of the cost, and no real controller can lag behind its clock.
"""
