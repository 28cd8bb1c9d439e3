"""Why a drain begins before any hook, and when it is called off."""

from lastcall.clock import format_time
from lastcall.drain.departure import due_time
from lastcall.drain.departure.deadline import fit_before_maintenance, set_early_deadline
from lastcall.drain.model import marks
from lastcall.drain.model.cause_kinds import CauseKind
from lastcall.drain.model.observed import Node
from lastcall.drain.model.record import Cause, Drain, Orders
from lastcall.drain.model.reminders import Scheduled
from lastcall.drain.outcome import endings
from lastcall.settings import Settings

_BEFORE_THE_WINDOW = 300.0
_FOR_GOOD = ("STOP", "RETIREMENT", "TERMINATION")  # In the code of an event that is no reboot.


def by_autoscaler() -> Cause:
    return Cause(kind=CauseKind.AUTOSCALER, text="cluster-autoscaler is removing the node")


def by_operator(caller: str, hold: float, now: float) -> Cause:
    text = f"{caller} wants the node empty"
    return Cause(kind=CauseKind.OPERATOR, text=text, deadline=now + hold, source=caller)


def by_rebalance(issued_at: float | None, settings: Settings, now: float) -> Cause:
    return Cause(
        kind=CauseKind.REBALANCE,
        text="AWS recommends a rebalance",
        lapses_at=min(issued_at or now, now) + settings.rebalance_wait,
        only_cordons=settings.on_rebalance == "cordon",
    )


def by_maintenance(scheduled: Scheduled, hold: float, now: float) -> Cause:
    """A cause whose deadline is just before the window, or if that has begun, a hold away."""
    start, deadline = scheduled.starts_at, now + hold
    if start is not None and start > now:
        deadline = start - min(_BEFORE_THE_WINDOW, (start - now) / 10)
    when = f" for {format_time(start)}" if start else ""
    text = f"AWS has scheduled {scheduled.code}{when}"
    source = f"{scheduled.code} {start}"
    cause = Cause(kind=CauseKind.MAINTENANCE, text=text, deadline=deadline, source=source)
    cause.overdue = start is not None and start <= now
    if not any(word in scheduled.code.upper() for word in _FOR_GOOD):
        cause.lapses_at, cause.reboots_from = scheduled.ends_at, start or now
    return cause


def maintenance_drain_begins(scheduled: Scheduled, hold: float) -> float:
    """When to open its drain, so that sessions get their whole hold even after a late tick."""
    return scheduled.starts_at - hold - 1.5 * _BEFORE_THE_WINDOW if scheduled.starts_at else 0.0


def is_over(cause: Cause, now: float) -> bool:
    return cause.lapses_at is not None and now >= cause.lapses_at


def add(drain: Drain, key: str, cause: Cause, now: float) -> None:
    """Adds it, or brings it up to date. For a held node, it can only shorten the hold."""
    known = drain.causes.get(key)
    if known is not None and known.source in ("", cause.source):
        known.lapses_at, known.source = cause.lapses_at, cause.source
        return
    if known is not None and known.chosen and cause.kind is CauseKind.OPERATOR:
        cause.deadline, cause.chosen = known.deadline, True
    if drain.called_off:
        due_time.start_over(drain, now)
    drain.causes[key], drain.called_off = cause, ""
    if drain.departure.can_be_called_off:
        doing = "Cordoning" if cause.only_cordons else "Draining"
        if cause.kind is CauseKind.EVICTOR:
            drain.note(now, f"Holding the evictions, as {cause.text}", "HoldingEvictions")
        else:
            drain.note(now, f"{doing} early, as {cause.text}", "DrainingEarly")
        set_early_deadline(drain, now)
    else:
        drain.note(now, f"Also, {cause.text}")
        fit_before_maintenance(drain)


def end(drain: Drain, key: str, why: str, now: float) -> None:
    """Takes a cause away, with all that it changed. An early drain is called off with its last."""
    was_early = drain.departure.can_be_called_off
    if drain.causes.pop(key, None) is None:
        return
    if not was_early:
        fit_before_maintenance(drain)
        drain.note(now, f"The deadline is {format_time(drain.deadline)}, as {why}")
        return
    if drain.causes:
        drain.note(now, f"{why[:1].upper()}{why[1:]}, but the drain has another cause")
        set_early_deadline(drain, now)
    else:
        call_off(drain, why, now)


def call_off(drain: Drain, why: str, now: float) -> None:
    """Has the node of a drain with no cause reopened."""
    drain.called_off = why
    drain.orders = Orders()  # They were meant for this departure.
    drain.note(now, f"Reopening the node, as {why}", "CalledOff")
    set_early_deadline(drain, now)


def dismiss(drain: Drain, key: str, why: str, now: float) -> None:
    """Ends a cause that EC2 may go on listing, so that it does not close the node again."""
    if drain.causes[key].kind is CauseKind.MAINTENANCE:
        drain.dismissed.append(key)
    end(drain, key, why, now)


def limit(cause: Cause, usual: float, ceiling: float | None) -> None:
    """Gives it the usual deadline, or the one that an operator chose, but none past the ceiling."""
    wanted = cause.deadline if cause.chosen and cause.deadline is not None else usual
    cause.deadline, cause.ceiling = min(wanted, ceiling or wanted), ceiling


def adopt_deadline(drain: Drain) -> None:
    """Makes an operator's deadline that of each cause, so that it lasts as long as they do."""
    for cause in drain.causes.values():
        cause.deadline, cause.chosen = drain.deadline, True


def renew_hold(drain: Drain, now: float) -> None:
    """Gives a kept node that was started again past its deadline a new one, for its new pods."""
    cause = drain.causes.get(CauseKind.OPERATOR)
    if cause is not None and now >= drain.deadline:
        cause.deadline = now + drain.deadline - (drain.timing.held_from or drain.started_at)
        set_early_deadline(drain, now)


def make_certain(drain: Drain) -> None:
    """Ends any reopening, for a hook or a Spot warning, which nothing calls off."""
    drain.called_off = ""


def review(drain: Drain, node: Node | None, now: float) -> None:
    """Ends the causes that are over, by a look at the Node that did not fail."""
    for key, cause in list(drain.causes.items()) if drain.departure.can_be_called_off else ():
        if _has_rebooted(cause, node, now):
            endings.end_with_instance(drain, now)
            dismiss(drain, key, "the reboot is over", now)
        elif why := _why_over(cause, node, now):
            end(drain, key, why, now)
        elif node is not None and cause.reboots_from is not None:
            is_before = now < cause.reboots_from
            cause.boot_id = node.boot_id if is_before or not cause.boot_id else cause.boot_id


def awaited(drain: Drain) -> str:
    """What an emptied node waits for."""
    return "; ".join({cause.rules.awaited: None for cause in drain.causes.values()})


def _why_over(cause: Cause, node: Node | None, now: float) -> str | None:
    if cause.kind is CauseKind.AUTOSCALER and not (node and marks.is_autoscalers(node)):
        return "cluster-autoscaler no longer means to remove it"
    return cause.rules.lapsed if is_over(cause, now) else None


def _has_rebooted(cause: Cause, node: Node | None, now: float) -> bool:
    is_new = node is not None and node.ready and cause.boot_id not in ("", node.boot_id)
    return is_new and now >= (cause.reboots_from or now)
