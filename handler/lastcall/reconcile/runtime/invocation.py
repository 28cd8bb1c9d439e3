"""What the parts of one invocation share: time limits, connections, and the report of failures.

An invocation has 30 seconds. Reads start in the first 12, and writes in the first 17. So the last
read, which takes 5 seconds at most, leaves time for a write, and the last write has 11 seconds to
pass an admission webhook before the journal is saved.
"""

import math
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import Enum
from functools import partial

from lastcall.drain.groups.fleet import Policy
from lastcall.drain.model import pacing
from lastcall.drain.model.observed import Balancer, Group, Node
from lastcall.drain.model.plan import PodNotice
from lastcall.drain.model.record import Drain, Entry
from lastcall.drain.model.reminders import Reminder
from lastcall.errors import LastcallError, OutOfTimeError
from lastcall.kube.client import Kube, Limits
from lastcall.reconcile.runtime.runtime import Runtime
from lastcall.tasks import WORKERS, Memo, TimeLimit
from lastcall.type_aliases import Json, T

USUAL_TIMEOUT = 30.0
GROUPS_NOT_LISTED = "The cluster's groups could not be listed"
# Until when each kind of work may start, in seconds of the usual timeout.
_READS = 12
_WRITES = 17
_ANSWERS = 28
_SAVES = 28.7


class Work(Enum):
    """The jobs that share an invocation's time. What does not fit is left for the next pass.

    Each row has the second until which the job may start, the most seconds that the job may use,
    and the log message for a failure.
    """

    HEARTBEATS = _WRITES, 5, "Heartbeat failed"
    HOOKS = _WRITES, 5, "Drain not opened"
    SPOT_WARNINGS = _WRITES, math.inf, "Spot warning not handled"
    REBALANCES = _WRITES, 3, "Notice not handled"
    EVICTIONS = _WRITES, 4, "Eviction not handled"
    HINTS = _WRITES, math.inf, "Hints not removed"
    MAINTENANCE = _WRITES, 3, "Maintenance not handled"
    NODES = _WRITES, 3, "Cordoned or tainted Node not handled"
    NEW_LAUNCHES = _WRITES, 4, "Launch not handled"
    RELEASES = _WRITES, 4, "Drain not saved or released"
    EVENTS = _WRITES, 3, "Event not posted on the Node"
    REMINDERS = _WRITES, 1, "Reminder not removed"
    INSTANCES = _READS, 2, "Instances not described"
    DEAD_NODES = _READS, 4, "Drain not saved or released"
    LAUNCHES = _READS, 4, "New instance not checked"
    REFRESHES = _READS, 3, "Instance refresh not checked"
    STEERING = _READS, 3, "Node not tainted for the instance refresh"
    LEFTOVER_PODS = _READS, 2, "Pods not reattached"
    RETURNED_NODES = _READS, 2, "Node not reopened"
    OUTAGES = _READS, 2, "End of an outage not recorded"
    HOOK_CHECKS = _READS, 1, "Hook not read"
    OBSERVED_EVICTIONS = _READS, 4, "Evictions not observed"
    OBSERVED_NODES = _READS, 1, "Observed node not read"
    FORECASTS = _WRITES, math.inf, "Drain not forecast"
    HOOKS_WITHOUT_DRAIN = _ANSWERS, math.inf, "Lifecycle action not completed"
    STARVED_DRAINS = _SAVES, 4, "Drain not reached in time"
    OBSERVATIONS = _SAVES, math.inf, "Observation not saved"
    GATE = _SAVES, math.inf, "Gate's journal item not written"

    def __init__(self, starts_by: float, seconds: float, failure: str) -> None:
        self.starts_by = starts_by
        self.seconds = seconds
        self.failure = failure


@dataclass
class News:
    """What is announced once the pass has done its work."""

    started: list[Drain] = field(default_factory=list)
    blocked: list[Drain] = field(default_factory=list)
    finished: list[Drain] = field(default_factory=list)
    for_nodes: list[tuple[Drain, Entry]] = field(default_factory=list)
    for_pods: list[PodNotice] = field(default_factory=list)


class Invocation:
    """One run of the function. A command that previews a drain makes one with no time limit."""

    def __init__(self, runtime: Runtime, seconds_left: float) -> None:
        self.runtime = runtime
        self.settings = runtime.settings
        self.clock = runtime.clock
        self.log = runtime.log
        self.aws = runtime.aws
        self.journal = runtime.journal
        self.autoscaling = runtime.autoscaling
        self.unrecorded = runtime.unrecorded
        self.started_at = self.now
        self._scale = seconds_left / USUAL_TIMEOUT
        self.reading = self._until(_READS)
        self.writing = self._until(_WRITES)
        self.answering = self._until(_ANSWERS)
        self.saving = self._until(_SAVES)
        self.memo = Memo(self.clock, keep_errors=True)
        self.failures: list[Exception] = []
        self.unfinished: set[str] = set()  # The work that ran out of time.
        self.news = News()
        # By instance id.
        self.pooled: dict[str, tuple[str, str]] = {}  # Those in warm pools, with group and state.
        self.to_observe: dict[str, Drain] = {}  # In observe mode. They are never stored as open.
        self.to_let_go: dict[str, str] = {}  # Those that wait but get no hold, with their groups.
        self.is_behind = False  # More messages or hints may be waiting than this pass takes in.
        self.owes_sweep = False  # A waiting instance could not be dealt with.
        self.due = pacing.AT_THE_TICK  # When the next pass is needed.
        self._reported: set[str] = set()
        runtime.lookups.begin_pass()

    @property
    def now(self) -> float:
        return self.clock.now()

    @property
    def rate_wait_ends(self) -> float:
        """Until when a load balancer call may wait for the rate limit. A function has 1 second."""
        return self.now + max(1.0, self._scale)

    @property
    def kube(self) -> Kube:
        """The client for the cluster. The first use in an invocation connects."""

        def connect() -> Kube:
            kube = self.runtime.connect()
            kube.begin_pass(Limits(self.reading, self.answering) if self._scale <= 1 else None)
            return kube

        return self.memo.get("kube", connect)

    @property
    def groups(self) -> dict[str, Group]:
        """The cluster's Auto Scaling groups, by name. They are listed once in an invocation."""
        return self.once(self.autoscaling.groups_of, self.settings.cluster_name)

    def group_of(self, instance_id: str) -> Group | None:
        """The cluster's Auto Scaling group that has the instance, if any."""
        return next((group for group in self.groups.values() if instance_id in group.states), None)

    def once(self, read: Callable[..., T], *arguments: Hashable) -> T:
        """Calls `read`, unless this invocation has the result or the error of the same call."""
        return self.memo.get((read, arguments), partial(read, *arguments))

    def shared(
        self, drain: Drain, key: Hashable, read: Callable[[], T], keep_for: float = 0.0
    ) -> T:
        """A read that all drains share, made after this drain began. See `Lookups.get`."""
        return self.runtime.lookups.get(
            read, key, self.reading, since=drain.started_at, keep_for=keep_for
        )

    def policy(self, source: Group | Node) -> Policy:
        return Policy.of(source, self.settings)

    def come_back_by(self, moment: float) -> None:
        """Asks for the next pass to start no later than this."""
        self.due = min(self.due, moment)

    def limit(self, work: Work) -> TimeLimit:
        return self._until(work.starts_by).at_most(work.seconds)

    def each(
        self, work: Work, task: Callable[[T], object], items: Iterable[T], workers: int = WORKERS
    ) -> list[tuple[T, Exception]]:
        """Runs the task on each item within the job's time. Reports and returns the failures."""
        failures = self.limit(work).each(task, items, workers)
        for item, error in failures:
            self.report(work.failure, error, item)
        return failures

    @contextmanager
    def reporting(self, message: str, about: object = None) -> Iterator[None]:
        """Leaves the block if a call fails or the time runs out, and reports the failure."""
        try:
            yield
        except LastcallError as error:
            self.report(message, error, about)

    def report(self, message: str, error: Exception, about: object = None) -> None:
        """Logs and counts a failure. A failure that many drains share is logged once.

        `about` is what the work was for: a drain, an event, a reminder, or a name.
        """
        if isinstance(error, OutOfTimeError):
            self.unfinished.add(message)
            return
        self.failures.append(error)
        if (text := f"{message} {error}") not in self._reported:
            self._reported.add(text)
            self.log.failure(message, error, **_log_fields(about))

    def report_unfinished(self) -> None:
        """Logs and counts the work that ran out of time, if there is any."""
        if self.unfinished:
            self.log.count("PassesOutOfTime")
            left = OutOfTimeError(f"left for the next pass: {'; '.join(sorted(self.unfinished))}")
            self.log.failure("Pass ran out of time", left)

    def call_balancers(
        self,
        limit: TimeLimit,
        task: Callable[[T, float], None],
        items: Iterable[T],
        *,
        waits: bool = True,
    ) -> list[tuple[T, Exception]]:
        """Makes load balancer calls side by side. Reports and returns the calls that fail.

        The task gets an item, and the time until which it may wait for the rate limit. A call that
        gets no turn is not a failure. The calls get 3 seconds, so that a slow load balancer API
        leaves time for closing nodes and evicting pods.
        """
        until = min(limit.until, self.rate_wait_ends if waits else self.now)
        failures = limit.at_most(3).each(lambda item: task(item, until), items)
        failures = [
            (item, error) for item, error in failures if not isinstance(error, OutOfTimeError)
        ]
        for item, error in failures:
            self.report("Load balancer call failed", error, item)
        return failures

    def _until(self, second: float) -> TimeLimit:
        return TimeLimit(self.clock, self.started_at + second * self._scale)


def _log_fields(about: object) -> Json:
    match about:
        case Drain():
            return {"drain": about}
        case Balancer(name=name):
            return {"balancer": name}
        case object(instance_id=name) | Reminder(key=name) | str(name):  # type: ignore[misc]
            return {"instance" if name.startswith("i-") else "subject": name}
    return {}
