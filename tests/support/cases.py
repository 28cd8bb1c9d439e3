"""Cases of a parametrized test."""

import pytest


def slow(*values):
    """Further cases, which only `-m slow` runs."""
    return [pytest.param(value, marks=pytest.mark.slow) for value in values]
