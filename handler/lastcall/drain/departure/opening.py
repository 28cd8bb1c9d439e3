"""Opens a drain, and records who holds its instance and which Node that has."""

from lastcall.clock import format_time
from lastcall.drain.balancers import memberships
from lastcall.drain.departure import causes, due_time, evictions
from lastcall.drain.departure.deadline import begin_hold, lower_ceiling
from lastcall.drain.groups.fleet import LEAVING_POOL, NEW_ROOT_VOLUME, RETURNING_TO_POOL
from lastcall.drain.model.departure import Phase
from lastcall.drain.model.observed import MANAGED_TAG, Group, HookSettings, Instance, Node
from lastcall.drain.model.policy import Policy
from lastcall.drain.model.record import Drain, Hook, InstanceFacts, Timing
from lastcall.drain.outcome import unverified
from lastcall.notices import SPOT_NOTICE
from lastcall.settings import Settings

_SPOT_MARGIN = 3.0  # So that the last pass still sees the node as it was.
_LONGEST_DELIVERY = 24 * 3600.0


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


def open_drain(instance_id: str, group: Group | None, policy: Policy, now: float) -> Drain:
    """Makes the record of a departure that nobody holds yet."""
    drain = Drain(
        instance_id=instance_id,
        group=group.name if group else "",
        started_at=now,
        timing=Timing(progress_at=now),
        deadline=now + policy.max_hold,
        ceiling=now + 48 * 3600,
        instance=InstanceFacts(
            managed=group is not None and MANAGED_TAG in group.tags,
            replacement_coming=group is not None and group.is_growing,
            attached_balancers=list(group.balancers if group else ()),
        ),
    )
    for problem, reason in ((policy.bad_max_hold, "BadMaxHold"), (policy.bad_mode, "BadMode")):
        if problem:
            drain.note(now, problem, reason, warning=True)
    return drain


def end_early_phase(drain: Drain, group: Group | None, settings: Settings, now: float) -> None:
    """Turns an early drain into a held one, just before it gets its hook or a Spot warning."""
    if not drain.departure.can_be_called_off:
        return
    phase = drain.departure.phase
    if phase.opens_node or phase is Phase.STOPPED or drain.progress.was_stopped:
        due_time.start_over(drain, now)
    due_time.make_due(drain, now)
    if phase is Phase.STOPPED:
        drain.instance.dead = ""  # It may have been started since, so EC2 is asked again.
    evictions.lift_patience(drain, now)
    causes.make_certain(drain)
    begin_hold(drain, Policy.of(group, settings).max_hold if group else settings.max_hold, now)
    memberships.cancel_last_look(drain)
    unverified.notice_hook(drain, now)
    drain.instance.replacement_coming = (
        group.is_growing if group else drain.instance.replacement_coming
    )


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
        drain.instance.warm_pool = "returning"
    elif state == LEAVING_POOL:
        drain.instance.warm_pool = "leaving"
    drain.instance.root_volume = state == NEW_ROOT_VOLUME
    deadline = format_time(drain.deadline)
    drain.note(now, f"Holding the instance for group {drain.group}, with the deadline {deadline}")


def add_spot_warning(drain: Drain, deadline: float, now: float) -> None:
    ceiling = deadline - _SPOT_MARGIN
    if drain.instance.spot and drain.ceiling <= ceiling:
        return
    drain.instance.spot = True
    lower_ceiling(drain, ceiling)
    text = f"Two-minute warning: AWS takes the instance at {format_time(deadline)}"
    drain.note(now, text, "SpotInterruption", warning=True)


def record_late_hook(drain: Drain, now: float) -> None:
    """Notes the hook in a drain that is in the history already."""
    drain.note(now, "Its group began to terminate the instance, and lastcall did not hold it")


def record_heartbeat(hook: Hook, at: float) -> None:
    hook.heartbeat_at = max(hook.heartbeat_at, at)


def record_instance(drain: Drain, instance: Instance) -> None:
    drain.instance.vpc_id = instance.vpc_id or drain.instance.vpc_id
    drain.instance.dns_name = instance.dns_name or drain.instance.dns_name
    drain.instance.security_groups = list(instance.security_groups)
    drain.instance.dead = instance.state if instance.is_dead else ""


def record_node(drain: Drain, node: Node | None, now: float) -> None:
    """Records the result of a search for the Node that did not fail."""
    drain.instance.node_absent = node is None
    if node is not None and drain.node != node.name:
        drain.node = node.name
        drain.note(now, f"Found node {node.name}")
