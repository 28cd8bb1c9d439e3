"""Departure and Policy: what the rules may ask about how a node leaves."""

import ast
from dataclasses import replace
from pathlib import Path

import pytest

import lastcall.drain
from lastcall.drain.departure import causes, opening
from lastcall.drain.groups.fleet import Mode, Policy
from lastcall.drain.model.departure import Holder
from lastcall.drain.model.observed import LifecycleHook
from lastcall.drain.model.words import Outcome
from tests.support.early import (
    HOUR,
    SESSION,
    TAINTED,
    by_autoscaler,
    by_maintenance,
    early,
    maintenance,
)
from tests.support.rules import NOW, OPEN_NODE, Scene, names, pod, settings

KIND_OF_DEPARTURE = {
    *("hook", "spot", "causes", "called_off"),
    *("open_ended", "warm_pool", "root_volume", "managed"),
}


def answers(drain):
    departure = drain.departure
    return departure.holder, departure.can_be_called_off, departure.has_fixed_end


def test_the_holder_changes_when_the_hook_follows_a_cause():
    scene = early("autoscaler", causes.by_autoscaler())
    drain = scene.drain
    assert answers(drain) == (Holder.NOBODY, True, False)
    assert not drain.departure.has_deadline

    opening.end_early_phase(drain, None, scene.settings, NOW)
    opening.add_hook(drain, "lastcall", LifecycleHook(1800), "", NOW, NOW, "event")

    assert answers(drain) == (Holder.HOOK, False, False)
    assert drain.departure.has_deadline


def test_nobody_holds_a_spot_instance_and_nothing_calls_it_off():
    drain = early("autoscaler", causes.by_autoscaler()).drain
    opening.add_spot_warning(drain, NOW + 120, NOW)
    assert answers(drain) == (Holder.NOBODY, False, True)


@pytest.mark.parametrize(
    ("labels", "mode", "hold", "problem"),
    [
        ({}, Mode.ENFORCE, 6 * 3600, ""),
        ({"lastcall/mode": "Observe", "lastcall/max-hold": "20m"}, Mode.OBSERVE, 1200, ""),
        ({"lastcall/mode": "on"}, Mode.ENFORCE, 6 * 3600, "The label lastcall/mode of node"),
        (
            {"lastcall/max-hold": "0s"},
            Mode.ENFORCE,
            6 * 3600,
            "The label lastcall/max-hold of node",
        ),
    ],
)
def test_a_node_in_no_group_has_its_policy_in_its_labels(labels, mode, hold, problem):
    policy = Policy.of(replace(OPEN_NODE, labels=labels), settings())
    said = (policy.bad_mode + policy.bad_max_hold).partition(" node cannot")[0]
    assert policy.mode == mode
    assert policy.max_hold == hold
    assert said == problem


def test_a_node_in_no_group_goes_through_the_same_stages():
    scene = Scene()
    policy = Policy.of(replace(OPEN_NODE, labels={"lastcall/max-hold": "20m"}), scene.settings)
    scene.drain = drain = opening.open_drain("i-1", None, policy, NOW)
    drain.scan.done = True

    assert names(scene.plan(pod()).evict) == ["app"]
    assert scene.plan(at=5).release
    assert drain.outcome == Outcome.CLEAN
    assert drain.deadline == NOW + 1200


def test_stages_ask_the_departure_and_do_not_read_its_fields():
    rules = Path(lastcall.drain.__file__).parent
    folders = ("stages", "handover", "pods", "balancers")
    files = [
        rules / "context.py",
        *(file for name in folders for file in rules.glob(f"{name}/*.py")),
    ]
    read = {
        f"{file.name}: {ast.unparse(node)}"
        for file in files
        for node in ast.walk(ast.parse(file.read_text()))
        if isinstance(node, ast.Attribute) and node.attr in KIND_OF_DEPARTURE
    }
    assert len(files) > 20
    assert read == set()


@pytest.mark.parametrize(("managed", "outcome"), [(False, "clean"), (True, "interrupted")])
def test_a_session_that_vanishes_may_have_been_evicted_if_eks_drains_too(managed, outcome):
    scene = Scene()
    scene.drain.instance.managed = managed
    scene.plan(SESSION)
    scene.plan(at=60)
    assert scene.drain.outcome == outcome


def test_the_last_node_stays_open_for_maintenance_but_not_for_the_autoscaler():
    waiting, removed = by_maintenance(), by_autoscaler()
    for scene in (waiting, removed):
        scene.plan(pod(), node=TAINTED, is_last_node=True)
    assert waiting.drain.progress.standing_by
    assert not removed.drain.progress.standing_by


@pytest.mark.parametrize(("stored_source", "hours"), [(None, 2), ("", 6)])
def test_a_window_that_moves_takes_the_deadline_along(stored_source, hours):
    """A cause from release 0.2.0 has no source, and is taken for the one that EC2 lists."""
    drain = by_maintenance(6 * HOUR).drain
    if stored_source is not None:
        drain.causes["k"].source = stored_source

    moved = causes.by_maintenance(maintenance("instance-stop", NOW + 2 * HOUR), 6 * HOUR, NOW)
    causes.add(drain, "k", moved, NOW + 60)

    assert drain.deadline == NOW + hours * HOUR - 300
