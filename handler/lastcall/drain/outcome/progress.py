"""Records where a drain stands: its stage, and what it waits for."""

from collections.abc import Sequence

from lastcall.drain.model.record import Blocker, Drain
from lastcall.drain.model.words import BlockerKind, Outcome, Stage
from lastcall.drain.outcome import refusals, waits
from lastcall.durations import format_duration

MAX_BLOCKERS = 100
BLOCKED = "Blocked"  # The reason of a timeline's entry.
_SHOWN_FIRST = (BlockerKind.ERROR, BlockerKind.REFUSAL, BlockerKind.SESSION)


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
        drain.note(now, f"Stage {drain.stage}: waiting for {summary(blockers)}", "Waiting")


def _worst_first(blockers: Sequence[Blocker]) -> list[Blocker]:
    return sorted(blockers, key=lambda blocker: blocker.kind not in _SHOWN_FIRST)


def summary(blockers: Sequence[Blocker]) -> str:
    """Names the worst blocker of the first stage that waits."""
    if not blockers:
        return "its first look at the node"
    blockers = refusals.grouped(blockers)
    first = _worst_first([blocker for blocker in blockers if blocker.stage == blockers[0].stage])[0]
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
