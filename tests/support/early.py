"""Drains that begin before any hook."""

from dataclasses import replace

from lastcall.drain.departure import causes, opening
from lastcall.drain.departure.opening import apply_command
from lastcall.drain.groups.fleet import Policy
from lastcall.drain.model import marks
from lastcall.drain.model.observed import Group, LifecycleHook
from lastcall.drain.model.reminders import Scheduled
from lastcall.events import Command
from lastcall.messages import write_message
from tests.support.rules import CLOSED_NODE, NOW, Scene, pod

HOUR = 3600
GROUP = Group("workers", {}, 1, {"i-1": "InService"})
TAINT = {"key": marks.AUTOSCALER_TAINT, "effect": "NoSchedule"}
TAINTED = replace(CLOSED_NODE, taints=(*CLOSED_NODE.taints, TAINT))
SESSION = pod("session", None)


def early(key, cause, **values):
    scene = Scene(**values)
    scene.drain = opening.open_drain("i-1", GROUP, Policy.of(GROUP, scene.settings), NOW)
    scene.drain.scan.done = True
    causes.add(scene.drain, key, cause, NOW)
    return scene


def by_autoscaler(**values):
    return early("autoscaler", causes.by_autoscaler(), **values)


def maintenance(code="REBOOT", starts_at=None, ends_at=None):
    return Scheduled(
        key="k",
        expires_at=0,
        instance_id="i-1",
        event="",
        code=code,
        starts_at=starts_at,
        ends_at=ends_at,
    )


def hook(scene, at):
    opening.end_early_phase(scene.drain, GROUP, scene.settings, NOW + at)
    opening.add_hook(scene.drain, "lastcall", LifecycleHook(1800), "", NOW + at, NOW + at, "event")


def ask(scene, verb, at=0, **fields):
    command = Command(f"{verb} {at}", verb, "i-1", "me", NOW + at, **fields)
    apply_command(scene.drain, command, NOW + at, 6 * HOUR)
    return scene.drain.commands[-1]


def by_maintenance(starts_in=6 * HOUR, **values):
    scheduled = maintenance("instance-stop", NOW + starts_in)
    return early("k", causes.by_maintenance(scheduled, 6 * HOUR, NOW), **values)


def send(cluster, verb, seconds=0.0):
    now = cluster.clock.now()
    cluster.function.invoke(
        write_message(Command(verb, verb, cluster.leaving.id, "me", now, seconds))
    )
