"""A teardown from start to end: its plan, and its six steps in order.

The steps are deny, notify, release, workloads, controllers and report. Every step is safe to
repeat, so a run that was interrupted is resumed by taking all of them again. The teardown's state
is in the marker, a ConfigMap that pods and lastcall's Lambda function read too.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from math import ceil
from time import time
from uuid import uuid4

from lastcall.clock import format_time
from lastcall.drain.model.observed import Pod
from lastcall.drain.model.record import Entry
from lastcall.drain.model.teardown_marker import (
    EXTERNAL_DNS,
    KARPENTER,
    ROLE_LABEL,
    Marker,
    Step,
    runs,
)
from lastcall.drain.pods.verdicts import Judged
from lastcall.errors import ApiError
from lastcall.kube import config_maps, events, pods
from lastcall.settings import Settings
from lastcall_cli.kube.admission_policies import cloud_policy
from lastcall_cli.kube.balancer_owners import KubeObject, list_claims
from lastcall_cli.teardown import balancers, controllers, dns, report
from lastcall_cli.teardown.abort import abortable, deleted_so_far
from lastcall_cli.teardown.context import TeardownContext, summary, tell, titles
from lastcall_cli.teardown.leftovers import Circumstances, LeftoverResource
from lastcall_cli.teardown.workloads import Workloads, has_acknowledged, sessions_among

_DEFAULT_TIMEOUT = 30 * 60.0


@dataclass(frozen=True)
class TeardownOptions:
    """The flags of `lastcall teardown`. Durations are in seconds."""

    timeout: float | None
    acknowledge_wait: float
    delete_volumes: bool
    keep: tuple[str, ...]
    keep_node_pools: bool
    skip_dns: bool


@dataclass(frozen=True)
class TeardownPlan:
    """What a teardown would do if it began now."""

    marker: Marker  # As it would be published.
    resumes: bool  # An earlier run has begun the teardown.
    pods: list[Judged]
    awaits: list[str]  # The pods that have asked to be waited for.
    balancer_owners: list[str]  # The owners of load balancers that would be deleted, and routes.
    blockers: list[str]  # Why the teardown would stop before the workloads.
    claims: list[KubeObject]
    node_pools: list[str]


@dataclass(frozen=True)
class TeardownResult:
    """How a run of a teardown ended."""

    blockers: list[str]  # Why it stopped before the workloads. Empty if it finished.
    deleted: list[str]
    leftovers: list[LeftoverResource]


@dataclass
class Teardown:
    """Plans or runs the teardown of one cluster."""

    context: TeardownContext
    options: TeardownOptions
    settings: Settings

    def plan(self) -> TeardownPlan:
        """Works out what the teardown would do, and changes nothing."""
        context = self.context
        earlier = context.read_marker()
        marker = self._next_marker(earlier)
        owners = balancers.find_owners(context)
        judged = Workloads(context, marker, self.settings).judge()
        blockers = balancers.protection_notes(owners)
        routes, due = balancers.deletable(context, owners)
        return TeardownPlan(
            marker=marker,
            resumes=earlier is not None,
            pods=judged,
            awaits=titles(_registered((entry.pod for entry in judged), marker)),
            balancer_owners=[] if blockers and sessions_among(judged) else titles(routes + due),
            blockers=blockers,
            claims=list_claims(context.kube),
            node_pools=[] if self.options.keep_node_pools else titles(context.node_pools()),
        )

    def execute(self, announce: Callable[[Step], None]) -> TeardownResult:
        """Runs the teardown, and calls `announce` as each step begins."""
        context = self.context

        def begin(step: Step) -> None:
            context.retry(config_maps.update, context.kube, replace(marker, step=step))
            announce(step)

        with abortable(context):
            announce(Step.DENY)
            context.enforce(cloud_policy(context.cluster))

            announce(Step.NOTIFY)
            marker = self._next_marker(context.retry(context.read_marker))
            workloads = Workloads(context, marker, self.settings)
            judged = context.retry(workloads.judge)
            all_pods = [entry.pod for entry in judged]
            if any(runs(pod, KARPENTER + EXTERNAL_DNS) for pod in all_pods):
                marker = replace(marker, needs_controllers=True)
            _notify(context, marker, all_pods)

            begin(Step.RELEASE)
            if _registered(all_pods, marker):
                judged = context.retry(workloads.judge)  # Minutes may have passed.
            blockers = []
            deadline = marker.deadline
            if sessions_among(judged):
                # No session is stopped, or loses its way in, for a teardown that cannot finish.
                blockers = balancers.protection_notes(context.retry(balancers.find_owners, context))
                if not blockers:
                    workloads.wait_for_sessions()
                    deadline = controllers.extended_deadline(marker)
            blockers = blockers or balancers.remove_balancers(context, deadline)

            if not blockers:
                begin(Step.WORKLOADS)
                workloads.stop(deadline)
                begin(Step.CONTROLLERS)
                self._finish_controllers(marker, context.retry(workloads.judge))
                begin(Step.REPORT)
            leftovers = context.retry(self.find_leftovers, self.options.keep_node_pools)
            context.retry(report.mark_protected, context, leftovers)
            deleted = context.retry(deleted_so_far, context)
            return TeardownResult(blockers, deleted, leftovers)

    def _next_marker(self, marker: Marker | None) -> Marker:
        """The marker to publish, given the marker that an earlier run has left, if any.

        A rerun keeps the earlier deadline, unless that has passed or --timeout is given.
        """
        options = self.options
        now = time()
        if marker is None:  # It has no time yet, and gets its deadline below.
            acknowledge_by = ceil(now + options.acknowledge_wait)
            marker = Marker(
                self.context.cluster,
                uuid4().hex,
                Step.NOTIFY,
                int(now),
                acknowledge_by,
                deadline=now,
            )
        if options.timeout or now >= marker.deadline:
            timeout = options.timeout or _DEFAULT_TIMEOUT
            marker = replace(
                marker,
                deadline=ceil(now + timeout),
                # Half of the time is kept for the later steps.
                acknowledge_by=min(marker.acknowledge_by, ceil(now + timeout / 2)),
            )
        keep = tuple(dict.fromkeys(marker.keep + options.keep))
        return replace(marker, delete_volumes=options.delete_volumes, keep=keep)

    def _finish_controllers(self, marker: Marker, running: list[Judged]) -> None:
        """Has volumes and DNS records removed, then the NodePools, which may run controllers."""
        if marker.delete_volumes:
            controllers.delete_volumes(self.context, marker, running)
        if not self.options.skip_dns:
            dns.wait_for_removal(self.context)
        if running:
            names = [entry.pod.title for entry in running]
            tell(f"These pods keep running until their nodes are deleted: {summary(names)}")
        if not self.options.keep_node_pools:
            controllers.delete_node_pools(self.context, marker)

    def find_leftovers(self, pools_stay: bool) -> list[LeftoverResource]:
        """Judges the cluster's AWS resources as they are now.

        With `pools_stay`, the instances of NodePools count as kept and not as leaked.
        """
        context = self.context
        circumstances = Circumstances(
            context.cluster,
            exists=True,
            volumes_leak=self.options.delete_volumes,
            pools_stay=pools_stay,
        )
        report.read_cluster(context, circumstances)
        if not self.options.skip_dns:
            circumstances.dns_controllers = report.read_external_dns(context)
        return report.find_leftovers(context, circumstances)


def _notify(context: TeardownContext, marker: Marker, all_pods: list[Pod]) -> None:
    """Publishes the marker, and waits for the pods that have asked for time to clean up."""
    kube = context.kube
    context.retry(config_maps.publish, kube, marker)
    context.marker_id = marker.id
    if marker.step.is_after(Step.NOTIFY):
        return
    text = f"Cluster {context.cluster} is being deleted. Deadline: {format_time(marker.deadline)}."
    entry = Entry(at=marker.started_at, text=text, reason="ClusterTeardown", warning=True)
    with suppress(ApiError):  # The marker is the signal. Events only repeat it for people.
        context.run_all(partial(events.tell_pod, kube, entry=entry), _registered(all_pods, marker))
    with suppress(ApiError):
        nodes = {pod.node for pod in all_pods if pod.node}
        context.run_all(partial(events.tell_node, kube, entry=entry), nodes)
    context.wait_or_warn(
        lambda: [
            f"pod {pod.title} to acknowledge the teardown"
            for pod in _registered(pods.pods_matching(kube, f"{ROLE_LABEL}=wait"), marker)
        ],
        marker.acknowledge_by,
    )


def _registered(candidates: Iterable[Pod], marker: Marker) -> list[Pod]:
    """The pods that ask by a label to be waited for, and have not yet acknowledged the teardown."""
    return [
        pod
        for pod in candidates
        if pod.labels.get(ROLE_LABEL) == "wait"
        and not (pod.finished or has_acknowledged(pod, marker))
    ]
