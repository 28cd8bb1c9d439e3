"""Folders of the checkout that tests read."""

from pathlib import Path

ROOT = Path(__file__).parents[2]
FORMATS = ROOT / "tests" / "formats"  # Samples of what each release stored.
