"""The work beside the drains: launches, instance refreshes, returning nodes and missing hooks."""
