"""Records where a drain stands: its stage, and what it waits for."""

from collections.abc import Sequence

from lastcall.clock import format_time
from lastcall.drain.model.departure import Holder
from lastcall.drain.model.record import MAX_TEXT, Blocker, Drain
from lastcall.drain.model.words import BlockerKind, Outcome, Stage
from lastcall.drain.outcome import refusals, waits
from lastcall.durations import format_duration

MAX_BLOCKERS = 100
BLOCKED = "Blocked"  # The reason of a timeline's entry.


def record_blockers(drain: Drain, blockers: Sequence[Blocker], now: float) -> None:
    drain.blockers = _worst_first(blockers)[:MAX_BLOCKERS]
    waits.record_waits(drain, blockers, now)
    error = next((blocker for blocker in blockers if blocker.kind is BlockerKind.ERROR), None)
    if error is None:
        drain.timing.failing_since = None
    elif drain.timing.failing_since is None:
        drain.timing.failing_since = now
        drain.note(now, f"Holding and trying again: {error.cause}", warning=True)
    if since := waits.blocked_since(drain, now):
        stuck = summary(waits.what_blocks(drain))
        text = f"Blocked for {format_duration(now - since)}, waiting for {stuck}"
        drain.warn_once(now, "blocked", text, BLOCKED)


def record_stage(drain: Drain, blockers: Sequence[Blocker], now: float) -> None:
    if blockers[0].stage != drain.stage:
        drain.stage = blockers[0].stage
        drain.note(now, f"Stage {drain.stage}: waiting for {summary(blockers)}")


def _worst_first(blockers: Sequence[Blocker]) -> list[Blocker]:
    """First what may hold the node for long, and last the pods that only wait for others."""
    return sorted(
        blockers,
        key=lambda blocker: (
            not (blocker.can_be_forced or blocker.kind is BlockerKind.ERROR),
            blocker.kind is BlockerKind.TURN,
        ),
    )


def status(drain: Drain) -> str:
    """Whether lastcall holds the node, for what, and until when."""
    holds = {
        Holder.HOOK: "holds this node's instance",
        Holder.GATE: "holds the evictions on this node",
    }.get(drain.departure.holder, "is draining this node")
    if drain.timing.emptied_at is not None:
        holds = "has emptied this node"
    elif drain.gate and drain.gate.released_by and not drain.departure.is_held:
        holds = "lets the evictions on this node through"
    elif not drain.timing.open_ended:
        holds += f", with the deadline {format_time(drain.deadline)}"
    return f"lastcall {holds}. It waits for {summary(drain.blockers)}"[:MAX_TEXT]


def summary(blockers: Sequence[Blocker]) -> str:
    """Names the worst blocker, and counts the others."""
    if not blockers:
        return "its first look at the node"
    blockers = refusals.grouped(blockers)
    first = _worst_first(blockers)[0]
    others = sum(
        blocker.kind is not BlockerKind.TURN for blocker in blockers if blocker is not first
    )
    return first.text + (f", and {others} more" if others else "")


def record_end(drain: Drain, now: float) -> None:
    """Ends its waits. One that timed out keeps its blockers, to show what was unmet."""
    drain.stage = Stage.RELEASE
    waits.record_waits(drain, [], now)
    if drain.outcome is not Outcome.TIMED_OUT:
        drain.blockers = []
