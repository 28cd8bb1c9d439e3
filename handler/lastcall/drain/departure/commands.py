"""What an operator's command does to a drain."""

from lastcall.clock import format_time
from lastcall.drain.departure import causes, evictions
from lastcall.drain.departure.deadline import extend_deadline, set_deadline
from lastcall.drain.model.cause_kinds import CauseKind
from lastcall.drain.model.record import Drain, Receipt
from lastcall.drain.model.words import Outcome
from lastcall.drain.outcome.progress import MAX_BLOCKERS
from lastcall.drain.outcome.settling import settle
from lastcall.events import Command, Verb

# A command that was stuck in the queue must not surprise someone who has given up on it.
COMMAND_LIFETIME = 120.0


def apply_command(drain: Drain, command: Command, now: float, hold: float = 0.0) -> None:
    """Carries it out, and leaves a receipt. That keeps a redelivery from working twice.

    `hold` is the group's maximum hold, which only `keep` needs.
    """
    if any(receipt.id == command.id for receipt in drain.commands):
        return
    refusal = _refusal(drain, command, now)
    result = refusal or _apply(drain, command, now, hold)
    drain.commands.append(
        Receipt(
            id=command.id,
            verb=command.verb,
            caller=command.caller,
            at=now,
            accepted=not refusal,
            result=result,
        )
    )
    drain.note(now, f"{command.caller} asked to {command.verb}: {result}", "Command")
    if command.verb == Verb.RELEASE and not (refusal or drain.departure.can_be_called_off):
        left = "; ".join(blocker.text for blocker in drain.blockers[:10]) or "nothing"
        reason = f"{command.caller} released it while it waited for {left}"
        settle(drain, Outcome.RELEASED_BY_OPERATOR, reason, now)


def is_stale(command: Command, now: float) -> bool:
    # The queue's clock is right, where the sender's may be minutes off.
    return now > (command.queued_at or command.sent_at) + COMMAND_LIFETIME


def refusal_to_extend(drain: Drain) -> str:
    if not drain.departure.has_deadline:
        return "the drain has no deadline until its hook comes"
    if drain.deadline >= drain.ceiling:
        return f"the deadline is already {_describe_ceiling(drain)}"
    return ""


def _describe_ceiling(drain: Drain) -> str:
    if drain.departure.can_be_called_off:
        gate = drain.departure.gate
        return format_time(drain.ceiling) + ", the evictor's limit" * bool(gate and gate.ends_at)
    limit = "Spot notice" if drain.departure.has_fixed_end else "hook"
    return f"{format_time(drain.ceiling)}, the {limit}'s ceiling"


def _refusal(drain: Drain, command: Command, now: float) -> str:
    if drain.outcome is not None:
        return f"the drain is already ending as {drain.outcome}"
    if is_stale(command, now):
        return "the command waited too long in the queue, and was not carried out"
    match command.verb:
        case Verb.EXTEND:
            return refusal_to_extend(drain)
        case Verb.SET_DEADLINE if not _wanted_deadline(command, now) > now:
            return "that time has passed. To stop the pods now, use `lastcall force`"
        case Verb.FORCE_SOME:
            return _refusal_to_force(drain, command)
        case Verb.RELEASE if drain.departure.can_be_called_off and not drain.departure.gate:
            return "no hook holds the instance yet. Use `lastcall drain` or `lastcall reopen`"
        case Verb.KEEP | Verb.REOPEN if drain.departure.is_held or drain.departure.has_fixed_end:
            return "the instance is being terminated, which nothing can call off"
        case Verb.REOPEN if drain.departure.is_by_autoscaler:
            return "cluster-autoscaler is removing the node, and only it can call that off"
        case Verb.REOPEN if (gate := drain.departure.sole_evictor) and not gate.gave_up:
            return "someone else is draining the node. Under a plain cordon, uncordon it"
    return ""


def _refusal_to_force(drain: Drain, command: Command) -> str:
    unknown = set(command.pods) - {blocker.subject for blocker in drain.blockers}
    if unknown and len(drain.blockers) < MAX_BLOCKERS:
        return f"the drain does not wait for a pod {min(unknown)[:100]!r}"
    return "" if command.budgets or command.pods else "the command names nothing to force"


def _wanted_deadline(command: Command, now: float) -> float:
    return now + command.seconds if command.at is None else command.at


def _apply(drain: Drain, command: Command, now: float, hold: float) -> str:
    match command.verb:
        case Verb.FORCE:
            drain.orders.forcing = True
            return "sessions and refused pods are being stopped, each with its grace period"
        case Verb.FORCE_SOME:
            drain.orders.forcing_budgets |= command.budgets
            drain.orders.forcing_pods += [
                pod for pod in command.pods if pod not in drain.orders.forcing_pods
            ]
            stopped = ", ".join([*command.pods, *["refused pods"] * command.budgets])
            return f"stopping {stopped[:300]}, with the usual grace period. The rest is waited for"
        case Verb.RELEASE if drain.departure.can_be_called_off and drain.gate:
            evictions.release(drain, drain.gate, command.caller, now)
            return "the gate lets the evictions through. Budgets still hold"
        case Verb.RELEASE:
            return "the action is being completed"
        case Verb.KEEP:
            cause = causes.by_operator(command.caller, hold, now)
            causes.add(drain, CauseKind.OPERATOR, cause, now)
            return "the node is being emptied, and its instance stays"
        case Verb.REOPEN:
            for key in list(drain.causes):
                causes.dismiss(drain, key, f"{command.caller} asked for that", now)
            return "the node is being reopened"
        case Verb.SET_DEADLINE:
            set_deadline(drain, _wanted_deadline(command, now), now)
        case _:
            extend_deadline(drain, command.seconds)
    causes.adopt_deadline(drain)
    drain.orders.lifts_namespace_limits = True
    ceiling = _describe_ceiling(drain)
    if drain.deadline == drain.ceiling:
        return f"the deadline is now {ceiling}, which nothing can extend"
    more = "" if drain.departure.can_be_called_off else f", and can go to {ceiling}"
    return f"the deadline is now {format_time(drain.deadline)}{more}"
