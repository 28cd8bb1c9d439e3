"""A node that need not go yet gives up only what can move unharmed."""

from dataclasses import replace

import pytest

from lastcall.drain.balancers import memberships
from lastcall.drain.departure import causes, opening
from lastcall.drain.model import marks
from lastcall.drain.model.marks import Mark
from lastcall.drain.model.observed import Instance
from lastcall.drain.model.pod_state import PodState, Refusal
from lastcall.verbs import Verb
from tests.support import replicas
from tests.support.early import (
    HOUR,
    SESSION,
    TAINTED,
    ask,
    by_autoscaler,
    by_maintenance,
    early,
    hook,
    maintenance,
)
from tests.support.rules import CLOSED_NODE, NOW, OPEN_NODE, Scene, names, pod, reading

JOB = pod("job", "Job", runs_to_completion=True, has_retries=True)
CORDONED = marks.with_marks(OPEN_NODE, set(Mark) - {Mark.LABEL, Mark.TAINT})
MINUTE = 60


def left_for_later(plan):
    return [blocker.subject for blocker in plan.blockers if blocker.kind == "later"]


def test_a_last_replica_stays_until_the_latest_safe_time():
    scene, only = by_maintenance(), replicas.replica()
    around = {"services": (replicas.SERVICE,), "no_successor": "its strategy is Recreate"}

    plan = replicas.plan(scene, only, **around)

    assert replicas.steps(plan) == []
    assert left_for_later(plan) == ["shop/old"]
    due = scene.drain.departure.due_from - NOW
    assert 6 * HOUR - 20 * MINUTE < due < 6 * HOUR - 10 * MINUTE
    assert replicas.steps(replicas.plan(scene, only, at=due - 1, **around)) == []
    assert replicas.steps(replicas.plan(scene, only, at=due, **around)) == ["evict old"]


def test_a_pod_that_nobody_would_miss_moves_at_once():
    assert names(by_maintenance().plan(pod(), JOB, SESSION).evict) == ["app"]


def test_an_ownerless_pod_that_may_be_evicted_still_waits_for_the_due_time():
    plan = by_maintenance(bare_pods="evict").plan(SESSION)
    assert plan.evict == []
    assert left_for_later(plan) == ["shop/session"]


def test_job_wait_counts_from_the_hook_and_not_from_the_early_start():
    scene = by_autoscaler()
    assert scene.plan(JOB, at=5 * HOUR, node=TAINTED).evict == []
    hook(scene, 5 * HOUR)
    assert scene.plan(JOB, at=5 * HOUR + 14 * MINUTE, node=TAINTED).evict == []
    assert scene.plan(JOB, at=5 * HOUR + 15 * MINUTE, node=TAINTED).evict == [JOB]


def test_work_gets_all_the_time_before_a_window():
    scene = by_maintenance()
    assert scene.plan(JOB, at=6 * HOUR - 7 * MINUTE).evict == []
    assert scene.plan(JOB, at=6 * HOUR - 5 * MINUTE).evict == [JOB]


def test_an_operator_who_wants_the_node_empty_starts_the_clocks():
    scene = early("operator", causes.by_operator("me", 6 * HOUR, NOW))
    scene.plan(JOB)
    assert scene.plan(JOB, at=15 * MINUTE).evict == [JOB]


def test_a_successor_that_does_not_come_is_awaited_while_the_node_has_hours():
    scene, old = by_maintenance(), replicas.detached(replicas.replica())
    for at in (0, 3 * HOUR):
        plan = replicas.plan(scene, old, at=at, services=(replicas.SERVICE,))
        assert replicas.steps(plan) == []
        assert scene.drain.disruptions == []


def test_budget_wait_ends_nothing_before_the_node_must_go():
    scene = by_autoscaler(budget_wait="10m")
    scene.drain.pods["uid-app"] = PodState(refusal=Refusal(cause="its budget", since=NOW))
    assert scene.plan(pod(), at=HOUR, node=TAINTED).delete == []
    hook(scene, HOUR)
    assert scene.plan(pod(), at=HOUR + 9 * MINUTE, node=TAINTED).delete == []
    assert scene.plan(pod(), at=HOUR + 10 * MINUTE, node=TAINTED).delete == [pod()]


@pytest.mark.parametrize(
    ("leaving", "stays_in"),
    [({"i-1"}, False), ({"i-1", "i-2"}, True), ({"i-1", "i-2", "i-3"}, True)],
)
def test_a_node_stays_in_a_balancer_whose_targets_are_mostly_leaving(leaving, stays_in):
    scene = by_maintenance()
    found = reading(i_1="healthy", i_2="healthy", i_3="healthy", delay=30)
    memberships.take_reading(scene.drain, found, leaving, scene.settings)

    plan = scene.plan(node=CORDONED)

    assert (Mark.LABEL not in plan.marks) == stays_in
    assert bool(left_for_later(plan)) == stays_in


def test_the_last_node_stays_open_until_it_is_due_and_then_takes_its_new_pods_along():
    scene = by_maintenance()
    plan = scene.plan(pod(), node=OPEN_NODE, is_last_node=True)
    assert plan.marks == set()
    assert plan.evict == []
    assert not plan.release

    due = scene.drain.departure.due_from - NOW
    assert Mark.CORDON in scene.plan(pod(), at=due, node=OPEN_NODE, is_last_node=True).marks
    assert names(scene.plan(pod(), pod("new", created_at=NOW + due), at=due).evict) == [
        "app",
        "new",
    ]


def test_a_pod_that_comes_while_the_node_reopens_is_drained_when_the_hook_comes():
    scene = by_autoscaler()
    scene.plan(node=TAINTED)
    scene.plan(at=10, node=CLOSED_NODE)
    hook(scene, 20)
    scene.drain.scan.done = True
    assert names(scene.plan(pod("new", created_at=NOW + 19), at=20).evict) == ["new"]


def test_an_extension_outlives_the_hooks_arrival():
    scene = early("operator", causes.by_operator("me", 6 * HOUR, NOW))
    ask(scene, Verb.EXTEND, seconds=10 * HOUR)
    hook(scene, HOUR)
    assert scene.drain.deadline == NOW + 16 * HOUR


def test_a_force_is_forgotten_with_the_drain_that_it_was_meant_for():
    scene = early("operator", causes.by_operator("me", 6 * HOUR, NOW))
    ask(scene, Verb.FORCE)
    ask(scene, Verb.REOPEN, at=1)
    hook(scene, 2)
    assert scene.plan(SESSION, at=2).delete == []


def test_a_hold_that_maintenance_shortened_comes_back_when_that_is_cancelled():
    scene = Scene()
    cause = causes.by_maintenance(maintenance(starts_at=NOW + HOUR), 6 * HOUR, NOW)
    causes.add(scene.drain, "k", cause, NOW)
    causes.end(scene.drain, "k", "it was cancelled", NOW + 60)
    assert scene.drain.deadline == NOW + 6 * HOUR


def test_an_instance_that_was_stopped_and_started_is_held_for_its_new_session():
    scene = early("operator", causes.by_operator("me", 6 * HOUR, NOW))
    scene.plan()
    opening.record_instance(scene.drain, Instance("stopped", None, None))
    assert not scene.plan(at=60, node=None).release
    opening.record_instance(scene.drain, Instance("running", None, None))
    hook(scene, 600)

    plan = scene.plan(SESSION, at=600)

    assert not plan.release
    assert "shop/session" in {blocker.subject for blocker in plan.blockers}


@pytest.mark.parametrize(("port", "stays_in"), [(443, True), (30080, False)])
def test_a_session_on_a_host_port_keeps_its_node_in_a_balancer_that_may_reach_it(port, stays_in):
    scene, found = Scene(), reading(i_1="healthy", i_2="healthy", delay=30)
    targets = tuple(
        replace(target, target={**target.target, "Port": port}) for target in found.targets
    )
    memberships.take_reading(scene.drain, replace(found, targets=targets), {"i-1"}, scene.settings)

    plan = scene.plan(replace(SESSION, on_host_network=True), node=CORDONED)

    assert (Mark.LABEL not in plan.marks) == stays_in
