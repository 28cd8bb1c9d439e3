"""Settles a drain's outcome, and describes a drain as JSON for `-o json` and for outcome events.

A release may add keys to that JSON, but never renames or removes a key.
"""

from lastcall.clock import format_time, format_time_or_none
from lastcall.drain.model.record import MAX_TEXT, Blocker, Disruption, Drain, TimeSpent
from lastcall.drain.model.words import Outcome
from lastcall.drain.outcome import disruptions, endings, progress
from lastcall.drain.outcome.disruptions import BLIND, saw_everything
from lastcall.durations import format_duration
from lastcall.type_aliases import Json

UNEVENTFUL = (Outcome.CLEAN, Outcome.NO_NODE, Outcome.CALLED_OFF, Outcome.OBSERVED)

_OF_A_WAIT = {"stage", "kind", "subject", "text"}


def settle(drain: Drain, outcome: Outcome, reason: str, now: float) -> None:
    """Records the drain's outcome, which is worse if anything was harmed or dies with the node."""
    endings.end_with_instance(drain, now)
    if drain.gate and drain.gate.released_by and outcome in (Outcome.CLEAN, Outcome.FORCED):
        outcome = Outcome.RELEASED_BY_OPERATOR
        reason = f"{drain.gate.released_by} let the evictions through"
    elif outcome in (Outcome.RELEASED_BY_OPERATOR, Outcome.RELEASED_ELSEWHERE):
        disruptions.record_unmet(drain, drain.blockers, now)
    elif outcome in (Outcome.CLEAN, Outcome.NO_NODE) and drain.cut:
        outcome = Outcome.INTERRUPTED
        reason = f"something other than lastcall may have ended {', '.join(drain.cut)}"
    elif outcome is Outcome.CLEAN and drain.disruptions:
        outcome = Outcome.DISRUPTED
        reason = disruptions.describe_disruptions(drain)
    elif outcome is Outcome.CLEAN and drain.unvouched:
        outcome = Outcome.UNVERIFIED
        reason = disruptions.describe_unverified(drain)
    record_outcome(drain, outcome, reason, now)


def record_outcome(drain: Drain, outcome: Outcome, reason: str, now: float) -> None:
    """Records exactly this outcome, and ends the drain's waits."""
    drain.outcome = outcome
    drain.reason = reason[: 4 * MAX_TEXT]
    drain.settled_at = now
    progress.record_end(drain, now)

    ending = (
        "Ending"
        if drain.departure.can_be_called_off or outcome is Outcome.OBSERVED
        else "Releasing"
    )
    text = f"{ending} after {format_duration(now - drain.started_at)}, {outcome}: {reason}"
    drain.note(now, text, "Released", warning=outcome not in UNEVENTFUL and not is_accepted(drain))


def record_calling_off(drain: Drain, now: float) -> None:
    """Ends a drain that was called off, once its node is as it was before."""
    record_outcome(drain, Outcome.CALLED_OFF, drain.called_off, now)


def is_accepted(drain: Drain) -> bool:
    """Whether the drain's only disruptions are lost requests that the pods' owners accept."""
    return drain.outcome is Outcome.DISRUPTED and not drain.alarms


def record_release(drain: Drain, now: float) -> None:
    """Records that the lifecycle action is complete, so that no pass completes a later action."""
    if drain.released_at is None:
        drain.released_at = now


def summarise(drain: Drain) -> Json:
    """Returns the drain's outcome, times and disruptions as JSON."""

    return {
        "instance": drain.instance_id,
        "node": drain.node,
        "group": drain.group,
        "spot": drain.instance.spot,
        "holder": drain.departure.holder.name.lower(),
        "evictor": drain.evictor,
        "stage": drain.stage,
        "started_at": format_time(drain.started_at),
        "deadline": format_time(drain.deadline),
        "ceiling": format_time(drain.ceiling),
        "released_at": format_time_or_none(drain.released_at),
        "held_seconds": drain.released_at and round(drain.released_at - drain.started_at, 1),
        "outcome": drain.outcome,
        "reason": drain.reason or None,
        "forced": drain.forced,
        "cut": drain.cut,
        "disruptions": [
            describe(disruption)
            | {"at": format_time(disruption.at), "outage_seconds": outage_seconds(disruption)}
            for disruption in drain.disruptions
        ],
        "disruption_count": len(drain.disruptions) if saw_everything(drain) else None,
        "causes": [{"kind": cause.kind, "text": cause.text} for cause in drain.causes.values()],
        "open_ended": drain.timing.open_ended,
        "due_at": None
        if drain.timing.open_ended and drain.progress.due_at is None
        else format_time(drain.departure.due_from),
        "emptied_at": format_time_or_none(drain.timing.emptied_at),
        "unvouched": drain.unvouched,
        "foreseen": [describe(disruption) for disruption in drain.foreseen],
        "foreseen_count": count_of_foreseen(drain),
    }


def count_of_foreseen(drain: Drain) -> int | None:
    """How many disruptions observe mode foresaw, or None if it made no forecast."""
    has_forecast = drain.outcome is Outcome.OBSERVED and BLIND not in drain.unvouched
    return len(drain.foreseen) if has_forecast else None


def outage_seconds(disruption: Disruption) -> int | None:
    """The seconds from the stop of a Service's last pod until another was ready, if known."""
    return None if disruption.ended_at is None else round(disruption.ended_at - disruption.at)


def describe(disruption: Disruption) -> Json:
    """Returns a disruption as JSON."""
    return disruption.model_dump(include={"kind", "subject", "text", "remedy", "accepted"}) | {
        "workload": disruption.workload or None
    }


def describe_blocker(blocker: Blocker) -> Json:
    """Returns a blocker as JSON."""
    return blocker.model_dump(include=_OF_A_WAIT) | {"until": format_time_or_none(blocker.until)}


def in_full(drain: Drain) -> Json:
    """Returns the drain as JSON, with its blockers, commands, timeline and waits."""
    return summarise(drain) | {
        "blockers": list(map(describe_blocker, drain.blockers)),
        "commands": [
            {**receipt.model_dump(), "at": format_time(receipt.at)} for receipt in drain.commands
        ],
        "timeline": [
            {"at": format_time(entry.at), "text": entry.text, "warning": entry.warning}
            for entry in drain.timeline
        ],
        "timeline_dropped": drain.dropped,
        "waits": list(map(_describe_wait, drain.waits)),
    }


def _describe_wait(wait: TimeSpent) -> Json:
    is_over = wait.since is None and wait.ended_at is not None
    return wait.model_dump(include=_OF_A_WAIT) | {
        "began_at": format_time(wait.began_at),
        "ended_at": format_time_or_none(wait.ended_at) if is_over else None,
        "seconds": round(wait.seconds, 1) if is_over else None,
    }
