"""Drawn and named drains in memory: the record tells the truth, and nobody is worse off."""

import pytest

from tests.drawn.assertions import assert_no_fault
from tests.drawn.named import EACH_EVICTOR, HARD_CASES, NAMED, UNDER_A_HOOK
from tests.drawn.scenarios import FIRST_GATE_SEED, draw
from tests.drawn.stages.in_memory import InMemory
from tests.support.cases import slow

pytestmark = pytest.mark.drawn


@pytest.mark.parametrize("seed", [*range(16), *slow(*range(16, 512))])
def test_a_drain_in_memory(seed):
    assert_no_fault(draw(seed), InMemory, seed)


@pytest.mark.parametrize("seed", slow(*range(FIRST_GATE_SEED, FIRST_GATE_SEED + 200)))
def test_an_evictors_drain_in_memory(seed):
    assert_no_fault(draw(seed), InMemory, seed)


@pytest.mark.parametrize("name", [*EACH_EVICTOR, *slow(*UNDER_A_HOOK, *HARD_CASES)])
def test_a_named_drain_in_memory(name):
    assert_no_fault(NAMED[name], InMemory, name)
