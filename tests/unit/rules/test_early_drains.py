"""Drains that begin before any hook, and an operator's narrow commands."""

from dataclasses import replace

import pytest

from lastcall.drain.departure import causes
from lastcall.drain.departure.deadline import is_near_deadline
from lastcall.drain.model import marks
from lastcall.drain.model.pod_state import PodState, Refusal
from lastcall.drain.stages import release
from lastcall.verbs import Verb
from tests.support import replicas
from tests.support.early import (
    HOUR,
    SESSION,
    TAINTED,
    ask,
    by_autoscaler,
    early,
    hook,
    maintenance,
)
from tests.support.rules import CLOSED_NODE, NOW, OPEN_NODE, Scene, names, pod


def test_an_emptied_node_waits_for_its_hook_and_is_then_released_at_once():
    scene = by_autoscaler()
    scene.plan(pod(), node=TAINTED)
    plan = scene.plan(at=5, node=TAINTED)
    assert not plan.release
    assert [blocker.kind for blocker in plan.blockers] == ["departure"]

    hook(scene, 20)

    assert scene.plan(at=20, node=TAINTED).release
    assert scene.drain.outcome == "clean"


def test_a_drain_that_may_be_called_off_stops_no_session_and_pages_nobody():
    scene = by_autoscaler()
    plan = scene.plan(SESSION, at=100 * HOUR, node=TAINTED)
    assert plan.delete == []
    assert plan.notices == []
    assert not plan.release
    assert not is_near_deadline(scene.drain, NOW + 100 * HOUR)
    assert not release.plan_unseen(scene.drain, scene.settings, NOW + 100 * HOUR).release


def test_the_whole_hold_counts_from_the_hook():
    scene = by_autoscaler()
    hook(scene, 100 * HOUR)
    assert scene.drain.deadline == NOW + 106 * HOUR
    assert scene.plan(SESSION, at=105 * HOUR, node=TAINTED).delete == []
    assert names(scene.plan(SESSION, at=106 * HOUR, node=TAINTED).delete) == ["session"]


def test_a_drain_is_called_off_only_when_its_last_cause_ends():
    scene = by_autoscaler()
    ask(scene, Verb.KEEP)
    assert not scene.plan(node=CLOSED_NODE).reopen

    ask(scene, Verb.REOPEN)

    assert scene.plan(pod(), node=CLOSED_NODE).reopen
    assert scene.plan(pod(), SESSION, node=OPEN_NODE).release
    assert scene.drain.outcome == "called-off"
    assert scene.drain.disruptions == []


def test_a_node_that_cannot_be_read_is_not_taken_for_one_without_the_taint():
    scene = by_autoscaler()
    scene.plan(node=TAINTED)
    assert not scene.plan(node=None, unread={"node": "down"}).release
    assert not scene.drain.called_off


def test_a_hook_in_mid_reopening_closes_the_node_again():
    scene = by_autoscaler()
    scene.plan(pod(), node=TAINTED)
    scene.plan(pod(), node=CLOSED_NODE)
    hook(scene, 1)
    plan = scene.plan(pod(), at=1, node=OPEN_NODE)
    assert marks.Mark.CORDON in plan.marks
    assert not plan.reopen
    assert not plan.release


@pytest.mark.parametrize(("hook_after", "outcome"), [(5, "unverified"), (120, "clean")])
def test_an_empty_node_is_vouched_for_only_if_the_autoscaler_was_still_asleep(hook_after, outcome):
    scene = by_autoscaler()
    scene.plan(node=TAINTED)
    hook(scene, hook_after)
    scene.plan(at=hook_after, node=TAINTED)
    scene.drain.scan.done = True
    scene.plan(at=hook_after, node=TAINTED)
    assert scene.drain.outcome == outcome


def test_work_that_vanishes_between_two_looks_is_not_vouched_for():
    scene = by_autoscaler()
    scene.plan(pod("job", "Job", runs_to_completion=True), node=TAINTED)
    scene.plan(at=200, node=TAINTED)
    assert scene.drain.unvouched == ["shop/job"]


@pytest.mark.parametrize("starts_in", [20, 600, 6 * HOUR])
def test_sessions_are_stopped_before_the_window(starts_in):
    cause = causes.by_maintenance(maintenance(starts_at=NOW + starts_in), 6 * HOUR, NOW)
    scene = early("k", cause)
    assert starts_in * 0.9 <= scene.drain.deadline - NOW < starts_in
    assert scene.plan(SESSION, at=scene.drain.deadline - NOW).delete


def test_maintenance_shortens_a_hold_that_would_run_into_its_window():
    scene = Scene()
    cause = causes.by_maintenance(maintenance(starts_at=NOW + HOUR), 6 * HOUR, NOW)
    causes.add(scene.drain, "k", cause, NOW)
    assert scene.drain.deadline == NOW + HOUR - 300


def test_a_session_that_ends_on_a_managed_node_before_its_hook_was_not_cut():
    scene = by_autoscaler()
    scene.drain.instance.managed = True
    scene.plan(SESSION, node=TAINTED)
    scene.plan(at=5, node=TAINTED)
    assert scene.drain.cut == []


def test_a_drain_begins_in_time_for_a_whole_hold_before_the_window():
    scheduled = maintenance(starts_at=NOW + 100 * HOUR)
    begins = causes.maintenance_drain_begins(scheduled, 6 * HOUR) + 120  # A late tick.
    assert (
        6 * HOUR <= causes.by_maintenance(scheduled, 6 * HOUR, begins).deadline - begins < 7 * HOUR
    )


@pytest.mark.parametrize(
    ("code", "rebooted_at", "ends"),
    [("REBOOT", 2 * HOUR, True), ("REBOOT", 60, False), ("INSTANCE_RETIREMENT", 2 * HOUR, False)],
)
def test_only_the_reboot_that_was_scheduled_ends_its_maintenance(code, rebooted_at, ends):
    scene = early("k", causes.by_maintenance(maintenance(code, NOW + HOUR), HOUR, NOW))
    scene.plan(node=replace(CLOSED_NODE, boot_id="1"))
    scene.plan(at=rebooted_at, node=replace(CLOSED_NODE, boot_id="2"))
    assert scene.plan(at=3 * HOUR, node=replace(CLOSED_NODE, boot_id="2")).reopen == ends


def test_a_session_that_a_reboot_ended_is_a_disruption():
    scene = early("k", causes.by_maintenance(maintenance(), HOUR, NOW))
    scene.plan(SESSION, node=replace(CLOSED_NODE, boot_id="1"))
    scene.plan(at=60, node=replace(OPEN_NODE, boot_id="2"))
    assert [disruption.kind for disruption in scene.drain.disruptions] == ["session-lost"]


def test_a_cordon_alone_moves_nothing_and_lapses():
    settings = Scene(on_rebalance="cordon").settings
    scene = early("rebalance", causes.by_rebalance(NOW, settings, NOW))
    plan = scene.plan(pod(), node=OPEN_NODE)
    assert plan.marks == {marks.Mark.CORDON, marks.Mark.SOFT_TAINT}
    assert scene.plan(pod(), at=1799).evict == []
    assert scene.drain.timing.emptied_at is None
    assert scene.plan(pod(), at=1800).reopen


@pytest.mark.parametrize(
    ("is_early", "verb", "fields", "refusal"),
    [
        (True, Verb.RELEASE, {}, "no hook holds"),
        (True, Verb.EXTEND, {"seconds": 60}, "no deadline"),
        (True, Verb.REOPEN, {}, "only it can call that off"),
        (False, Verb.REOPEN, {}, "being terminated"),
        (False, Verb.KEEP, {}, "being terminated"),
        (False, Verb.SET_DEADLINE, {}, "has passed"),
        (False, Verb.FORCE_SOME, {"pods": ("shop/other",)}, "does not wait for"),
    ],
)
def test_a_command_that_cannot_apply_is_refused(is_early, verb, fields, refusal):
    receipt = ask(by_autoscaler() if is_early else Scene(), verb, **fields)
    assert not receipt.accepted
    assert refusal in receipt.result


@pytest.mark.parametrize(
    ("fields", "deleted"),
    [
        ({"budgets": True}, ["cart"]),
        ({"pods": ("shop/session",)}, ["session"]),
        ({"pods": ("shop/cart",)}, ["cart"]),
    ],
)
def test_a_narrow_force_stops_nothing_else(fields, deleted):
    scene, pods = Scene(), (pod("cart"), SESSION, pod("other", None))
    scene.drain.pods["uid-cart"] = PodState(
        refusal=Refusal(cause="its disruption budget", since=NOW)
    )
    scene.plan(*pods)
    assert ask(scene, Verb.FORCE_SOME, **fields).accepted
    assert names(scene.plan(*pods).delete) == deleted


def test_a_deadline_can_be_set_earlier_but_not_past_the_ceiling():
    scene = Scene()
    ask(scene, Verb.SET_DEADLINE, seconds=600)
    assert scene.plan(SESSION, at=500).delete == []
    assert scene.plan(SESSION, at=590).delete
    ask(scene, Verb.SET_DEADLINE, at=590, seconds=1e9)
    assert scene.drain.deadline == scene.drain.ceiling


def test_a_call_off_withdraws_a_detached_pods_successor_but_lets_an_unlisted_pod_go():
    old, new = replicas.replica(), replicas.replica("new", "other")
    for lag, expected in ((None, ["unlist new"]), (3, ["evict old"])):
        scene = by_autoscaler()
        here, seen = replicas.detached(old, lag=lag), {"node": OPEN_NODE}
        replicas.plan(scene, here, new, seen=seen, services=(replicas.SERVICE,))
        plan = replicas.plan(scene, here, new, at=4, seen=seen, services=(replicas.SERVICE,))
        assert replicas.steps(plan) == expected
