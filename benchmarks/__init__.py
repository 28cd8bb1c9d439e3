"""Measurements in the sandbox. Run them with `uv run python -m benchmarks`."""
