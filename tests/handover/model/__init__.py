"""A Kubernetes in memory. It answers any call as the real one would, whoever makes it."""
