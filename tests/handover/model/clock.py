"""A simulated clock that runs timers as it passes them."""

import heapq
import itertools

from tests.simulation.world import SimulatedClock
from tests.support.rules import NOW


class TimerClock(SimulatedClock):
    """Also stands in for the sandbox's Timers, so that the sandbox's kubelet can run on it."""

    def __init__(self):
        self._time, self._timers, self._order = NOW, [], itertools.count()
        super().__init__()

    @property
    def time(self):
        return self._time

    @time.setter
    def time(self, moment):
        while self._timers and self._timers[0][0] <= moment:
            self._time, _, task = heapq.heappop(self._timers)
            task()
        self._time = max(self._time, moment)

    def sleep(self, seconds):
        """Stops just past the function's timeout, as a timer that has run cannot be taken back."""
        super().sleep(min(seconds, self.kill_at - self._time + 0.001))

    def after(self, delay, task):
        heapq.heappush(self._timers, (self._time + delay, next(self._order), task))
