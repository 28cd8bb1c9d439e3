"""What the parts of one invocation share: its time, its connections and its failures."""

from collections.abc import Callable
from typing import Any, TypeVar

from lastcall.drain.model.observed import Group
from lastcall.drain.model.plan import PodNotice
from lastcall.drain.model.policy import Policy
from lastcall.drain.model.record import Drain
from lastcall.errors import OutOfTimeError, UnreachableError
from lastcall.kube.client import Kube, Limits
from lastcall.reconcile.runtime.runtime import Runtime
from lastcall.tasks import Memo, TimeLimit

T = TypeVar("T")

_REST_WITHIN = 30.0


class Invocation:
    """Of 30 seconds, reads start in the first 12 and writes in the first 17.

    So the last read (5s at most) leaves time for a write, and the last write has 11s to pass a
    webhook before the journal is saved.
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
        self.refused_pods: list[
            PodNotice
        ] = []  # Their Events wait until the pass has done its work.
        self.logs_repeats = False
        self._reported: set[tuple[str, str]] = set()
        self._silent: dict[str, UnreachableError] = {}
        self._resting = {
            api: error
            for api, (failed_at, error) in runtime.silent_apis.items()
            if self.clock.now() < failed_at + _REST_WITHIN
        }
        runtime.silent_apis.clear()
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
        return self.memo.get(
            "groups", lambda: self.call("autoscaling", lambda: autoscaling.groups_of(cluster))
        )

    def policy(self, group: Group) -> Policy:
        return Policy.of(group, self.settings)

    def call(self, api: str, request: Callable[[], T], *, can_wait: bool = False) -> T:
        """Makes an AWS call, unless that API has already given no answer in this invocation.

        A call that `can_wait` also sits the next one out, so that several APIs that hang cannot
        use up every pass between them.
        """
        error = self._silent.get(api) or (self._resting.get(api) if can_wait else None)
        if error is not None:
            raise error.with_traceback(None)
        try:
            return request()
        except UnreachableError as failure:
            self._silent[api] = failure
            self.runtime.silent_apis[api] = self.clock.now(), failure
            raise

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
