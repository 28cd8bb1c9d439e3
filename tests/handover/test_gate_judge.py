"""The judge sees each way in which a gate can break its promises."""

from copy import deepcopy
from dataclasses import replace
from functools import cache

import pytest

from tests.handover.history import NEVER, Answer, Disruption
from tests.handover.judge import checks, gate
from tests.handover.play import play
from tests.handover.scenarios import (
    HOLD,
    Autoscaler,
    CallsFail,
    Karpenter,
    Kubectl,
    PassesStop,
    Scenario,
    Workload,
)
from tests.handover.stages.in_memory import InMemory

PAIR = Workload(owner="StatefulSet", placement=(0, 1), strategy="parallel", start=2, pre_stop=5)
UNCORDONED = Scenario((PAIR,), evictor=Kubectl(uncordons_after=15))
SLIPPED = replace(UNCORDONED, mishaps=(CallsFail((0,)),))
SCALED_DOWN = Scenario((PAIR,), evictor=Autoscaler())
DISRUPTED = Scenario((replace(PAIR, target="instance"),), evictor=Karpenter())


@cache
def _played(scenario):
    return play(InMemory(gate=True), scenario)


def played(scenario):
    history = deepcopy(_played(scenario))
    return history, history.departures[0]


def faults(scenario, history):
    return {fault.kind for fault in gate.broken_promises(scenario, history)}


@pytest.mark.parametrize(
    ("scenario", "change", "expected"),
    [
        (UNCORDONED, {"records": 2}, "several records"),
        (UNCORDONED, {"records": 0}, "no record"),
        (UNCORDONED, {"outcome": "open"}, "record stays open"),
        (SLIPPED, {"outcome": "clean"}, "slip not told"),
        (SCALED_DOWN, {"attempts": [0, 660]}, "autoscaler kept waiting"),
        (DISRUPTED, {"off_at": 20}, "off in its balancers"),
    ],
)
def test_a_departure_that_went_otherwise(scenario, change, expected):
    history, departure = played(scenario)
    assert faults(scenario, history) == set()

    history.departures = [replace(departure, **change)]

    assert faults(scenario, history) == {expected}


@pytest.mark.parametrize(
    ("mishaps", "change", "expected"),
    [
        ((), {"at": HOLD + 5}, {"held past the deadline"}),
        ((PassesStop(10, 200),), {"at": 125}, set()),
        ((PassesStop(10, 200),), {"at": 135}, {"held with no passes"}),
        ((), {"answer": Answer.ALLOWED, "took_pod": True}, {"let through", "slip not told"}),
        ((), {"answer": Answer.ALLOWED, "took_pod": True, "node": "node-2"}, {"successor evicted"}),
    ],
)
def test_one_more_answer_of_the_gate(mishaps, change, expected):
    history, _ = played(UNCORDONED)

    history.asks.append(history.asks[0]._replace(**change))

    assert faults(replace(UNCORDONED, mishaps=mishaps), history) == expected


def test_a_pod_that_nobody_asked_for_must_stay():
    history, _ = played(UNCORDONED)

    history.asks = []

    assert faults(UNCORDONED, history) == {"stopped unasked"}


def test_the_marks_of_a_drain_that_never_reopens_are_found(monkeypatch):
    monkeypatch.setattr("lastcall.drain.model.marks.reopen_patch", lambda node: None)

    history = play(InMemory(gate=True), replace(DISRUPTED, evictor=Kubectl(uncordons_after=15)))

    assert "mark left" in faults(UNCORDONED, history)
    assert "node-0 has the taint lastcall/draining" in history.leftovers


@pytest.mark.parametrize(
    ("change", "expected"),
    [({"off_at": NEVER}, "removal fails"), ({"attempts": [0, 660, 1320]}, "autoscaler loops")],
)
def test_an_evictor_that_fares_worse_than_with_no_gate(change, expected):
    (history, departure), (without, _) = played(SCALED_DOWN), played(SCALED_DOWN)

    history.departures = [replace(departure, **change)]

    assert gate.may_be_hindered(history)
    assert [fault.kind for fault in gate.hindrances(history, without)] == [expected]
    assert list(gate.hindrances(history, history)) == []


@pytest.mark.parametrize(("scenario", "is_false"), [(SLIPPED, False), (UNCORDONED, True)])
def test_a_slip_is_a_disruption_though_it_harmed_nothing(scenario, is_false):
    history, departure = played(scenario)
    tolls = checks.tolls_of(scenario, history)

    departure.disruptions = (Disruption("slipped-through", "shop/alpha-0", ""),)

    assert tolls[0].harms == []
    assert bool(list(checks.false_alarms(tolls, history))) == is_false
