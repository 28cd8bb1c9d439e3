"""Reads of the whole cluster, which all drains share.

A slow one is kept for longer, so that it takes a small part of the passes' time.
"""

import math
import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from lastcall.clock import Clock
from lastcall.errors import LastcallError, OutOfTimeError
from lastcall.tasks import TimeLimit

T = TypeVar("T")

_SLOW = 1.0
_KEEP_SLOW_FOR = 10  # Times what it cost.
_REST_AFTER_FAILURE = 3  # Likewise.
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


class Lookups:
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
        key: Hashable,
        load: Callable[[], T],
        limit: TimeLimit,
        *,
        since: float,
        keep_for: float = 0.0,
        strict: bool = False,
    ) -> T:
        """A result from `since` or later, loaded once in a pass at most.

        A slow one may be somewhat older, unless `strict`. With `keep_for` it serves later passes
        too, and stands in while a newer one cannot be had.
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
                        "a long list was begun before this drain, so it starts anew"
                    )
            value: T = lookup.value
            return value

    def _load(self, lookup: _Lookup, load: Callable[[], object], limit: TimeLimit) -> None:
        started = self._clock.now()
        if lookup.error and (lookup.tried_at >= self._pass_began_at or started < lookup.retry_at):
            raise lookup.error.with_traceback(None)
        limit.check()
        lookup.next_begun_at, lookup.tried_at = lookup.next_begun_at or started, started
        try:
            lookup.value = load()
        except LastcallError as error:
            lookup.error, took = error, self._clock.now() - started
            if isinstance(error, OutOfTimeError):
                lookup.next_cost += took
            elif took >= _SLOW:
                lookup.retry_at = self._clock.now() + took * _REST_AFTER_FAILURE
            else:
                lookup.next_begun_at, lookup.next_cost = None, 0.0
            raise
        lookup.done_at, lookup.error = self._clock.now(), None
        lookup.begun_at = lookup.next_begun_at
        lookup.cost = lookup.next_cost + lookup.done_at - started
        lookup.next_begun_at, lookup.next_cost = None, 0.0
