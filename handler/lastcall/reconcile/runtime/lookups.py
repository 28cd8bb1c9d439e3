"""A cache for the reads that all drains share, which lasts from one pass to the next.

The result of a slow read is kept for longer, so that the read takes only a small part of the
passes' time.
"""

import math
import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

from lastcall.clock import Clock
from lastcall.errors import LastcallError, OutOfTimeError
from lastcall.tasks import TimeLimit
from lastcall.type_aliases import T

_SLOW = 1.0
_KEEP_SLOW_FOR = 10  # Times what the read cost.
_REST_AFTER_FAILURE = 3  # Times what the failed read cost.
_FORGET_AFTER = 600.0


@dataclass
class _Lookup:
    value: Any = None
    begun_at: float = -math.inf
    done_at: float = -math.inf
    cost: float = 0.0
    # The attempt that is under way. A long list takes several passes.
    next_begun_at: float | None = None
    next_cost: float = 0.0
    error: LastcallError | None = None
    tried_at: float = -math.inf
    retry_at: float = -math.inf
    lock: threading.Lock = field(default_factory=threading.Lock)

    @property
    def keep_for(self) -> float:
        return self.cost * _KEEP_SLOW_FOR if self.cost >= _SLOW else 0.0

    def end_attempt(self) -> None:
        self.next_begun_at = None
        self.next_cost = 0.0


class Lookups:
    """The results of shared reads, by key, with what each read cost and how it last failed."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._lookups: dict[Hashable, _Lookup] = {}
        self._pass_began_at = -math.inf

    def begin_pass(self) -> None:
        now = self._pass_began_at = self._clock.now()
        self._lookups = {
            key: lookup
            for key, lookup in self._lookups.items()
            if now < lookup.tried_at + _FORGET_AFTER
        }

    def get(
        self,
        load: Callable[[], T],
        key: Hashable,
        limit: TimeLimit,
        *,
        since: float = 0.0,
        keep_for: float = 0.0,
        strict: bool = False,
    ) -> T:
        """The result of `load`, from a read that began at `since` or later.

        It loads once in a pass at most.

        Unless `strict` is set, a slow read's result may be somewhat older. With `keep_for`, a
        result serves later passes for so many seconds, and also while a new read fails.
        """
        lookup = self._lookups.setdefault(key, _Lookup())

        def is_usable() -> bool:
            return lookup.begun_at >= since - (0.0 if strict else lookup.keep_for)

        with lookup.lock:
            fresh_from = self._clock.now() - max(keep_for, lookup.keep_for)
            if not is_usable() or lookup.done_at < min(fresh_from, self._pass_began_at):
                try:
                    self._load(lookup, load, limit)
                except LastcallError as error:
                    if not (is_usable() and (keep_for or isinstance(error, OutOfTimeError))):
                        raise
                if not is_usable():
                    raise OutOfTimeError(
                        "a list that takes several passes was begun "
                        "before this drain, so it is read again"
                    )
            value: T = lookup.value
            return value

    def _load(self, lookup: _Lookup, load: Callable[[], object], limit: TimeLimit) -> None:
        started = self._clock.now()
        if lookup.error and (lookup.tried_at >= self._pass_began_at or started < lookup.retry_at):
            raise lookup.error.with_traceback(None)
        limit.check()
        lookup.next_begun_at = lookup.next_begun_at or started
        lookup.tried_at = started
        try:
            lookup.value = load()
        except LastcallError as error:
            lookup.error = error
            took = self._clock.now() - started
            if isinstance(error, OutOfTimeError):
                lookup.next_cost += took
            elif took >= _SLOW:
                lookup.retry_at = self._clock.now() + took * _REST_AFTER_FAILURE
            else:
                lookup.end_attempt()
            raise
        lookup.done_at = self._clock.now()
        lookup.error = None
        lookup.begun_at = lookup.next_begun_at
        lookup.cost = lookup.next_cost + lookup.done_at - started
        lookup.end_attempt()
