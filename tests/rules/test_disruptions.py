"""`clean` means that lastcall knows of no harm."""

from dataclasses import replace

import pytest

from lastcall.drain import balancers, disruptions, residents
from lastcall.drain.observed import Balancer, Surroundings
from lastcall.drain.record import Outcome
from lastcall.drain.stages import confirm, release
from tests.support.replicas import SERVICE, budget, plan, replica
from tests.support.rules import CLOSED_NODE, NOW, Scene, pod, reading

SESSION, JOB = pod("session", None), pod("job", "Job", runs_to_completion=True)
DB, OTHER = replica(owner_kind="StatefulSet"), replica("other", "staying")
SERVED = {"services": (SERVICE,)}


def result(scene):
    return scene.drain.outcome, [one.kind for one in scene.drain.disruptions]


@pytest.mark.parametrize(
    ("pods", "fields", "kinds"),
    [
        ([DB], {}, ["last-replica"]),
        ([DB, OTHER], {}, []),
        ([replace(DB, ready=False)], SERVED, []),
        ([DB, OTHER], SERVED, ["uncovered-lag"]),
        ([replace(DB, pre_stop=3), OTHER], SERVED, []),
        ([DB, replace(DB, name="two", uid="two")], {}, ["last-replica"]),
        ([DB, replace(DB, name="two", uid="two")], {"budgets": (budget(1),)}, []),
    ],
)
def test_an_eviction_is_a_disruption_only_if_it_leaves_a_gap(pods, fields, kinds):
    scene = Scene()
    for one in plan(scene, *pods, **fields).evict:
        residents.signalled(scene.drain, one, "Evicted", NOW)

    scene.plan(at=5)

    assert result(scene) == ("disrupted" if kinds else "clean", kinds)
    assert all(one.remedy for one in scene.drain.disruptions)


def test_an_eviction_whose_answer_was_lost_is_still_recorded():
    scene = Scene()
    plan(scene, DB)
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
        ("DaemonSet", replace(SERVICE, forwards_from_outside=False), []),
        ("ReplicaSet", replace(SERVICE, headless=True), []),
    ],
    ids=["app", "ingress daemon", "metrics of a daemon", "headless"],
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
        balancers.take_reading(scene.drain, found, {"i-1"}, scene.settings)
    scene.plan()
    assert result(scene) == ("disrupted" if kinds else "clean", kinds)


@pytest.mark.parametrize(
    "outcome", [Outcome.RELEASED_BY_OPERATOR, Outcome.RELEASED_ELSEWHERE, Outcome.TIMED_OUT]
)
def test_a_session_is_lost_however_the_hold_ends(outcome):
    scene = Scene()
    scene.plan(SESSION)
    release.settle(scene.drain, outcome, "", NOW + 5)
    assert (result(scene), scene.drain.cut) == ((outcome, ["session-lost"]), ["shop/session"])


def test_a_session_on_a_node_that_fell_silent_is_lost():
    scene = Scene()
    scene.plan(SESSION, node=replace(CLOSED_NODE, silent_since=NOW - 600))
    assert result(scene) == ("interrupted", ["session-lost"])


def test_a_forced_session_is_lost_once():
    scene = Scene()
    scene.drain.forcing = True
    residents.signalled(scene.drain, *scene.plan(SESSION).delete, "Deleted", NOW)
    scene.plan(at=5)
    assert (result(scene), scene.drain.cut) == (("forced", ["session-lost"]), [])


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
    confirm.add_spot_warning(scene.drain, NOW + 120, NOW)
    found = reading(0, group, 300, i_1="healthy", i_2="healthy")
    balancers.take_reading(scene.drain, found, {"i-1"}, scene.settings)
    if left_at:
        balancers.deregistered(scene.drain, scene.drain.balancers[group.id], NOW + left_at)

    scene.plan(at=117)

    assert result(scene) == ("timed-out", kinds)


def test_the_list_is_bounded_and_says_that_there_are_more():
    scene = Scene()
    scene.plan(*(replace(SESSION, name=f"s{number}", uid=f"s{number}") for number in range(200)))
    release.settle(scene.drain, Outcome.TIMED_OUT, "", NOW)
    assert len(scene.drain.disruptions) == disruptions.MAX_DISRUPTIONS + 1
    assert (scene.drain.disruptions[-1].subject, len(scene.drain.cut)) == ("others", 200)
