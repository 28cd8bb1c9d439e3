"""A token bucket, which keeps our calls to a share of what the account is allowed."""

import math
import random
import threading
from collections.abc import Callable
from typing import TypeVar

from lastcall.clock import Clock
from lastcall.errors import OutOfTimeError, ThrottledError

T = TypeVar("T")

_ATTEMPTS = 6


class RateLimit:
    def __init__(self, clock: Clock, per_second: float, burst: int) -> None:
        self._clock = clock
        self._interval = 1 / per_second
        self._burst = (burst - 1) * self._interval
        self._free_at = 0.0
        self._lock = threading.Lock()

    @property
    def available(self) -> int:
        """How many calls could be made now with no wait."""
        now = self._clock.now()
        return max(0, math.floor(min(now - self._free_at, self._burst) / self._interval + 1e-6) + 1)

    def take(self, until: float) -> None:
        """Waits for a turn, unless that would last beyond `until`."""
        with self._lock:
            now = self._clock.now()
            turn = max(self._free_at, now - self._burst)
            if turn > max(now, until):
                raise OutOfTimeError("the share of load balancer calls is used up for now")
            self._free_at = turn + self._interval
        self._clock.sleep(turn - now)

    def call(self, send: Callable[[], T]) -> T:
        """Makes one call in its turn, and repeats it if throttled. Too slow for the function."""
        for _ in range(_ATTEMPTS - 1):
            self.take(math.inf)
            try:
                return send()
            except ThrottledError:
                self.back_off(random.uniform(1, 3))
        self.take(math.inf)
        return send()

    def back_off(self, seconds: float) -> None:
        """Pauses, and gives up the burst: AWS throttled us, so others use the account's share."""
        with self._lock:
            self._free_at = max(self._free_at, self._clock.now() + seconds)
