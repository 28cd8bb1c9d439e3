"""What an operator's extend, force and release do to a drain."""

from lastcall.clock import format_time
from lastcall.drain.deadline import extend_deadline
from lastcall.drain.record import Drain, Outcome, Receipt
from lastcall.drain.stages.release import settle
from lastcall.events import Command, Verb

# A command that was stuck in the queue must not surprise someone who has given up on it.
COMMAND_LIFETIME = 120.0


def apply_command(drain: Drain, command: Command, now: float) -> None:
    """Carries it out, and leaves a receipt. That keeps a redelivery from working twice."""
    if any(receipt.id == command.id for receipt in drain.commands):
        return
    refusal = _refusal(drain, command, now)
    result = refusal or _apply(drain, command)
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
    if command.verb == Verb.RELEASE and not refusal:
        left = "; ".join(blocker.text for blocker in drain.blockers[:10]) or "nothing"
        reason = f"{command.caller} released it while it waited for {left}"
        settle(drain, Outcome.RELEASED_BY_OPERATOR, reason, now)


def _describe_ceiling(drain: Drain) -> str:
    return f"{format_time(drain.ceiling)}, the {'Spot notice' if drain.spot else 'hook'}'s ceiling"


def _refusal(drain: Drain, command: Command, now: float) -> str:
    if drain.outcome is not None:
        return f"the drain is already ending as {drain.outcome}"
    # The queue's clock is right, where the sender's may be minutes off.
    if now > (command.queued_at or command.sent_at) + COMMAND_LIFETIME:
        return "the command waited too long in the queue, and was not carried out"
    if command.verb == Verb.EXTEND and drain.deadline >= drain.ceiling:
        return f"the deadline is already {_describe_ceiling(drain)}"
    return ""


def _apply(drain: Drain, command: Command) -> str:
    if command.verb == Verb.FORCE:
        drain.forcing = True
        return "sessions and refused pods are being stopped, each with its grace period"
    if command.verb == Verb.RELEASE:
        return "the action is being completed"
    extend_deadline(drain, command.seconds)
    ceiling = _describe_ceiling(drain)
    if drain.deadline == drain.ceiling:
        return f"the deadline is now {ceiling}, which nothing can extend"
    return f"the deadline is now {format_time(drain.deadline)}, and can go to {ceiling}"
