"""What the steps of a teardown share: the clients, and ways to wait, retry and delete.

Someone can abort a teardown from another terminal at any time. So every wait, retry and batch of
writes first checks that this run may still go on. The run's ID is kept in the ConfigMap that logs
what was deleted, because that ConfigMap exists before the teardown's marker does.
"""

import math
from collections.abc import Callable, Iterable
from enum import Enum
from functools import cached_property, partial
from time import sleep, time
from typing import NamedTuple, TypeVarTuple

from lastcall.aws.session import Aws
from lastcall.clock import Clock
from lastcall.drain.model.observed import Pod
from lastcall.drain.model.teardown_marker import Marker
from lastcall.errors import ApiError, DeniedError, LastcallError
from lastcall.kube import config_maps
from lastcall.kube.client import Kube, path
from lastcall.kube.objects import delete_if_there
from lastcall.tasks import Memo, TimeLimit
from lastcall.text import first_few
from lastcall.type_aliases import T
from lastcall_cli.aws.route53 import HostedZones
from lastcall_cli.aws.tagged_resources import Inventory
from lastcall_cli.kube.admission_policies import AdmissionPolicy
from lastcall_cli.kube.balancer_owners import KubeObject, list_node_pools
from lastcall_cli.output import say
from lastcall_cli.waiting import polls

Arguments = TypeVarTuple("Arguments")
FindBlockers = Callable[[], list[str]]  # Each blocker completes the sentence "Waiting for ...".

LOG_URL = path(config_maps.CONFIG_MAPS, config_maps.LOG_NAME)
API_TIMEOUT = 60.0  # For an API that keeps failing, or an admission policy to take effect or end.
_TELL_EVERY = 2.0
_CHECK_EVERY = 0.5  # Among many writes in a row.


class AbortedError(LastcallError):
    """Someone has called the teardown off with `lastcall teardown --abort`."""


class Topic(Enum):
    """What a report may leave unchecked if a permission is missing. The value starts the note."""

    DELETIONS = "The teardown's deletions"
    DNS_RECORDS = "DNS records"
    INSTANCES = "Instances"
    NODE_POOLS = "NodePools"
    ROUTES = "Gateways' routes"
    TARGET_HEALTH = "The targets of leaked load balancers"


class TeardownRun(NamedTuple):
    """The state of one run of `teardown --execute`, as stored in the cluster."""

    id: str
    aborted: bool
    ended: bool


def latest_run(kube: Kube) -> TeardownRun:
    """The teardown run that began last. If none is stored, it has no ID and counts as aborted."""
    data = (kube.get(LOG_URL) or {}).get("data") or {}
    if not (run_id := data.get("run")):
        return TeardownRun("", aborted=True, ended=True)
    return TeardownRun(run_id, data.get("aborted") == run_id, data.get("ended") == run_id)


class TeardownContext:
    """The clients and the state of one run of `teardown` or `leaks`."""

    def __init__(self, cluster: str, aws: Aws, connect: Callable[[], Kube]) -> None:
        self.cluster = cluster
        self.aws = aws
        self._connect = connect
        self.inventory = Inventory(aws, cluster)
        self.zones = HostedZones(aws, Clock())
        self.function_name = ""  # Of lastcall's Lambda function for the cluster, if there is one.
        self.run_id = ""  # Once this is set, every wait ends if the run is aborted.
        self.marker_id = ""  # Once this is set, every wait ends if the marker is deleted.
        self.warnings: list[str] = []
        self.deleted: list[str] = []  # By this run. An abort deletes the cluster's own log.
        self.unchecked: dict[Topic, object] = {}  # With the cause.

    @cached_property
    def kube(self) -> Kube:
        """The Kubernetes client. It connects on first use, because a deleted cluster has no API."""
        return self._connect()

    def read_marker(self) -> Marker | None:
        """The marker that a teardown has published in the cluster, or None."""
        return config_maps.read_marker(self.kube, self.cluster)

    def node_pools(self) -> list[KubeObject]:
        """The cluster's NodePools, or an empty list if the caller may not list NodePools."""
        return self.if_allowed(Topic.NODE_POOLS, list_node_pools, self.kube)

    def if_allowed(
        self, topic: Topic, read: Callable[[*Arguments], list[T]], *arguments: *Arguments
    ) -> list[T]:
        """Reads a list. If permission is denied, notes the topic as unchecked and returns []."""
        if topic not in self.unchecked:
            try:
                return read(*arguments)
            except DeniedError as error:
                self.unchecked[topic] = error
        return []

    def warn(self, text: str) -> None:
        """Prints a warning once, and keeps it for the result."""
        if text not in self.warnings:
            self.warnings.append(text)
            tell(f"Warning: {text}")

    def retry(self, task: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
        """Runs a task that is safe to repeat. Retries any API error but a denial for a minute."""
        give_up_at = time() + API_TIMEOUT
        while True:
            try:
                self.raise_if_stopped()
                return task(*arguments)
            except ApiError as error:
                if isinstance(error, DeniedError) or time() >= give_up_at:
                    raise
                tell(f"Trying again: {error}")
                sleep(_TELL_EVERY)
                self.kube.outage = None

    def wait(self, find_blockers: FindBlockers, until: float, interval: float = 0.2) -> list[str]:
        """Polls until nothing blocks. Returns the blockers that remain at the time `until`."""
        told = ""
        told_at = time()
        for _ in polls(until, interval):
            if not (blockers := self.retry(find_blockers)):
                break
            text = f"Waiting for {summary(blockers)}"
            if text != told and time() >= told_at + _TELL_EVERY:
                tell(text)
                told = text
                told_at = time()
        return blockers

    def wait_or_warn(
        self, find_blockers: FindBlockers, until: float, interval: float = 0.2
    ) -> None:
        """Polls until nothing blocks. At the time `until`, warns of the blockers and goes on."""
        if blockers := self.wait(find_blockers, until, interval):
            self.warn(f"Gave up waiting for {summary(blockers)}")

    def run_all(self, task: Callable[[T], object], items: Iterable[T]) -> None:
        """Runs a task on all items in parallel. The first failure is raised once all have run."""
        checks = Memo(Clock(), keep_errors=True)

        def unless_stopped(item: T) -> None:
            checks.get("run", self.raise_if_stopped, newer_than=time() - _CHECK_EVERY)
            task(item)

        for _, error in TimeLimit(Clock(), math.inf).each(unless_stopped, items):
            raise error

    def delete(self, objects: list[KubeObject], *, log: bool = True) -> list[str]:
        """Deletes Kubernetes objects, and returns a blocker for each, because deletion takes time.

        The objects are logged first, so that a run that is killed loses no name.
        """

        def delete_one(target: KubeObject) -> None:
            if delete_if_there(self.kube, target.url) and log:
                self.deleted.append(target.title)

        if due := [target for target in objects if not target.deleting]:
            self.raise_if_stopped()
            if log:
                config_maps.add_to_log(self.kube, titles(due))
            self.run_all(delete_one, due)
            tell(f"Deleting {summary(titles(due))}")
        return [
            f"{target.title} to be deleted"
            + (f" (finalizer {', '.join(target.finalizers)})" if target.finalizers else "")
            for target in objects
        ]

    def enforce(self, policy: AdmissionPolicy) -> None:
        """Installs an admission policy, and waits until the API server applies it."""
        blockers = [f"admission policy {policy.name} to take effect"]
        self.retry(policy.install, self.kube)
        if self.wait(
            lambda: [] if policy.is_in_force(self.kube) else blockers, time() + API_TIMEOUT
        ):
            raise LastcallError(
                f"ValidatingAdmissionPolicy {policy.name} is installed, but refuses nothing. Check "
                "that the API server runs that admission plugin, and run the teardown again."
            )

    def raise_if_stopped(self) -> None:
        """Raises if this teardown run was aborted, or if a newer run has taken over."""
        aborted = AbortedError("Someone has aborted this teardown with --abort, so it stops here.")
        if self.run_id:
            run = latest_run(self.kube)
            if run.aborted:
                raise aborted
            if run.id != self.run_id:
                raise LastcallError("Another run has taken over this teardown, so this run stops.")
        if self.marker_id:
            marker = self.read_marker()
            if marker is None or marker.id != self.marker_id:
                raise aborted


def tell(text: str) -> None:
    """Prints a line of progress on stderr, indented under the heading of the current step."""
    say(f"      {text}", stderr=True)


def titles(things: Iterable[KubeObject | Pod]) -> list[str]:
    """The names under which Kubernetes objects or pods are shown and logged."""
    return [thing.title for thing in things]


summary = partial(first_few, separator="; ")  # For phrases that may have commas of their own.
