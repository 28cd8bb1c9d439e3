"""What to do about each pod, in which order, and who would miss it."""
