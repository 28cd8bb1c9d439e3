"""The sandbox's time: a clock that can skip ahead, and the timers that run on it."""

import bisect
import heapq
import itertools
import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from lastcall.clock import Clock
from lastcall.durations import parse_duration
from lastcall_sandbox.errors import SandboxError

Span = str | float
Task = Callable[[], object]


def seconds(span: Span) -> float:
    """Returns a duration such as "1m30s", or a number of seconds, as a number."""
    return parse_duration(span) if isinstance(span, str) else span


def wait_until(condition: Task, what: str, timeout: float = 60) -> None:
    """Polls the condition in real time. Raises an error about `what` after `timeout` seconds."""
    end = time.monotonic() + timeout
    pause = 0.001
    while not condition():
        if time.monotonic() > end:
            raise SandboxError(f"Timed out after {timeout:.0f}s while waiting for {what}")
        time.sleep(pause)
        pause = min(2 * pause, 0.02)


class SandboxClock(Clock):
    """A clock that runs in real time, but jumps over sleeps once `skip_with` is set."""

    def __init__(self, offset: float = 0.0) -> None:
        self._offset = offset
        self._offsets = [(0.0, offset)]  # Each with the real time from which it held.
        self.skip_with: Callable[[float], None] | None = None

    def now(self) -> float:
        return time.time() + self._offset

    def sleep(self, seconds: float) -> None:
        if self.skip_with is None:
            super().sleep(seconds)
        elif seconds > 0:
            self.skip_with(self.now() + seconds)

    def jump_to(self, moment: float) -> None:
        self._offset += max(0.0, moment - self.now())
        self._offsets.append((time.time(), self._offset))

    def at(self, real_time: float) -> float:
        """Returns what this clock showed at a real time in the past."""
        index = bisect.bisect_right(self._offsets, (real_time, math.inf)) - 1
        return real_time + self._offsets[index][1]


class Timers:
    """Runs the stand-ins' work on threads, each task at its time on the sandbox's clock.

    The first error of any task is kept in `error`, and fails the sandbox. If `on_error` is set, it
    gets each error instead, and the sandbox keeps running.
    """

    def __init__(self, clock: Clock) -> None:
        self.error: Exception | None = None
        self.on_error: Callable[[Exception], object] | None = None
        self._clock = clock
        self._heap: list[tuple[float, int, Task]] = []
        self._order = itertools.count()
        self._running = 0
        self._changed = threading.Condition()
        self._closed = False
        self._pool = ThreadPoolExecutor(4, "stand-in")
        self._thread = threading.Thread(target=self._dispatch, daemon=True)
        self._thread.start()

    def after(self, delay: float, task: Task) -> None:
        with self._changed:
            heapq.heappush(self._heap, (self._clock.now() + delay, next(self._order), task))
            self._changed.notify_all()

    def fail(self, error: Exception) -> None:
        if self.on_error is not None:
            self.on_error(error)
        else:
            self.error = self.error or error

    def next_due(self) -> float:
        with self._changed:
            return self._heap[0][0] if self._heap else math.inf

    def finish_due(self) -> bool:
        """Waits until all tasks that are due have run. Returns whether there were any."""
        busy = False
        with self._changed:
            while not self._closed and (self._running or self.next_due() <= self._clock.now()):
                busy = True
                self._changed.notify_all()
                self._changed.wait(0.01)
        return busy

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        self._thread.join()
        self._pool.shutdown(cancel_futures=True)

    def _dispatch(self) -> None:
        with self._changed:
            while not self._closed:
                wait = self.next_due() - self._clock.now()
                if wait > 0:
                    self._changed.wait(min(wait, 1.0))
                else:
                    self._running += 1
                    self._pool.submit(self._run, heapq.heappop(self._heap)[2])

    def _run(self, task: Task) -> None:
        try:
            task()
        except Exception as error:
            self.fail(error)
        finally:
            with self._changed:
                self._running -= 1
                self._changed.notify_all()
