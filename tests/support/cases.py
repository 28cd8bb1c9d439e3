"""Cases of a parametrized test."""

import pytest


def slow(*values):
    """Returns parametrize cases that only `-m slow` runs. A tuple gives several arguments."""
    rows = (value if isinstance(value, tuple) else (value,) for value in values)
    return [pytest.param(*row, marks=pytest.mark.slow) for row in rows]
