"""Settles a drain's outcome, and records its release."""

from lastcall.drain.model.record import MAX_TEXT, Drain
from lastcall.drain.model.words import Outcome
from lastcall.drain.outcome import disruptions, endings, owners, progress, unverified
from lastcall.durations import format_duration

UNEVENTFUL = (Outcome.CLEAN, Outcome.NO_NODE, Outcome.CALLED_OFF, Outcome.OBSERVED)


def settle(drain: Drain, outcome: Outcome, reason: str, now: float) -> None:
    """Records the outcome. What still runs is lost with the instance, which can make it worse."""
    endings.end_with_instance(drain, now)
    if drain.gate and drain.gate.released_by and outcome in (Outcome.CLEAN, Outcome.FORCED):
        outcome = Outcome.RELEASED_BY_OPERATOR
        reason = f"{drain.gate.released_by} let the evictions through"
    elif outcome is Outcome.RELEASED_BY_OPERATOR or outcome is Outcome.RELEASED_ELSEWHERE:
        disruptions.record_unmet(drain, drain.blockers, now)
    elif outcome in (Outcome.CLEAN, Outcome.NO_NODE) and drain.cut:
        outcome, reason = Outcome.INTERRUPTED, f"something else may have cut {', '.join(drain.cut)}"
    elif outcome is Outcome.CLEAN and drain.disruptions:
        outcome, reason = Outcome.DISRUPTED, disruptions.summary(drain)
    elif outcome is Outcome.CLEAN and drain.unvouched:
        outcome, reason = Outcome.UNVERIFIED, unverified.summary(drain)
    record_outcome(drain, outcome, reason, now)


def record_outcome(drain: Drain, outcome: Outcome, reason: str, now: float) -> None:
    drain.outcome, drain.reason = outcome, reason[: 4 * MAX_TEXT]
    drain.settled_at = now
    progress.record_end(drain, now)
    for workload in list(drain.progress.handovers):
        owners.end_handover(drain, workload, f"the drain is over, as {outcome}", now)
    held = format_duration(now - drain.started_at)
    ending = (
        "Ending"
        if drain.departure.can_be_called_off or outcome is Outcome.OBSERVED
        else "Releasing"
    )
    text = f"{ending} after {held}, {outcome}: {reason}"
    drain.note(now, text, "Released", warning=outcome not in UNEVENTFUL and not is_accepted(drain))


def record_calling_off(drain: Drain, now: float) -> None:
    """Ends a drain whose node is as it was before."""
    record_outcome(drain, Outcome.CALLED_OFF, drain.called_off, now)


def is_accepted(drain: Drain) -> bool:
    """Whether all that went wrong are gaps that their owners accept."""
    return drain.outcome is Outcome.DISRUPTED and not drain.alarms


def record_release(drain: Drain, now: float) -> None:
    """Records that the action is closed. It is never completed again: it could be another one."""
    if drain.released_at is None:
        drain.released_at = now
