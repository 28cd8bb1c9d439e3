"""The confirm stage: whose instance this is, and how long it may be held."""

from lastcall.clock import format_time
from lastcall.drain.observed import Group, HookSettings
from lastcall.drain.record import Drain, Hook
from lastcall.settings import Settings, parse_hold

MAX_HOLD_TAG = "lastcall/max-hold"
SPOT_NOTICE = 120.0
RETURNING_TO_POOL = "Warmed:Pending:Wait"
LEAVING_POOL = "Warmed:Terminating:Wait"
WAITING_STATES = ("Terminating:Wait", RETURNING_TO_POOL, LEAVING_POOL)
_SPOT_MARGIN = 3.0  # So that the last pass still sees the node as it was.
_LONGEST_DELIVERY = 24 * 3600.0


def ownership_tags(cluster: str) -> tuple[str, str]:
    return f"kubernetes.io/cluster/{cluster}", "eks:cluster-name"


def owns(cluster: str, group: Group) -> bool:
    by_key, by_value = ownership_tags(cluster)
    return by_key in group.tags or group.tags.get(by_value) == cluster


def open_drain(instance_id: str, group: Group, settings: Settings, now: float) -> Drain:
    hold, problem = _max_hold(group, settings)
    in_service = sum(state == "InService" for state in group.states.values())
    drain = Drain(
        instance_id=instance_id,
        group=group.name,
        started_at=now,
        progress_at=now,
        deadline=now + hold,
        ceiling=now + 48 * 3600,
        managed="eks:nodegroup-name" in group.tags,
        replacement_coming=group.desired > in_service,
        attached_balancers=list(group.balancers),
    )
    if problem:
        drain.note(now, problem, "BadMaxHold", warning=True)
    return drain


def add_hook(drain: Drain, name: str, hook: HookSettings, state: str, now: float) -> None:
    """`now` is when a heartbeat proved that the action is open."""
    drain.hook = Hook(name=name, heartbeat_timeout=hook.heartbeat_timeout, heartbeat_at=now)
    # AWS counts GlobalTimeout from the action's start, which it does not tell. The action had not
    # yet expired, so it started at most one heartbeat timeout ago.
    unseen = min(hook.heartbeat_timeout, hook.global_timeout / 10)
    _cap(drain, now - unseen + hook.global_timeout)
    if state == RETURNING_TO_POOL:
        drain.warm_pool = "returning"
    elif state == LEAVING_POOL:
        drain.warm_pool = "leaving"
    text = (
        f"Holding the instance for group {drain.group}, until {format_time(drain.deadline)} at most"
    )
    drain.note(now, text)


def spot_deadline(issued_at: float | None, now: float) -> float:
    """A time in the future, or older than any delivery, tells nothing: count from now."""
    if issued_at is None or not now - _LONGEST_DELIVERY <= issued_at <= now:
        issued_at = now
    return issued_at + SPOT_NOTICE


def add_spot_warning(drain: Drain, deadline: float, now: float) -> None:
    ceiling = deadline - _SPOT_MARGIN
    if drain.spot and drain.ceiling <= ceiling:
        return
    drain.spot = True
    _cap(drain, ceiling)
    text = f"Spot interruption: AWS takes the instance at {format_time(deadline)}"
    drain.note(now, text, "SpotInterruption", warning=True)


def _cap(drain: Drain, ceiling: float) -> None:
    drain.ceiling = min(drain.ceiling, ceiling)
    drain.deadline = min(drain.deadline, drain.ceiling)


def _max_hold(group: Group, settings: Settings) -> tuple[float, str]:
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
