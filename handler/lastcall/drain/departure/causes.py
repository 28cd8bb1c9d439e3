"""Why a drain begins before any lifecycle hook, and when such a drain is called off.

A drain can have several causes at once, such as maintenance and an operator's command. When its
last cause ends before a hook has come, the node is reopened.
"""

from lastcall.clock import format_time
from lastcall.drain.departure import deadline
from lastcall.drain.departure.deadline import fit_before_maintenance, set_early_deadline
from lastcall.drain.model import marks
from lastcall.drain.model.observed import Node
from lastcall.drain.model.record import Cause, Drain, Orders
from lastcall.drain.model.reminders import Scheduled
from lastcall.drain.model.words import CauseKind
from lastcall.drain.outcome import endings
from lastcall.settings import Settings

_BEFORE_THE_WINDOW = 300.0
_FOR_GOOD = ("STOP", "RETIREMENT", "TERMINATION")  # In the code of an event that is no reboot.


def by_autoscaler() -> Cause:
    """The reason for draining a node that cluster-autoscaler has tainted for removal."""
    return Cause(kind=CauseKind.AUTOSCALER, text="cluster-autoscaler is removing the node")


def by_operator(caller: str, hold: float, now: float) -> Cause:
    """The cause of a `lastcall drain --keep`, which empties a node and keeps its instance."""
    return Cause(
        kind=CauseKind.OPERATOR,
        text=f"{caller} wants the node empty",
        deadline=now + hold,
        source=caller,
    )


def by_rebalance(issued_at: float | None, settings: Settings, now: float) -> Cause:
    """The reason for draining a node on EC2's rebalance recommendation.

    The reason lapses if no interruption follows.
    """
    return Cause(
        kind=CauseKind.REBALANCE,
        text="AWS recommends a rebalance",
        lapses_at=min(issued_at or now, now) + settings.rebalance_wait,
        only_cordons=settings.on_rebalance == "cordon",
    )


def by_maintenance(scheduled: Scheduled, hold: float, now: float) -> Cause:
    """Returns the cause for EC2's scheduled maintenance.

    Its deadline is just before the maintenance window, or a whole hold away if the window has
    begun.
    """
    start = scheduled.starts_at
    deadline = now + hold
    if start is not None and start > now:
        deadline = start - min(_BEFORE_THE_WINDOW, (start - now) / 10)
    when = f" for {format_time(start)}" if start else ""
    cause = Cause(
        kind=CauseKind.MAINTENANCE,
        text=f"AWS has scheduled {scheduled.code}{when}",
        deadline=deadline,
        source=f"{scheduled.code} {start}",
        overdue=start is not None and start <= now,
    )
    if not any(word in scheduled.code.upper() for word in _FOR_GOOD):
        cause.lapses_at = scheduled.ends_at
        cause.reboots_from = start or now
    return cause


def maintenance_drain_begins(scheduled: Scheduled, hold: float) -> float:
    """When to begin the drain for a maintenance event, so that users get the whole maximum hold."""
    return scheduled.starts_at - hold - 1.5 * _BEFORE_THE_WINDOW if scheduled.starts_at else 0.0


def is_over(cause: Cause, now: float) -> bool:
    """Whether a reason for the drain has lapsed, as when its maintenance window has ended."""
    return cause.lapses_at is not None and now >= cause.lapses_at


def add(drain: Drain, key: str, cause: Cause, now: float) -> None:
    """Adds a reason for leaving to the drain, or updates that reason.

    If a lifecycle hook holds the node already, a new cause can only shorten the hold.
    """
    known = drain.causes.get(key)
    if known and known.source in ("", cause.source):
        known.lapses_at = cause.lapses_at
        known.source = cause.source
        return
    if known and known.chosen and cause.kind is CauseKind.OPERATOR:
        cause.deadline = known.deadline
        cause.chosen = True
    if drain.called_off:
        deadline.start_over(drain, now)
    drain.causes[key] = cause
    drain.called_off = ""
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
    """Removes one of the drain's causes, and restores the deadline.

    A drain that began before any hook is called off when its last cause ends.
    """
    was_early = drain.departure.can_be_called_off
    if drain.causes.pop(key, None) is None:
        return
    if not was_early:
        fit_before_maintenance(drain)
        drain.note(now, f"The deadline is {format_time(drain.deadline)}, as {why}")
    elif drain.causes:
        drain.note(now, f"{why[:1].upper()}{why[1:]}, but the drain has another cause")
        set_early_deadline(drain, now)
    else:
        call_off(drain, why, now)


def call_off(drain: Drain, why: str, now: float) -> None:
    """Calls off a drain that has no reason left, so that its node is uncordoned again."""
    drain.called_off = why
    drain.orders = Orders()  # They were meant for this departure.
    drain.note(now, f"Reopening the node, as {why}", "CalledOff")
    set_early_deadline(drain, now)


def dismiss(drain: Drain, key: str, why: str, now: float) -> None:
    """Ends a cause for good, so that maintenance that EC2 still lists starts no new drain."""
    if drain.causes[key].kind is CauseKind.MAINTENANCE:
        drain.dismissed.append(key)
    end(drain, key, why, now)


def limit(cause: Cause, usual: float, ceiling: float | None) -> None:
    """Sets a cause's deadline: the usual one or an operator's, but never past the hook's limit."""
    wanted = cause.deadline if cause.chosen and cause.deadline is not None else usual
    cause.deadline = min(wanted, ceiling or wanted)
    cause.ceiling = ceiling


def adopt_deadline(drain: Drain) -> None:
    """Copies an operator's deadline to each of the drain's causes, so that none resets it."""
    for cause in drain.causes.values():
        cause.deadline = drain.deadline
        cause.chosen = True


def renew_hold(drain: Drain, now: float) -> None:
    """Gives an emptied node a new deadline if its instance was restarted after the old one."""
    cause = drain.causes.get(CauseKind.OPERATOR)
    if cause and now >= drain.deadline:
        cause.deadline = now + drain.deadline - drain.held_from
        set_early_deadline(drain, now)


def make_certain(drain: Drain) -> None:
    """Stops the reopening of a node whose hook or Spot warning has come, as it will surely go."""
    drain.called_off = ""


def review(drain: Drain, node: Node | None, now: float) -> None:
    """Removes the causes that are over from a drain that began before any hook.

    `node` is None only if the Node is known to be gone.
    """
    if not drain.departure.can_be_called_off:
        return
    for key, cause in list(drain.causes.items()):
        has_rebooted = node and node.ready and cause.boot_id not in ("", node.boot_id)
        if has_rebooted and now >= (cause.reboots_from or now):
            endings.end_with_instance(drain, now)
            dismiss(drain, key, "the reboot is over", now)
        elif cause.kind is CauseKind.AUTOSCALER and not (node and marks.is_autoscalers(node)):
            end(drain, key, "cluster-autoscaler no longer plans to remove the node", now)
        elif is_over(cause, now):
            end(drain, key, cause.rules.lapsed, now)
        elif node and cause.reboots_from and (now < cause.reboots_from or not cause.boot_id):
            cause.boot_id = node.boot_id
