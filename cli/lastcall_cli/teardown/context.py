"""What the steps of a teardown share, and how they wait."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeVar

from lastcall.aws.session import Aws
from lastcall.clock import Clock
from lastcall.drain.model.teardown_marker import Marker
from lastcall.errors import ApiError, DeniedError, LastcallError
from lastcall.kube import config_maps
from lastcall.kube.client import Kube
from lastcall.kube.objects import delete_if_there
from lastcall.tasks import Memo, TimeLimit
from lastcall_cli.aws.tagged_resources import Inventory
from lastcall_cli.kube import teardown_runs
from lastcall_cli.kube.admission_policies import AdmissionPolicy
from lastcall_cli.kube.balancer_owners import Owner, Owners
from lastcall_cli.kube.gateway_routes import Route, Routes
from lastcall_cli.kube.node_pools import NodeClaim, NodePools
from lastcall_cli.teardown.gaps import Gaps, Topic

T = TypeVar("T")

_PATIENCE = 60.0  # With an API that keeps failing, or a policy that does not take effect.
_TELL_EVERY = 2.0
_CHECK_EVERY = 0.5  # Among many writes in a row.


class AbortedError(LastcallError):
    """Someone has called the teardown off."""


@dataclass
class TeardownContext:
    cluster: str
    aws: Aws
    kube: Kube
    tell: Callable[[str], None]
    clock: Clock = field(default_factory=Clock)
    warnings: list[str] = field(default_factory=list)
    marker_id: str | None = None  # Once published, every wait ends if the marker is withdrawn.
    run_id: str | None = None  # Once it has begun, every wait ends if this run is aborted.
    function_name: str = ""  # Of the stack that serves the cluster.
    deleted: list[str] = field(default_factory=list)  # By this run. An abort drops the log.
    gaps: Gaps = field(default_factory=Gaps)

    @cached_property
    def inventory(self) -> Inventory:
        return Inventory(self.aws, self.cluster, self.clock)

    @cached_property
    def owners(self) -> Owners:
        return Owners(self.kube)

    def routes(self) -> list[Route]:
        return self.gaps.attempt(Topic.ROUTES, self._routes.find)

    def node_pools(self) -> list[Owner]:
        return self.gaps.attempt(Topic.NODE_POOLS, self._node_pools.find)

    def node_claims(self) -> list[NodeClaim]:
        return self.gaps.attempt(Topic.NODE_POOLS, self._node_pools.claims)

    def marker(self) -> Marker | None:
        return config_maps.read_marker(self.kube, self.cluster)

    def warn(self, text: str) -> None:
        if text not in self.warnings:
            self.warnings.append(text)
            self.tell(f"Warning: {text}")

    def retry(self, task: Callable[[], T]) -> T:
        """Repeats a task that is safe to repeat, while its failure may pass."""
        give_up_at = self.clock.now() + _PATIENCE
        while True:
            try:
                self.check()
                return task()
            except ApiError as error:
                if isinstance(error, DeniedError) or self.clock.now() >= give_up_at:
                    raise
                self.tell(f"Trying again: {error}")
                self.clock.sleep(_TELL_EVERY)
                self.kube.outage = None

    def wait(
        self, look: Callable[[], Sequence[str]], until: float, pause: float = 0.2
    ) -> Sequence[str]:
        """Looks until there is no blocker. Returns those that are left when the time is up."""
        blockers, told = self.retry(look), ""
        started = told_at = self.clock.now()  # The first look does the work, and can be long.
        while blockers and (now := self.clock.now()) < until:
            text = f"Waiting for {summary(blockers)}"
            if text != told and now >= told_at + _TELL_EVERY:
                self.tell(text)
                told, told_at = text, now
            self.clock.sleep(min(pause + (now - started) / 25, 5, until - now))
            blockers = self.retry(look)
        return blockers

    def each(self, task: Callable[[T], object], items: Iterable[T]) -> None:
        """Runs the task on all side by side. A failure stops no other, and is raised last."""
        checks = Memo(self.clock, keep_errors=True)

        def unless_aborted(item: T) -> None:
            checks.get("run", self.check, newer_than=self.clock.now() - _CHECK_EVERY)
            task(item)

        for _, error in TimeLimit(self.clock, math.inf).each(unless_aborted, items):
            raise error

    def delete(self, things: Iterable[Owner], *, log: bool = True) -> None:
        if due := [owner for owner in things if not owner.deleting]:
            titles = [owner.title for owner in due]
            self.check()
            config_maps.add_to_log(self.kube, titles if log else ())
            self.each(lambda thing: self._delete(thing, log=log), due)
            self.tell(f"Deleting {summary(titles)}")

    def enforce(self, policy: AdmissionPolicy) -> None:
        def look() -> list[str]:
            return [] if policy.is_in_force(self.kube) else [f"policy {policy.name} to take effect"]

        self.retry(lambda: policy.install(self.kube))
        if self.wait(look, self.clock.now() + _PATIENCE):
            raise LastcallError(
                f"ValidatingAdmissionPolicy {policy.name} is installed, but refuses nothing. "
                "Check that the API server runs that admission plugin, and run this again."
            )

    def check(self) -> None:
        """Raises unless this run may go on."""
        aborted = AbortedError("Someone has aborted this teardown, so it stops here.")
        if self.run_id is not None:
            run = teardown_runs.latest_run(self.kube)
            if run is None or run.aborted:
                raise aborted
            if run.id != self.run_id:
                raise LastcallError("Another run has taken this teardown over, so this one stops.")
        if self.marker_id is not None:
            marker = self.marker()
            if marker is None or marker.id != self.marker_id:
                raise aborted

    def _delete(self, thing: Owner, *, log: bool) -> None:
        if delete_if_there(self.kube, thing.url) and log:
            self.deleted.append(thing.title)

    @cached_property
    def _routes(self) -> Routes:
        return Routes(self.kube)

    @cached_property
    def _node_pools(self) -> NodePools:
        return NodePools(self.kube)


def summary(items: Sequence[str], shown: int = 3) -> str:
    more = f"; and {len(items) - shown} more" if len(items) > shown else ""
    return "; ".join(items[:shown]) + more
