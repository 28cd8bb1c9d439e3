"""Probes of what the function can reach and may do, which `lastcall doctor` has it run."""
