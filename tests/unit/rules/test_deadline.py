"""The deadline ends a hold, and does no harm that it need not."""

from dataclasses import replace

import pytest

from lastcall.drain.departure import opening
from lastcall.drain.departure.opening import apply_command
from lastcall.drain.model.observed import LifecycleHook, Source
from lastcall.drain.outcome import endings, tracking
from lastcall.drain.stages import release
from lastcall.events import Command
from lastcall.verbs import Verb
from tests.support.rules import NOW, Scene, names, pod

APP, SESSION = pod("app"), pod("session", owner_kind=None)
OUTAGE = {"node": None, "unread": dict.fromkeys(Source, "no answer")}


def stop_time(scene, one, *others):
    blockers = scene.plan(one, *others).blockers
    return next(blocker.until for blocker in blockers if blocker.subject == one.title) - NOW


@pytest.mark.parametrize(
    ("grace", "expected"), [(30, 3560), (1200, 2390), (58 * 60, 1790), (10**9, 1790)]
)
def test_a_session_is_stopped_a_grace_period_early_but_keeps_half_the_hold(grace, expected):
    assert stop_time(Scene(max_hold="1h"), replace(SESSION, grace=grace)) == expected


def test_a_session_leaves_room_for_the_daemons_after_it():
    shipper = pod("shipper", owner_kind="DaemonSet", grace=100)
    assert stop_time(Scene(max_hold="1h"), SESSION, shipper) == 3460


def test_after_an_outage_across_the_deadline_a_session_gets_its_signal_and_its_grace():
    scene = Scene(max_hold="5m")
    scene.plan(SESSION)
    assert not any(scene.plan(at=at, **OUTAGE).release for at in (255, 300))

    assert scene.plan(SESSION, at=301).delete == [SESSION]
    endings.stopped(scene.drain, SESSION, "Deleted", NOW + 301)

    assert not scene.plan(replace(SESSION, kill_at=NOW + 331), at=330).release
    assert scene.plan(at=331).release
    assert scene.drain.outcome == "forced"
    assert scene.drain.forced == ["shop/session"]


@pytest.mark.parametrize(
    "values", [{"max_overtime": "0s"}, {"at_deadline": "abandon"}], ids=["no overtime", "abandon"]
)
def test_a_setting_ends_the_hold_at_the_deadline_and_no_pod_is_said_to_be_stopped(values):
    scene = Scene(max_hold="5m", **values)
    scene.plan(SESSION, at=255)
    scene.plan(at=256, **OUTAGE)

    assert scene.plan(at=300, **OUTAGE).release
    assert scene.drain.outcome == "timed-out"
    assert scene.drain.forced == []


@pytest.mark.parametrize(("began", "ends"), [(0, 7200), (1000, 8200), (7000, 9000)])
def test_an_outage_is_waited_out_for_as_long_as_the_hold_or_half_the_overtime(began, ends):
    scene = Scene(max_hold="2h")
    scene.plan(at=began, **OUTAGE)
    assert not scene.plan(at=ends - 1, **OUTAGE).release
    assert scene.plan(at=ends, **OUTAGE).release


def test_an_outage_of_lastcall_itself_does_not_use_up_the_overtime():
    scene, late = Scene(max_hold="5m"), 5 * 3600
    assert not release.plan_unseen(scene.drain, scene.settings, NOW + late).release
    assert scene.plan(SESSION, at=late).delete == [SESSION]
    assert release.plan_unseen(scene.drain, scene.settings, NOW + late + 3600).release


def test_the_overtime_never_passes_the_hooks_ceiling():
    scene = Scene(max_hold="45m", hook=LifecycleHook(30))
    stopping = replace(APP, kill_at=NOW + 9000)
    assert not scene.plan(stopping, at=2969).release
    assert scene.plan(stopping, at=2970).release


def test_the_ceiling_of_a_drain_that_is_recorded_late_counts_from_its_first_heartbeat():
    drain = Scene().drain
    opening.add_hook(drain, "lastcall", LifecycleHook(30), "", NOW, NOW - 120, "event")
    assert drain.ceiling == drain.deadline == NOW + 3000 - 120 - 30


def test_a_pod_whose_turn_comes_late_is_offered_an_eviction_and_its_budget_gets_time():
    scene, replicas = Scene(max_hold="10m"), [pod(f"db-{number}") for number in range(2)]
    plan = scene.plan(*replicas, at=590)
    assert plan.evict == replicas
    assert plan.delete == []
    for replica in replicas:
        tracking.refused(scene.drain, replica, "budget", NOW + 590, answered=True)

    assert scene.plan(*replicas, at=709).delete == []
    assert scene.plan(*replicas, at=710).delete == replicas


def test_a_stuck_budget_takes_no_other_pod_with_it():
    scene, dns = Scene(max_hold="10m"), pod("dns", critical=True)
    tracking.refused(scene.drain, APP, "budget", NOW, answered=True)

    plan = scene.plan(APP, dns, at=599)

    assert names(plan.delete) == ["app"]
    assert plan.evict == []


@pytest.mark.parametrize(
    ("sent", "queued", "accepted"),
    [(-180, 0, True), (600, 0, True), (0, -121, False), (-121, None, False)],
    ids=["slow laptop", "fast laptop", "stuck in the queue", "old, and not from the queue"],
)
def test_a_commands_age_is_judged_by_the_queues_clock(sent, queued, accepted):
    drain, queued_at = Scene().drain, None if queued is None else NOW + queued
    apply_command(drain, Command("a", Verb.FORCE, "i-1", "me", NOW + sent, 0, queued_at), NOW)
    assert drain.commands[0].accepted is drain.orders.forcing is accepted
