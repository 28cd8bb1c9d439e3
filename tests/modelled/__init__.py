"""Tests on the in-memory model of Kubernetes. `pytest --real` swaps in the real control plane."""
