"""Makes load balancer calls side by side, within the rate limit and a small part of a pass."""

from collections.abc import Callable, Iterable
from typing import TypeVar

from lastcall.drain.model.observed import Balancer
from lastcall.errors import OutOfTimeError
from lastcall.reconcile.runtime.invocation import Invocation
from lastcall.tasks import TimeLimit

T = TypeVar("T")

PATIENCE = 1.0  # How long one step waits for the rate limit. The next pass does the rest.
_STEP = 3.0  # A slow balancer API must leave time for closing nodes and evicting pods.
_WORKERS = 8


def call_each(
    run: Invocation,
    limit: TimeLimit,
    task: Callable[[T, float], None],
    todo: Iterable[T],
    patience: float = PATIENCE,
) -> list[tuple[T, Exception]]:
    """The task gets an item, and until when it may wait. Returns the real failures, logged."""
    until = min(limit.until, run.clock.now() + patience)
    failures = limit.at_most(_STEP).each(lambda item: task(item, until), todo, _WORKERS)
    failures = [(item, error) for item, error in failures if not isinstance(error, OutOfTimeError)]
    for item, error in failures:
        name = item.name if isinstance(item, Balancer) else "-"
        run.report("Load balancer call failed", error, balancer=name)
    return failures
