"""Simulated time, which passes only when a test or the function waits."""

import heapq
import itertools
import math

from lastcall.clock import Clock
from tests.support.rules import NOW

_JUST_AFTER = 0.001


class Killed(BaseException):
    """Lambda has stopped the function. No `except Exception` can catch that."""


class FakeClock(Clock):
    """Runs each timer as its time passes. `after` lets it replace the sandbox's Timers too."""

    def __init__(self):
        self.kill_at = math.inf  # The end of the running invocation.
        self._time = NOW
        self._timers = []
        self._order = itertools.count()

    def now(self):
        return self._time

    def sleep(self, seconds):
        """Lets time pass, and raises Killed if the function's timeout comes first."""
        until_killed = self.kill_at - self._time + _JUST_AFTER
        self.advance_to(self._time + max(0.0, min(seconds, until_killed)))
        if self._time > self.kill_at:
            raise Killed

    def after(self, delay, task):
        heapq.heappush(self._timers, (self._time + delay, next(self._order), task))

    def advance_to(self, moment):
        while self._timers and self._timers[0][0] <= moment:
            self._time, _, task = heapq.heappop(self._timers)
            task()
        self._time = max(self._time, moment)
