"""The record of observe mode: what a drain would have done, and which harm it foresees."""

from collections.abc import Iterator

from lastcall.drain.forecast.forecast import Forecast
from lastcall.drain.model.record import MAX_TEXT, Drain
from lastcall.drain.model.words import Outcome
from lastcall.drain.outcome import unverified
from lastcall.drain.outcome.disruptions import MAX_DISRUPTIONS
from lastcall.drain.outcome.settling import record_outcome, record_release
from lastcall.drain.pods.verdicts import Action
from lastcall.durations import format_duration

_MOST_LINES = 150


def record_forecast(drain: Drain, found: Forecast, now: float) -> None:
    lines = list(_lines(found))
    for line in lines[:_MOST_LINES]:
        drain.note(now, line)
    if len(lines) > _MOST_LINES:
        drain.note(now, f"And {len(lines) - _MOST_LINES} more")
    for warning in found.warnings:
        drain.note(now, warning, warning=True)
    if not drain.scan.done:
        drain.note(now, "Not all load balancers could be read in time", warning=True)
    drain.foreseen = found.disruptions

    hold = f"would have held it for {format_duration(found.hold)}"
    if found.blockers:
        hold += f", or for {format_duration(found.longest_hold)} for {found.blockers[0]}"[:MAX_TEXT]
    _end(drain, f"lastcall {hold}, and foresees {_foreseen(drain)}", now)


def extend_forecast(drain: Drain, found: Forecast, now: float) -> None:
    """Adds what the record's forecast lacks, as pods may have gone before that was made."""
    noted = {entry.text for entry in drain.timeline}
    for line in _lines(found):
        if line[:MAX_TEXT] not in noted:
            drain.note(now, line)
    known = {(harm.kind, harm.subject) for harm in drain.foreseen}
    new = [harm for harm in found.disruptions if (harm.kind, harm.subject) not in known]
    if new and len(known) < MAX_DISRUPTIONS:
        drain.foreseen += new
        _end(drain, f"lastcall foresees {_foreseen(drain)} in a drain of its own", now)


def record_blindness(drain: Drain, cause: str, now: float) -> None:
    unverified.record_blindness(drain)
    _end(drain, f"lastcall could not look at the node, so it foresees nothing: {cause}", now)


def _foreseen(drain: Drain) -> str:
    count = len(drain.foreseen)
    return f"{count or 'no'} disruption{'s' * (count != 1)}"


def _end(drain: Drain, reason: str, now: float) -> None:
    record_outcome(drain, Outcome.OBSERVED, reason, now)
    record_release(drain, now)


def _lines(found: Forecast) -> Iterator[str]:
    for membership in found.drain.balancers.values():
        delay = membership.delay
        after = "" if delay is None else f", which takes {format_duration(delay)}"
        yield f"Would leave {membership.name}{after}"
    for forecast in found.pods:
        if forecast.verdict.action is Action.WAIT:
            yield f"Would wait for {forecast.pod.title}: {forecast.verdict.reason}"
        elif forecast.verdict.action is Action.EVICT:
            doing = "replace, then evict" if forecast.replaced else "evict"
            yield f"Would {doing} {forecast.pod.title}" + (
                f", but {forecast.blocker}" if forecast.blocker else ""
            )
