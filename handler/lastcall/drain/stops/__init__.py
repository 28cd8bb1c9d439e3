"""Whether a pod may be stopped now, and what its stop would harm."""
