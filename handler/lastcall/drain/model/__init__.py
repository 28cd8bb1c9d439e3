"""What the rules work on: the stored record, what a pass sees, and the plan that they make."""
