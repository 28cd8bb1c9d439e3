"""The confirm stage: whose instance this is, which Node it has, and how long it may be held."""

from lastcall.clock import format_time
from lastcall.drain import (
    balancers,
    causes,
    disruptions,
    failures,
    modes,
    residents,
    urgency,
    vouching,
)
from lastcall.drain.context import Context
from lastcall.drain.deadline import begin_hold, lower_ceiling
from lastcall.drain.observed import Group, HookSettings, Instance, Node, Source
from lastcall.drain.record import Drain, Hook, Stage
from lastcall.notices import SPOT_NOTICE
from lastcall.settings import Settings, parse_hold

MAX_HOLD_TAG = "lastcall/max-hold"
RETURNING_TO_POOL = "Warmed:Pending:Wait"
LEAVING_POOL = "Warmed:Terminating:Wait"
NEW_ROOT_VOLUME = "ReplacingRootVolume:Wait"
WAITING_STATES = ("Terminating:Wait", RETURNING_TO_POOL, LEAVING_POOL, NEW_ROOT_VOLUME)
_SPOT_MARGIN = 3.0  # So that the last pass still sees the node as it was.
_LONGEST_DELIVERY = 24 * 3600.0


def run(context: Context) -> None:
    drain, seen = context.drain, context.seen
    _notice_power(drain, context.now)
    for source in Source:
        failures.record_result(drain, source, seen.unread.get(source), context.now)
    if Source.NODE not in seen.unread:
        record_node(drain, seen.node, context.now)
        causes.review(drain, seen.node, context.now)
    elif drain.node is None:
        context.wait_for_answer(Stage.CONFIRM, seen.unread[Source.NODE])
    urgency.review(drain, seen, context.settings, context.now)


def _notice_power(drain: Drain, now: float) -> None:
    """Records what a stop took with it, and begins again after a start. The causes outlive both."""
    if drain.is_stopped and not drain.was_stopped:
        drain.was_stopped = True
        drain.note(now, "The instance was stopped")
        residents.record_lost_sessions(drain, now)
        disruptions.record_end(drain, now)
    elif drain.was_stopped and not drain.dead:
        drain.note(now, "The instance was started again")
        causes.renew_hold(drain, now)
        urgency.start_over(drain, now)


def ownership_tags(cluster: str) -> tuple[str, str]:
    return f"kubernetes.io/cluster/{cluster}", "eks:cluster-name"


def owns(cluster: str, group: Group) -> bool:
    by_key, by_value = ownership_tags(cluster)
    return by_key in group.tags or group.tags.get(by_value) == cluster


def max_hold(group: Group, settings: Settings) -> tuple[float, str]:
    """The group's maximum hold, and what is wrong with its tag, if anything."""
    text = group.tags.get(MAX_HOLD_TAG)
    if text is None:
        return settings.max_hold, ""
    try:
        return parse_hold(text), ""
    except ValueError as error:
        return settings.max_hold, (
            f"The tag {MAX_HOLD_TAG} of group {group.name} cannot be {text!r}: {error}. "
            "Example: 1h30m. LASTCALL_MAX_HOLD applies instead."
        )


def time_allowed(hook: HookSettings) -> float:
    """How long an action can be held, from our first heartbeat.

    AWS counts GlobalTimeout from the action's start, which it does not tell. The action had not
    yet expired, so it started at most one heartbeat timeout before.
    """
    return hook.global_timeout - min(hook.heartbeat_timeout, hook.global_timeout / 10)


def spot_deadline(issued_at: float | None, now: float) -> float:
    """When AWS takes the instance. A time in the future, or far too old, is not used."""
    if issued_at is None or not now - _LONGEST_DELIVERY <= issued_at <= now:
        issued_at = now
    return issued_at + SPOT_NOTICE


def open_drain(instance_id: str, group: Group, settings: Settings, now: float) -> Drain:
    hold, problem = max_hold(group, settings)
    drain = Drain(
        instance_id=instance_id,
        group=group.name,
        started_at=now,
        progress_at=now,
        deadline=now + hold,
        ceiling=now + 48 * 3600,
        managed="eks:nodegroup-name" in group.tags,
        replacement_coming=group.is_growing,
        attached_balancers=list(group.balancers),
    )
    if problem:
        drain.note(now, problem, "BadMaxHold", warning=True)
    if bad_mode := modes.tag_problem(group, settings):
        drain.note(now, bad_mode, "BadMode", warning=True)
    return drain


def make_certain(drain: Drain, group: Group | None, settings: Settings, now: float) -> None:
    """Turns an early drain into a held one, just before it gets its hook or a Spot warning."""
    if not drain.is_early:
        return
    if drain.is_reopening or drain.was_stopped or drain.is_stopped:
        urgency.start_over(drain, now)
    urgency.make_due(drain, now)
    if drain.is_stopped:
        drain.dead = ""  # It may have been started since, so EC2 is asked again.
    causes.make_certain(drain)
    begin_hold(drain, max_hold(group, settings)[0] if group else settings.max_hold, now)
    balancers.cancel_last_look(drain)
    vouching.notice_hook(drain, now)
    drain.replacement_coming = group.is_growing if group else drain.replacement_coming


def add_hook(
    drain: Drain,
    name: str,
    hook: HookSettings,
    state: str,
    now: float,
    held_since: float,
    heard_by: str,
) -> None:
    """Records an action that a heartbeat has just proved open. `held_since` was the first one."""
    drain.hook = Hook(
        name=name, heartbeat_timeout=hook.heartbeat_timeout, heartbeat_at=now, heard_by=heard_by
    )
    lower_ceiling(drain, min(now, held_since) + time_allowed(hook))
    if state == RETURNING_TO_POOL:
        drain.warm_pool = "returning"
    elif state == LEAVING_POOL:
        drain.warm_pool = "leaving"
    drain.root_volume = state == NEW_ROOT_VOLUME
    deadline = format_time(drain.deadline)
    drain.note(now, f"Holding the instance for group {drain.group}, with the deadline {deadline}")


def add_spot_warning(drain: Drain, deadline: float, now: float) -> None:
    ceiling = deadline - _SPOT_MARGIN
    if drain.spot and drain.ceiling <= ceiling:
        return
    drain.spot = True
    lower_ceiling(drain, ceiling)
    text = f"Two-minute warning: AWS takes the instance at {format_time(deadline)}"
    drain.note(now, text, "SpotInterruption", warning=True)


def record_late_hook(drain: Drain, now: float) -> None:
    """For a drain that is in the history already."""
    drain.note(now, "Its group began to terminate the instance, and lastcall did not hold it")


def record_heartbeat(hook: Hook, at: float) -> None:
    hook.heartbeat_at = max(hook.heartbeat_at, at)


def record_instance(drain: Drain, instance: Instance) -> None:
    drain.vpc_id = instance.vpc_id or drain.vpc_id
    drain.dns_name = instance.dns_name or drain.dns_name
    drain.dead = instance.state if instance.is_dead else ""


def record_node(drain: Drain, node: Node | None, now: float) -> None:
    """Records the result of a search for the Node that did not fail."""
    drain.node_absent = node is None
    if node is not None and drain.node != node.name:
        drain.node = node.name
        drain.note(now, f"Found node {node.name}")
