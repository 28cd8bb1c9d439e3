"""Leaves out most passes of a long wait, which find nothing new and cost most of a play's time."""

import json
import math

from tests.support.events import WAKE_UP_TYPE

_SETTLED_AFTER = 2  # So many passes in a row have seen the same.
_SHARE_OF_THE_WAIT = 1.0  # A pass comes at the latest when the wait has grown by so much.


class IdlePolls:
    """Keeps a wake-up back from the queue, and skips its polls while nothing changes.

    The wake-up is delivered at the first poll after `snapshot` has changed, and at the last poll
    before any of the `named_times`. So the function reacts as soon as ever, and can still act too
    early.
    """

    def __init__(self, queue, snapshot, named_times):
        self.due = math.inf  # The next poll, while a wake-up is kept back.
        self._queue = queue
        self._snapshot = snapshot
        self._named_times = named_times
        self._seen = None
        self._changed_at = 0.0
        self._passes = []
        self._kept = ""
        self._interval = 0.0
        self._latest = 0.0

    def note_pass(self, at):
        self._passes.append(at)

    def update(self, now):
        if (seen := self._snapshot()) != self._seen:
            self._seen = seen
            self._changed_at = now
            self._passes = []
            self._latest = now
        if self._kept:
            self._count_off(now)
        elif len(self._passes) >= _SETTLED_AFTER and len(self._queue) == 1:
            self._keep_back(now)

    def _keep_back(self, now):
        message = json.loads(self._queue[0])
        last = self._passes[-1]
        if message.get("detail-type") == WAKE_UP_TYPE and message["detail"]["due"] > last:
            self._kept = self._queue.pop()
            self.due = message["detail"]["due"]
            self._interval = max(1.0, self.due - last)
            named = min((at for at in self._named_times() if at > last), default=math.inf)
            self._latest = min(named, now + _SHARE_OF_THE_WAIT * (now - self._changed_at))
            self._count_off(now)

    def _count_off(self, now):
        if self._queue or (now >= self.due and self.due + self._interval > self._latest):
            self._queue.insert(0, self._kept)
            self._kept = ""
            self.due = math.inf
        elif now >= self.due:
            self.due += self._interval
