"""Drawn drains: the record tells the truth, and lastcall leaves nobody worse off."""

from functools import partial

import pytest

from tests.handover.scenarios import FIRST_GATE_SEED, draw
from tests.handover.stages.in_memory import InMemory
from tests.handover.stages.on_sandbox import OnSandbox
from tests.handover.trial import Trial

CUT_OFF = 61
EACH_EVICTOR = 10009, 10012, 10024, 10036, 10045, 10049, 10158
# Each of these has shown a fault in the gate.
MENDED = 10013, 10025, 10039, 10098, 10100, 10133, 10158, 10161, 10172, 10375, 10418, 10455, 10460
# What the gate cannot help, and what the judge then finds.
LIMITS = {
    # A session slips through and is gone by the next look, as if its user had logged out.
    10175: {"clean, but work lost", "slip not told"},
    # A pod slips through after a pass was killed that had been about to evict it.
    10141: {"slip not told"},
    # A successor makes room in a budget, and then the pod slips through. The record tells it.
    10322: {"worse off: requests"},
    # The autoscaler's taint cuts a Local Service off, and a killed pass makes that last longer.
    10123: {"worse off: requests"},
    # The autoscaler would have evicted a daemon that lastcall leaves running. The record tells it.
    10430: {"worse off: requests"},
}


def seeds(quick, slow):
    others = sorted(set(slow) - {*quick, CUT_OFF, *LIMITS})
    return [*quick, *(pytest.param(seed, marks=pytest.mark.slow) for seed in others)]


def assert_no_fault(seed, make_stage, flag=""):
    trial = Trial(draw(seed), make_stage)
    if trial.faults:
        command = f"uv run python -m tests.handover {seed}{flag}"
        pytest.fail(f"Seed {seed}: {command}\n{trial.report()}", pytrace=False)


@pytest.mark.drawn
@pytest.mark.parametrize("seed", seeds(range(16), range(512)))
def test_a_drain_in_memory(seed):
    assert_no_fault(seed, InMemory)


@pytest.mark.drawn
@pytest.mark.parametrize(
    "seed", seeds(EACH_EVICTOR, (*range(FIRST_GATE_SEED, FIRST_GATE_SEED + 200), *MENDED))
)
def test_an_evictors_drain_in_memory(seed):
    assert_no_fault(seed, InMemory)


@pytest.mark.parametrize("seed", seeds((6,), (0, 2, 3, 4, 8, 16, 23, 24, 197, 10012, 10049)))
def test_a_drain_on_the_real_control_plane(rig, seed):
    assert_no_fault(seed, partial(OnSandbox, rig), " --sandbox")


@pytest.mark.slow
def test_a_node_that_has_left_a_local_services_balancer_does_not_go_back():
    """The one known case of being worse off, which docs/limits.md names. The record tells it."""
    trial = Trial(draw(CUT_OFF))
    assert [fault.kind for fault in trial.faults] == ["worse off: requests"]
    assert trial.history.departures[0].outcome == "disrupted"


@pytest.mark.slow
@pytest.mark.drawn
@pytest.mark.parametrize("seed", LIMITS)
def test_a_known_limit_of_the_gate_shows_no_other_fault(seed):
    assert {fault.kind for fault in Trial(draw(seed)).faults} == LIMITS[seed]
