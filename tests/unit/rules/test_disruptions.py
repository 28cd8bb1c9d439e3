"""`clean` means that lastcall knows of no harm."""

from dataclasses import replace

import pytest

from lastcall.drain.balancers import memberships
from lastcall.drain.departure import opening
from lastcall.drain.model import marks
from lastcall.drain.model.observed import Balancer, Surroundings
from lastcall.drain.model.words import Outcome
from lastcall.drain.outcome import disruptions, endings, settling, tracking
from lastcall.drain.outcome.settling import summarise
from lastcall.drain.stages import release
from tests.support.replicas import SERVICE, budget, plan, replica
from tests.support.rules import CLOSED_NODE, NOW, OPEN_NODE, Scene, pod, reading

SESSION, JOB = pod("session", None), pod("job", "Job", runs_to_completion=True)
DB, OTHER = replica(owner_kind="StatefulSet"), replica("other", "staying")
SERVED = {"services": (SERVICE,)}


def result(scene):
    return scene.drain.outcome, [disruption.kind for disruption in scene.drain.disruptions]


@pytest.mark.parametrize(
    ("pods", "fields", "kinds"),
    [
        ([DB], {}, []),
        ([DB], SERVED, ["last-replica", "uncovered-lag"]),
        ([DB], {"services": (replace(SERVICE, only_scraped=True),)}, []),
        ([DB], {"services": (replace(SERVICE, headless=True),)}, ["last-replica"]),
        ([replace(DB, ready=False)], SERVED, []),
        ([replace(DB, pre_stop=3), OTHER], SERVED, []),
        ([replace(DB, pre_stop=3), replace(OTHER, labels={})], SERVED, ["last-replica"]),
    ],
)
def test_an_eviction_is_a_disruption_only_if_it_leaves_a_gap(pods, fields, kinds):
    scene = Scene()
    for evicted in plan(scene, *pods, **fields).evict:
        endings.stopped(scene.drain, evicted, "Evicted", NOW)

    scene.plan(at=5)

    assert result(scene) == ("disrupted" if kinds else "clean", kinds)
    assert all(disruption.remedy for disruption in scene.drain.disruptions)


def test_an_eviction_whose_answer_was_lost_is_still_recorded():
    scene = Scene()
    plan(scene, replace(DB, pre_stop=3), **SERVED)
    scene.plan(at=5)
    assert result(scene) == ("disrupted", ["last-replica"])


@pytest.mark.parametrize(
    ("end", "expected"),
    [
        ({"phase": "Succeeded"}, ("clean", [])),
        ({"phase": "Failed", "evicted": True}, ("disrupted", ["work-cut-short"])),
    ],
)
def test_work_is_cut_short_by_anyones_eviction_but_not_by_its_own_end(end, expected):
    scene = Scene()
    scene.plan(JOB)
    scene.plan(replace(JOB, **end), at=5)
    assert result(scene) == expected


@pytest.mark.parametrize(
    ("owner", "service", "kinds"),
    [
        ("ReplicaSet", SERVICE, ["died-serving"]),
        ("DaemonSet", SERVICE, ["died-serving"]),
        ("DaemonSet", replace(SERVICE, only_scraped=True), []),
        ("DaemonSet", replace(SERVICE, stays_on_node=True), []),
        ("ReplicaSet", replace(SERVICE, headless=True), []),
    ],
    ids=["app", "DNS daemon", "metrics of a daemon", "agent", "headless"],
)
def test_a_ready_endpoint_that_dies_with_the_instance_is_a_disruption(owner, service, kinds):
    scene, left = Scene(), pod(owner_kind=owner, annotations={"lastcall/drain": "skip"})
    scene.plan(left, surroundings={left.uid: Surroundings((service,))})
    assert result(scene) == ("disrupted" if kinds else "clean", kinds)


@pytest.mark.parametrize(("delay", "kinds"), [(0, ["no-connection-draining"]), (300, [])])
def test_a_classic_balancer_without_connection_draining_is_a_disruption(delay, kinds):
    scene, classic = Scene(), Balancer("old", "old", "classic")
    for states in ({"i_1": "healthy"}, {}):
        found = reading(0, classic, delay, i_2="healthy", **states)
        memberships.take_reading(scene.drain, found, {"i-1"}, scene.settings)
    scene.plan()
    assert result(scene) == ("disrupted" if kinds else "clean", kinds)


@pytest.mark.parametrize(
    "outcome", [Outcome.RELEASED_BY_OPERATOR, Outcome.RELEASED_ELSEWHERE, Outcome.TIMED_OUT]
)
def test_a_session_is_lost_however_the_hold_ends(outcome):
    scene = Scene()
    scene.plan(SESSION)
    settling.settle(scene.drain, outcome, "", NOW + 5)
    assert result(scene) == (outcome, ["session-lost"])
    assert scene.drain.cut == ["shop/session"]


def test_a_session_on_a_node_that_fell_silent_is_lost():
    scene = Scene()
    scene.plan(SESSION, node=replace(CLOSED_NODE, silent_since=NOW - 600))
    assert result(scene) == ("interrupted", ["session-lost"])


def test_a_forced_session_is_lost_once():
    scene = Scene()
    scene.drain.orders.forcing = True
    endings.stopped(scene.drain, *scene.plan(SESSION).delete, "Deleted", NOW)
    scene.plan(at=5)
    assert result(scene) == ("forced", ["session-lost"])
    assert scene.drain.cut == []


@pytest.mark.parametrize(
    ("kind", "left_at", "kinds"),
    [
        ("nlb", 2, []),
        ("alb", 60, []),
        ("nlb", 60, ["wait-given-up"]),
        ("alb", None, ["wait-given-up"]),
    ],
)
def test_a_spot_notice_that_ends_a_long_delay_harms_nothing_once_no_flow_comes(
    kind, left_at, kinds
):
    scene, group = Scene(), Balancer("arn:web", "web", kind)
    opening.add_spot_warning(scene.drain, NOW + 120, NOW)
    found = reading(0, group, 300, i_1="healthy", i_2="healthy")
    memberships.take_reading(scene.drain, found, {"i-1"}, scene.settings)
    if left_at:
        memberships.deregistered(scene.drain, scene.drain.balancers[group.id], NOW + left_at)

    scene.plan(at=117)

    assert result(scene) == ("timed-out", kinds)


def test_the_list_is_bounded_and_says_that_there_are_more():
    scene = Scene()
    scene.plan(*(replace(SESSION, name=f"s{number}", uid=f"s{number}") for number in range(200)))
    settling.settle(scene.drain, Outcome.TIMED_OUT, "", NOW)
    assert len(scene.drain.disruptions) == disruptions.MAX_DISRUPTIONS + 1
    assert scene.drain.disruptions[-1].subject == "others"
    assert len(scene.drain.cut) == 200


@pytest.mark.parametrize(("value", "alarms"), [("true", False), (" True", False), ("yes", True)])
def test_a_gap_that_its_owner_accepts_is_recorded_and_raises_no_alarm(value, alarms):
    scene, db = Scene(), replace(DB, annotations={"lastcall/accept-gap": value})
    endings.stopped(scene.drain, *plan(scene, db, **SERVED).evict, "Evicted", NOW)
    scene.plan(at=5)
    assert result(scene) == ("disrupted", ["last-replica", "uncovered-lag"])
    assert scene.drain.alarms == alarms
    assert bool(scene.warnings) == alarms


def test_lost_work_cannot_be_accepted_as_a_gap():
    scene, job = (
        Scene(),
        replace(DB, runs_to_completion=True, annotations={"lastcall/accept-gap": "true"}),
    )
    plan(scene, job, **SERVED)
    settling.settle(scene.drain, Outcome.TIMED_OUT, "", NOW)
    alarming = [harm.kind for harm in scene.drain.disruptions if not harm.accepted]
    assert alarming == ["work-cut-short"]


THEIR_CORDON = marks.with_marks(replace(OPEN_NODE, unschedulable=True), set(marks.Mark))
EVICTED = replace(DB, kill_at=NOW + 30, evicted=True)


@pytest.mark.parametrize(
    ("node", "pods", "fields", "outcome"),
    [
        (THEIR_CORDON, [], {}, "unverified"),
        (THEIR_CORDON, [DB], {"budgets": (budget(1),)}, "unverified"),
        (THEIR_CORDON, [DB], {}, "clean"),
        (CLOSED_NODE, [EVICTED], {}, "unverified"),
        (CLOSED_NODE, [], {}, "clean"),
    ],
    ids=["drained", "drained but for a budget", "only cordoned", "being evicted", "just empty"],
)
def test_a_drain_is_not_clean_if_someone_else_may_have_stopped_pods_first(
    node, pods, fields, outcome
):
    scene = Scene()
    plan(scene, *pods, seen={"node": node}, **fields)
    scene.plan(at=5, node=node)
    assert scene.drain.outcome == outcome
    assert summarise(scene.drain)["disruption_count"] == (0 if outcome == "clean" else None)


@pytest.mark.parametrize("then", [[], [replace(DB, kill_at=NOW + 30)]], ids=["gone", "deleted"])
def test_a_serving_pod_that_someone_else_stops_is_not_vouched_for(then):
    scene = Scene()
    plan(scene, DB, **SERVED)
    tracking.refused(scene.drain, DB, "its budget", NOW, answered=True)
    scene.plan(*then, at=5)
    scene.plan(at=6)
    assert result(scene) == ("unverified", [])


def test_what_was_never_seen_is_not_counted_as_nothing():
    dead = Scene().drain
    dead.instance.dead = "terminated"

    release.settle_unseen(dead, NOW)

    assert dead.outcome == "no-node"
    assert summarise(dead)["disruption_count"] is None
