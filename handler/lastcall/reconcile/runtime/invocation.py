"""What the parts of one invocation share: its time, its connections and its failures."""

from dataclasses import dataclass, field
from typing import Any

from lastcall.drain.model import pacing
from lastcall.drain.model.observed import Group
from lastcall.drain.model.plan import PodNotice
from lastcall.drain.model.policy import Policy
from lastcall.drain.model.record import Drain, Entry
from lastcall.errors import OutOfTimeError
from lastcall.kube.client import Kube, Limits
from lastcall.reconcile.runtime.runtime import Runtime
from lastcall.tasks import Memo, TimeLimit


@dataclass
class News:
    """What is announced once the pass has done its work."""

    started: list[Drain] = field(default_factory=list)
    blocked: list[Drain] = field(default_factory=list)
    finished: list[Drain] = field(default_factory=list)
    for_nodes: list[tuple[Drain, Entry]] = field(default_factory=list)
    for_pods: list[PodNotice] = field(default_factory=list)


@dataclass
class Unheld:
    """Departures that were taken in, and get no hold. By instance id."""

    to_observe: dict[str, Drain] = field(default_factory=dict)  # Never stored as open drains.
    to_let_go: dict[str, str] = field(default_factory=dict)  # Those that wait, with their groups.


class Invocation:
    """One run of the function.

    Of 30 seconds, reads start in the first 12 and writes in the first 17. So the last read (5s
    at most) leaves time for a write, and the last write has 11s to pass a webhook before the
    journal is saved.
    """

    def __init__(self, runtime: Runtime, seconds_left: float) -> None:
        self.runtime = runtime
        self.settings = runtime.settings
        self.clock = runtime.clock
        self.log = runtime.log
        self.started_at = self.clock.now()
        self.reading = TimeLimit.share_of(self.clock, seconds_left, 12 / 30)
        self.writing = TimeLimit.share_of(self.clock, seconds_left, 17 / 30)
        self.answering = TimeLimit.share_of(self.clock, seconds_left, 28 / 30)
        self.saving = TimeLimit.share_of(self.clock, seconds_left, 28.7 / 30)
        self.memo = Memo(self.clock, keep_errors=True)
        self.unfinished: set[str] = set()  # The work that ran out of time.
        self.pooled: dict[str, tuple[str, str]] = {}  # By the sweep: each one's group and state.
        self.news = News()
        self.unheld = Unheld()
        self.is_behind = False  # More messages or hints may be waiting than this pass takes in.
        self.owes_sweep = False  # An instance that waits could not be dealt with.
        self.due = pacing.AT_THE_TICK  # When to come back.
        self.logs_repeats = False
        self._reported: set[tuple[str, str]] = set()
        runtime.lookups.begin_pass()

    @property
    def kube(self) -> Kube:
        def connect() -> Kube:
            kube = self.runtime.connect()
            kube.begin_pass(Limits(self.reading, self.answering))
            return kube

        return self.memo.get("kube", connect)

    @property
    def groups(self) -> dict[str, Group]:
        """The cluster's Auto Scaling groups, by name."""
        autoscaling, cluster = self.runtime.autoscaling, self.settings.cluster_name
        return self.memo.get("groups", lambda: autoscaling.groups_of(cluster))

    def come_back_by(self, moment: float) -> None:
        self.due = min(self.due, moment)

    def policy(self, group: Group) -> Policy:
        return Policy.of(group, self.settings)

    def report(
        self, message: str, error: Exception, drain: Drain | None = None, **fields: Any
    ) -> None:
        """Logs and counts a failure. One that many drains share is logged once."""
        if isinstance(error, OutOfTimeError):
            self.unfinished.add(message)
        elif self.logs_repeats or (message, str(error)) not in self._reported:
            self._reported.add((message, str(error)))
            self.log.failure(message, error, drain, **fields)

    def report_unfinished(self) -> None:
        if self.unfinished:
            self.log.count("PassesOutOfTime")
            left = OutOfTimeError(f"left for the next pass: {'; '.join(sorted(self.unfinished))}")
            self.log.failure("Pass ran out of time", left)
