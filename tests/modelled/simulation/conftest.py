from contextlib import ExitStack

import pytest

from tests.modelled.simulation.simulation import Simulation


@pytest.fixture
def make_world():
    """Takes the function's settings by their field names."""
    with ExitStack() as exits:
        yield lambda **values: exits.enter_context(Simulation(**values))


@pytest.fixture
def world(make_world):
    return make_world()
