"""The sandbox's cluster: a real control plane, and simulations of what runs on nodes."""
