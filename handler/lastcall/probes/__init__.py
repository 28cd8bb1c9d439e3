"""The checks of the function's own access, which `lastcall doctor` asks the function to run."""
