"""Runs tasks side by side, within a time limit, and shares what they look up."""

import math
import threading
from collections.abc import Callable, Hashable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

from lastcall.clock import Clock
from lastcall.errors import LastcallError, OutOfTimeError

T = TypeVar("T")

_WORKERS = 8
_LONGEST_INVOCATION = 30.0


@dataclass(frozen=True)
class TimeLimit:
    """Starts no task after `until`. One that is under way is left to end."""

    clock: Clock
    until: float

    @classmethod
    def share_of(cls, clock: Clock, seconds_left: float, share: float) -> "TimeLimit":
        return cls(clock, clock.now() + min(seconds_left, _LONGEST_INVOCATION) * share)

    def at_most(self, seconds: float) -> "TimeLimit":
        return TimeLimit(self.clock, min(self.until, self.clock.now() + seconds))

    @property
    def spent(self) -> bool:
        return self.clock.now() >= self.until

    def check(self) -> None:
        if self.spent:
            raise OutOfTimeError("the pass ran out of time")

    def each(
        self, task: Callable[[T], object], items: Iterable[T], workers: int = _WORKERS
    ) -> list[tuple[T, Exception]]:
        """Runs the task on each item, and returns those that failed or never started."""

        def attempt(item: T) -> tuple[T, Exception] | None:
            try:
                self.check()
                task(item)
            except Exception as error:
                return item, error.with_traceback(None) if isinstance(
                    error, LastcallError
                ) else error
            return None

        items = list(items)
        if len(items) <= 1:
            results = [attempt(item) for item in items]
        else:
            with ThreadPoolExecutor(min(workers, len(items))) as pool:
                results = list(pool.map(attempt, items))
        return [result for result in results if result is not None]


class Memo:
    """Results by key. While one thread loads a key, others that want it wait."""

    def __init__(self, clock: Clock, *, keep_errors: bool = False) -> None:
        self._clock = clock
        self._keep_errors = keep_errors
        self._lock = threading.Lock()
        self._locks: dict[Hashable, threading.Lock] = {}
        self._results: dict[Hashable, tuple[float, Any]] = {}

    def get(self, key: Hashable, load: Callable[[], T], newer_than: float = -math.inf) -> T:
        with self._lock:
            lock = self._locks.setdefault(key, threading.Lock())
        with lock:
            if key not in self._results or self._results[key][0] < newer_than:
                started = self._clock.now()
                try:
                    self._results[key] = started, load()
                except LastcallError as error:
                    if not self._keep_errors:
                        raise
                    self._results[key] = started, error
            result: T = self._results[key][1]
        if isinstance(result, LastcallError):
            raise result.with_traceback(None)
        return result
