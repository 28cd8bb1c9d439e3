"""Drawn drains: the record tells the truth, and lastcall leaves nobody worse off."""

from functools import partial

import pytest

from tests.handover.scenarios import draw
from tests.handover.stages.in_memory import InMemory
from tests.handover.stages.on_sandbox import OnSandbox
from tests.handover.trial import Trial

CUT_OFF = 61


def seeds(quick, slow):
    others = (seed for seed in slow if seed not in quick and seed != CUT_OFF)
    return [*quick, *(pytest.param(seed, marks=pytest.mark.slow) for seed in others)]


def assert_no_fault(seed, make_stage, flag=""):
    trial = Trial(draw(seed), make_stage)
    if trial.faults:
        command = f"uv run python -m tests.handover {seed}{flag}"
        pytest.fail(f"Seed {seed}: {command}\n{trial.report()}", pytrace=False)


@pytest.mark.drawn
@pytest.mark.parametrize("seed", seeds(range(24), range(512)))
def test_a_drain_in_memory(seed):
    assert_no_fault(seed, InMemory)


@pytest.mark.parametrize("seed", seeds((6,), (0, 2, 3, 4, 8, 16, 23, 24, 197)))
def test_a_drain_on_the_real_control_plane(rig, seed):
    assert_no_fault(seed, partial(OnSandbox, rig), " --sandbox")


@pytest.mark.slow
def test_a_node_that_has_left_a_local_services_balancer_does_not_go_back():
    """The one known case of being worse off, which docs/limits.md names. The record tells it."""
    trial = Trial(draw(CUT_OFF))
    assert [fault.kind for fault in trial.faults] == ["worse off: requests"]
    assert trial.history.departures[0].outcome == "disrupted"
