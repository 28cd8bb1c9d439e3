"""Remembers which reads and marks keep failing, so that a wait for one of them can end."""

import math

from lastcall.drain.model.marks import Mark
from lastcall.drain.model.observed import Source
from lastcall.drain.model.record import MAX_TEXT, Drain, Failure

_PATIENCE = 30.0


def record_result(drain: Drain, of: Source | Mark, cause: str | None, now: float) -> None:
    """Records a failure, or with no cause a success."""
    if cause is None:
        drain.failures.pop(of, None)
    elif of not in drain.failures:
        drain.failures[of.value] = Failure(since=now, cause=cause[:MAX_TEXT])


def give_up_at(drain: Drain, on: Source | Mark) -> float:
    """When the stages that can do without it go on."""
    failure = drain.failures.get(on)
    if failure is None:
        return math.inf
    return failure.since + min(_PATIENCE, (drain.deadline - drain.started_at) / 4)
