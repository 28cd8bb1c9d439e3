"""Drawn drains: the record tells the truth, and lastcall leaves nobody worse off."""

from functools import partial

import pytest

from tests.handover.named import EACH_EVICTOR, HARD_CASES, NAMED
from tests.handover.scenarios import FIRST_GATE_SEED, draw
from tests.handover.stages.in_memory import InMemory
from tests.handover.stages.on_sandbox import OnSandbox
from tests.handover.trial import IN_AN_OUTAGE, Trial


def slow(cases):
    return [pytest.param(case, marks=pytest.mark.slow) for case in cases]


def seeds(quick, others):
    return [*quick, *slow(sorted(set(others) - set(quick)))]


def assert_no_fault(scenario, make_stage, arguments):
    """An outage of lastcall may cost requests, as docs/gate.md says, if the record tells of them.

    `python -m tests.handover` counts those drains too.
    """
    trial = Trial(scenario, make_stage)
    if any(fault.kind != IN_AN_OUTAGE for fault in trial.faults):
        pytest.fail(f"uv run python -m tests.handover {arguments}\n{trial.report()}", pytrace=False)


@pytest.mark.drawn
@pytest.mark.parametrize("seed", seeds(range(16), range(512)))
def test_a_drain_in_memory(seed):
    assert_no_fault(draw(seed), InMemory, seed)


@pytest.mark.drawn
@pytest.mark.parametrize("seed", slow(range(FIRST_GATE_SEED, FIRST_GATE_SEED + 200)))
def test_an_evictors_drain_in_memory(seed):
    assert_no_fault(draw(seed), InMemory, seed)


@pytest.mark.drawn
@pytest.mark.parametrize("name", [*EACH_EVICTOR, *slow(HARD_CASES)])
def test_a_named_drain_in_memory(name):
    assert_no_fault(NAMED[name], InMemory, name)


@pytest.mark.parametrize("seed", seeds((6,), (0, 2, 3, 4, 8, 16, 23, 24, 197)))
def test_a_drain_on_the_real_control_plane(rig, seed):
    assert_no_fault(draw(seed), partial(OnSandbox, rig), f"{seed} --sandbox")


@pytest.mark.parametrize("name", slow(("kubectl", "autoscaler")))
def test_a_named_drain_on_the_real_control_plane(rig, name):
    assert_no_fault(NAMED[name], partial(OnSandbox, rig), f"{name} --sandbox")
