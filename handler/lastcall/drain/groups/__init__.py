"""Rules about the cluster's groups and their other instances."""
