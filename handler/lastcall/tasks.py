"""Runs tasks side by side within a time limit, and shares the results that they look up."""

import math
import threading
from collections.abc import Callable, Hashable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from lastcall.clock import Clock
from lastcall.errors import LastcallError, OutOfTimeError
from lastcall.type_aliases import T

WORKERS = 8


@dataclass(frozen=True)
class TimeLimit:
    """A time after which no new task starts. A task that is under way is left to end."""

    clock: Clock
    until: float

    def at_most(self, seconds: float) -> "TimeLimit":
        """A time limit that ends with this one, or after so many seconds if that is sooner."""
        return TimeLimit(self.clock, min(self.until, self.clock.now() + seconds))

    @property
    def spent(self) -> bool:
        return self.clock.now() >= self.until

    def check(self) -> None:
        """Raises OutOfTimeError if the time is up."""
        if self.spent:
            raise OutOfTimeError("the pass ran out of time")

    def each(
        self, task: Callable[[T], object], items: Iterable[T], workers: int = WORKERS
    ) -> list[tuple[T, Exception]]:
        """Runs the task on the items in threads.

        Returns each item whose task failed or never started, with the error.
        """

        def attempt(item: T) -> tuple[T, Exception] | None:
            try:
                self.check()
                task(item)
            except LastcallError as error:
                return item, error.with_traceback(None)  # Only a bug's traceback is logged.
            except Exception as error:
                return item, error
            return None

        items = list(items)
        if len(items) <= 1:
            results = list(map(attempt, items))
        else:
            with ThreadPoolExecutor(workers) as pool:
                results = list(pool.map(attempt, items))
        return list(filter(None, results))


class Memo:
    """A cache for threads. While one thread loads a key, the others that want the key wait."""

    def __init__(self, clock: Clock, *, keep_errors: bool = False) -> None:
        self._clock = clock
        self._keep_errors = keep_errors
        self._lock = threading.Lock()
        self._locks: dict[Hashable, threading.Lock] = {}
        self._results: dict[Hashable, tuple[float, Any]] = {}

    def get(self, key: Hashable, load: Callable[[], T], newer_than: float = -math.inf) -> T:
        """The cached result for the key. `load` is called if there is none, or if it is too old."""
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
