"""Drawn and named drains: the record tells the truth, and nobody is worse off."""

from functools import partial

import pytest

from tests.drawn.assertions import assert_no_fault
from tests.drawn.named import EACH_EVICTOR, HARD_CASES, NAMED, UNDER_A_HOOK
from tests.drawn.scenarios import FIRST_GATE_SEED, draw
from tests.drawn.stages.in_memory import InMemory
from tests.drawn.stages.on_sandbox import OnSandbox
from tests.support.cases import slow

pytestmark = pytest.mark.drawn


@pytest.fixture
def make_stage(plane, request):
    return InMemory if plane == "modelled" else partial(OnSandbox, request.getfixturevalue("rig"))


@pytest.mark.parametrize("seed", [*range(8), *slow(*range(8, 512))])
def test_a_drain(make_stage, seed):
    assert_no_fault(draw(seed), make_stage, seed)


@pytest.mark.parametrize("seed", slow(*range(FIRST_GATE_SEED, FIRST_GATE_SEED + 200)))
def test_an_evictors_drain(make_stage, seed):
    assert_no_fault(draw(seed), make_stage, seed)


@pytest.mark.parametrize("name", [*EACH_EVICTOR, *slow(*UNDER_A_HOOK, *HARD_CASES)])
def test_a_named_drain(make_stage, name):
    assert_no_fault(NAMED[name], make_stage, name)
