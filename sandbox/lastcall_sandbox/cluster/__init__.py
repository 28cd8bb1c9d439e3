"""A real control plane, and stand-ins for what runs on nodes."""
