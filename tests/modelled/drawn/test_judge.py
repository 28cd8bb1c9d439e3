"""The judge sees each kind of harm, and each way in which a record can be wrong."""

from dataclasses import replace

import pytest

from lastcall_sandbox.cluster.admin import pod_path
from tests.drawn.history import Disruption
from tests.drawn.judge import checks
from tests.drawn.judge.harms import Kind
from tests.drawn.named import NAMED
from tests.drawn.play import play
from tests.drawn.scenarios import NewVersion, Scenario, SuccessorFails, Workload
from tests.drawn.stages.in_memory import InMemory

PAIR = Workload(placement=(0, 1))
CAREFUL = replace(PAIR, pre_stop=5)
UNREADY = {"status": {"conditions": [{"type": "Ready", "status": "False"}]}}
PLAIN_DRAINS = {
    "a spare replica and a preStop": (CAREFUL, set()),
    "no preStop": (PAIR, {Kind.LATE_REQUESTS}),
    "one replica": (Workload(pre_stop=5), {Kind.GAP, Kind.LATE_REQUESTS}),
    "one replica that outlasts its successor's start": (Workload(pre_stop=15), set()),
    "one replica that nobody calls": (Workload(target=None), set()),
    "a preStop for an ALB": (replace(PAIR, target="ip", pre_stop=15), set()),
    "the same for an NLB": (
        replace(PAIR, target="ip", pre_stop=15, balancer="nlb"),
        {Kind.LATE_REQUESTS},
    ),
    "an instance target": (replace(CAREFUL, target="instance"), {Kind.DEAD_NODE}),
    "a Local Service": (replace(CAREFUL, target="local"), {Kind.LATE_REQUESTS, Kind.DEAD_NODE}),
    "a daemon": (Workload(owner="DaemonSet", placement=(0, 1, 2)), {Kind.DIED_SERVING}),
    "a Job": (Workload(owner="Job", target=None, work=400), {Kind.WORK_LOST}),
    "a budget with room": (replace(CAREFUL, budget=("minAvailable", "50%")), set()),
    "a budget with none": (replace(CAREFUL, budget=("maxUnavailable", 0)), {Kind.BUDGET_UNDERCUT}),
}


def drain_plainly(workloads, *mishaps, stage=None):
    scenario = Scenario(tuple(workloads), mishaps)
    history = play(stage or InMemory(), scenario, plain=True)
    return checks.tolls_of(scenario, history), history


def meddling(patch, subresource=""):
    """A stage on which someone patches the first pod, shortly before the hook."""
    stage = InMemory()

    def meddle():
        path = pod_path(stage.cluster.pods.all()[0]) + subresource
        stage.cluster.admin.request("PATCH", path, patch)

    stage.clock.after(40, meddle)
    return stage


def kinds(harms_or_faults):
    return {finding.kind for finding in harms_or_faults}


def recorded(history, outcome, *disruptions):
    (departure,) = history.departures
    departure.outcome = outcome
    departure.disruptions = [Disruption(kind, subject, "") for kind, subject in disruptions]
    return history


@pytest.mark.parametrize("case", PLAIN_DRAINS)
def test_what_a_plain_drain_harms(case):
    workload, expected = PLAIN_DRAINS[case]

    (toll,), _ = drain_plainly([workload])

    assert kinds(toll.harms) == expected


@pytest.mark.parametrize(
    "mishap", [NewVersion("alpha", -20, is_stuck=False), SuccessorFails("alpha", 30, lasts=45)]
)
def test_what_a_mishap_costs_by_itself_is_not_the_departures_doing(mishap):
    (toll,), _ = drain_plainly([Workload(strategy="recreate", pre_stop=15)], mishap)

    assert toll.loss_with_mishaps > 5
    assert toll.harms == []


def test_a_pod_that_is_set_unready_can_leave_a_gap_and_undercut_its_budget():
    workload = Workload(pre_stop=15, placement=(1,), budget=("minAvailable", 1))

    tolls, history = drain_plainly([workload], stage=meddling(UNREADY, "/status"))

    assert kinds(tolls[0].harms) == {Kind.GAP, Kind.BUDGET_UNDERCUT}
    assert kinds(checks.broken_promises(tolls, history)) == {"budget undercut"}


@pytest.mark.parametrize(("key", "expected"), [("release", {"left its policy"}), ("app", set())])
def test_a_changed_label_counts_if_a_policy_selects_it(key, expected):
    stage = meddling({"metadata": {"labels": {"release": "other"}}})

    tolls, history = drain_plainly([replace(CAREFUL, policy=("calico", key))], stage=stage)

    assert kinds(checks.broken_promises(tolls, history)) == expected


@pytest.mark.parametrize(
    ("record", "expected"),
    [
        (["disrupted", ("uncovered-lag", "shop/alpha-x")], set()),
        (["unverified"], set()),
        (["clean"], {"clean, but late requests"}),
        (["disrupted", ("last-replica", "shop/alpha")], {"false alarm: last-replica"}),
        (
            ["disrupted", ("uncovered-lag", "shop/bravo-x")],
            {"not told: late requests", "false alarm: uncovered-lag"},
        ),
    ],
)
def test_a_record_must_match_the_harms(record, expected):
    tolls, history = drain_plainly([PAIR, replace(CAREFUL, name="bravo")])

    recorded(history, *record)

    faults = [*checks.untold_harms(tolls, history), *checks.false_alarms(tolls, history)]
    assert kinds(faults) == expected


def test_a_last_endpoint_may_be_reported_though_its_successor_came_in_time():
    tolls, history = drain_plainly([Workload(pre_stop=15)])

    recorded(history, "disrupted", ("last-replica", "shop/alpha"))

    assert list(checks.false_alarms(tolls, history)) == []


def test_a_longer_gap_is_worse_off():
    short, long = (drain_plainly([Workload(start=start)])[0] for start in (10, 40))

    assert kinds(checks.worse_off(long, short)) == {"worse off: requests"}
    assert kinds(checks.worse_off(short, long)) == set()


def test_a_scenario_plays_the_same_way_each_time():
    scenario = NAMED["rollout-and-statefulsets-after-a-killed-pass"]

    assert play(InMemory(), scenario).notes == play(InMemory(), scenario).notes
