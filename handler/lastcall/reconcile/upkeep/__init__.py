"""The work beside the drains: launches, refreshes, returning nodes and missing hooks."""
