"""The AWS APIs that only the command calls. `lastcall.aws` has those of the function."""
