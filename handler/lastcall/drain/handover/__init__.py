"""The three protections of a pod that is about to stop. Each works without the other two."""
