"""A token bucket, which keeps lastcall's calls to a share of what the account is allowed."""

import math
import random
import threading
from collections.abc import Callable

from lastcall.clock import Clock
from lastcall.errors import OutOfTimeError, ThrottledError
from lastcall.type_aliases import T

_ATTEMPTS = 6


class RateLimit:
    """Allows `burst` calls at once, and `per_second` calls over time."""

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
        """Waits until a call may be made. Raises OutOfTimeError if that is after `until`."""
        with self._lock:
            now = self._clock.now()
            turn = max(self._free_at, now - self._burst)
            if turn > max(now, until):
                raise OutOfTimeError("lastcall's own rate limit for load balancer calls is reached")
            self._free_at = turn + self._interval
        self._clock.sleep(turn - now)

    def call(self, send: Callable[[], T]) -> T:
        """Makes one call within the limit, and repeats the call if AWS throttles it.

        Only commands use this, because the function has no time for such waits.
        """
        for _ in range(_ATTEMPTS - 1):
            self.take(math.inf)
            try:
                return send()
            except ThrottledError:
                self.back_off(random.uniform(1, 3))
        self.take(math.inf)
        return send()

    def back_off(self, seconds: float) -> None:
        """Pauses all calls and gives up the burst, after AWS has throttled a call.

        A throttled call shows that other programs are using the account's share.
        """
        with self._lock:
            self._free_at = max(self._free_at, self._clock.now() + seconds)
