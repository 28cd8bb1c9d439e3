"""A drain as JSON, for `-o json` and for outcome events. Keys are only ever added."""

from lastcall.clock import format_time
from lastcall.drain.model.record import Blocker, Disruption, Drain, TimeSpent
from lastcall.drain.model.words import Outcome
from lastcall.drain.outcome.unverified import BLIND, saw_everything


def summarise(drain: Drain) -> dict[str, object]:
    held = drain.released_at and round(drain.released_at - drain.started_at, 1)
    return {
        "instance": drain.instance_id,
        "node": drain.node,
        "group": drain.group,
        "spot": drain.instance.spot,
        "holder": drain.departure.holder.name.lower(),
        "evictor": drain.gate.evictor if drain.gate else drain.observed_evictor or None,
        "stage": drain.stage,
        "started_at": format_time(drain.started_at),
        "deadline": format_time(drain.deadline),
        "ceiling": format_time(drain.ceiling),
        "released_at": drain.released_at and format_time(drain.released_at),
        "held_seconds": held,
        "outcome": drain.outcome,
        "reason": drain.reason or None,
        "forced": drain.forced,
        "cut": drain.cut,
        "disruptions": [
            describe(disruption)
            | {"at": format_time(disruption.at), "outage_seconds": outage_seconds(disruption)}
            for disruption in drain.disruptions
        ],
        "disruption_count": count_of_disruptions(drain),
        "causes": [{"kind": cause.kind, "text": cause.text} for cause in drain.causes.values()],
        "open_ended": drain.timing.open_ended,
        "due_at": None
        if drain.timing.open_ended and drain.progress.due_at is None
        else format_time(drain.departure.due_from),
        "emptied_at": drain.timing.emptied_at and format_time(drain.timing.emptied_at),
        "unvouched": drain.unvouched,
        "foreseen": [describe(disruption) for disruption in drain.foreseen],
        "foreseen_count": count_of_foreseen(drain),
    }


def count_of_disruptions(drain: Drain) -> int | None:
    """None if there may have been more than it lists."""
    return len(drain.disruptions) if saw_everything(drain) else None


def count_of_foreseen(drain: Drain) -> int | None:
    """How many disruptions observe mode foresaw. None if it made no forecast."""
    has_forecast = drain.outcome is Outcome.OBSERVED and BLIND not in drain.unvouched
    return len(drain.foreseen) if has_forecast else None


def outage_seconds(disruption: Disruption) -> int | None:
    """From the stop of a Service's last pod until another was ready. None if that is not known."""
    return None if disruption.ended_at is None else round(disruption.ended_at - disruption.at)


def describe(disruption: Disruption) -> dict[str, object]:
    shown = disruption.model_dump(include={"kind", "subject", "text", "remedy", "accepted"})
    return shown | {"workload": disruption.workload or None}


def describe_blocker(blocker: Blocker) -> dict[str, object]:
    shown = blocker.model_dump(include={"stage", "kind", "subject", "text"})
    return shown | {"until": blocker.until and format_time(blocker.until)}


def in_full(drain: Drain) -> dict[str, object]:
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


def _describe_wait(wait: TimeSpent) -> dict[str, object]:
    is_over = wait.since is None and wait.ended_at is not None
    return wait.model_dump(include={"stage", "kind", "subject", "text"}) | {
        "began_at": format_time(wait.began_at),
        "ended_at": format_time(wait.ended_at or 0) if is_over else None,
        "seconds": round(wait.seconds, 1) if is_over else None,
    }
