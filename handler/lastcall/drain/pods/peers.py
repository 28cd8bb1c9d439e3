"""Counts the replicas that a pod's workload has left, and the endpoints that its Services have.

Each count is made once, however many pods need it, so that planning is linear in the pods.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass

from lastcall.drain.balancers import memberships
from lastcall.drain.model.observed import (
    Budget,
    Endpoint,
    IpGroup,
    Pod,
    Service,
    Surroundings,
    TargetHealth,
    Workload,
)
from lastcall.drain.pods.verdicts import connection_draining
from lastcall.settings import Settings

HEALTH_CHECKS_TAKE = 20.0  # To notice that a node has no pod of a Local Service left.


@dataclass(frozen=True)
class Replicas:
    """Counts of a workload's pods.

    A pod that is stopping, or is out of its Services, counts only where a field says so.
    """

    serving: int
    attached: int  # Of those, the ones that are not detached.
    staying: int  # Of those, the ones on nodes that stay.
    gated: int  # Not detached, and unready only by a readiness gate.
    available: int  # Not detached, past minReadySeconds, and listed by the Services.
    detached: int  # Going ones too, unless they only run on for their connections.
    later: Mapping[str, int]  # For each detached pod: how many that serve were detached after it.
    standing: set[str]  # Available and a healthy target, or detached and serving.
    surplus: int  # Beyond its replicas, as in a rollout.
    hopeless: int  # Not worth waiting for.
    is_stopping: bool  # A pod is unlisted, or within its grace period.
    available_at: float | None  # When the next one's minReadySeconds end.
    without_node: list[Pod]
    uids: set[str]


@dataclass(frozen=True)
class WayIn:
    """The ready endpoints of one Service, or the healthy targets of one `ip` target group."""

    name: str
    service: str
    is_group: bool
    nodes: Mapping[str, str]  # By the pod's UID.
    on_node: Counter[str]
    staying: int

    def others_on_node(self, pod: Pod) -> int:
        """How many endpoints other than this pod are on the pod's node."""
        return self.on_node[pod.node] - (pod.uid in self.nodes)


@dataclass
class Peers:
    """Counts replicas and endpoints as they will be once the pods in `going` have stopped."""

    leaving: Set[str]  # The names of the leaving nodes.
    going: Set[str]  # The UIDs of pods that will not serve for long, whatever their state.
    now: float

    def __post_init__(self) -> None:
        self._replicas: dict[object, Replicas] = {}
        self._ways_in: dict[object, WayIn] = {}
        self._counted: dict[object, float] = {}

    def replicas(self, pod: Pod, surroundings: Surroundings) -> Replicas:
        """Counts the pods of the pod's workload."""
        workload = surroundings.workload
        services = surroundings.services_calling(pod)
        assert workload is not None
        key = workload.title, pod.owner_uid, *(service.title for service in services)
        if key not in self._replicas:
            self._replicas[key] = self._count(workload, services, surroundings.ip_groups)
        return self._replicas[key]

    def ways_in(self, pod: Pod, surroundings: Surroundings) -> list[WayIn]:
        """The Services through which the pod gets requests, and the target groups that need it."""
        services = {service.title: service for service in surroundings.services_calling(pod)}
        groups = [
            group
            for group in surroundings.ip_groups
            if group.targets is not None and (self._is_going(pod) or group.is_healthy(pod))
        ]
        return [
            *(self._way_in(service, None, surroundings) for service in services.values()),
            *(self._way_in(services[group.service], group, surroundings) for group in groups),
        ]

    def spare_beside_unlisted(self, budget: Budget, workload: Workload | None) -> float:
        """How many more pods really serve than the PodDisruptionBudget needs.

        Pods that lastcall took out of their Services do not count. Infinite if there are no such
        pods, because the budget's own status is then right.
        """
        if not workload:
            return math.inf
        key = budget.title, workload.title
        if key not in self._counted:
            covered = [pod for pod in workload.pods if pod.is_live and budget.covers(pod)]
            is_stale = any(self._is_going(pod) and pod.ready for pod in covered)
            self._counted[key] = sum(map(self._serves, covered)) if is_stale else math.inf
        return self._counted[key] - budget.needed

    def _is_going(self, pod: Pod) -> bool:
        return pod.uid in self.going or pod.set_unready or pod.is_relabelled

    def _serves(self, pod: Pod) -> bool:
        return pod.is_serving and not (pod.is_gated or self._is_going(pod))

    def _count(
        self, workload: Workload, services: list[Service], groups: Iterable[IpGroup]
    ) -> Replicas:
        live = [pod for pod in workload.pods if pod.is_live]
        serving = list(filter(self._serves, live))
        listed = {
            pod.uid: (pod.ready_since or 0.0) + workload.min_ready if workload.min_ready else 0.0
            for pod in serving
            if not pod.detached
            and all(service.lists(pod) for service in services if service.selects(pod.labels))
        }
        available = [pod for pod in serving if listed.get(pod.uid, math.inf) <= self.now]
        in_use = [
            (group, service)
            for group in groups
            for service in services
            if service.title == group.service and group.is_in_use
        ]
        targets = {
            pod.uid
            for pod in available
            if all(
                group.is_healthy(pod) for group, service in in_use if service.selects(pod.labels)
            )
        }
        newest_first = sorted(
            ((pod.detached.at, pod.uid, self._serves(pod)) for pod in live if pod.detached),
            reverse=True,
        )
        later = {}
        count = 0
        for _, uid, serves in newest_first:
            later[uid] = count
            count = count + serves
        return Replicas(
            serving=len(serving),
            attached=len(serving) - count,
            staying=sum(not pod.detached and pod.node not in self.leaving for pod in serving),
            gated=sum(pod.is_serving and pod.is_gated and not pod.detached for pod in live),
            available=len(available),
            detached=sum(
                not (pod.is_relabelled and connection_draining(pod)) for pod in live if pod.detached
            ),
            later=later,
            standing=targets | {pod.uid for pod in serving if pod.detached},
            surplus=max(0, len(live) - len(later) - workload.replicas),
            hopeless=sum(not pod.ready and (pod.is_crashing or pod.cannot_start) for pod in live),
            is_stopping=any(
                pod.set_unready or pod.is_relabelled or self.now < (pod.kill_at or 0.0)
                for pod in workload.pods
            ),
            available_at=min(
                (moment for moment in listed.values() if moment > self.now), default=None
            ),
            without_node=[pod for pod in live if not pod.node],
            uids={pod.uid for pod in live},
        )

    def _way_in(self, service: Service, group: IpGroup | None, surroundings: Surroundings) -> WayIn:
        workload = surroundings.workload
        name = f"target group {group.name}" if group else f"Service {service.title}"
        key = name, service.title, workload.title if workload else ""
        if key not in self._ways_in:
            pods = workload.pods if workload else ()
            # Endpoints and targets follow their pods with a delay.
            gone = {pod.uid for pod in pods if not self._serves(pod)}
            endpoints = _healthy(group, service, pods) if group else service.ready
            nodes = {
                endpoint.pod_uid or endpoint.address: endpoint.node
                for endpoint in endpoints
                if endpoint.pod_uid not in gone and endpoint.pod_uid not in self.going
                if not endpoint.lacks_port
            }
            staying = sum(node not in self.leaving for node in nodes.values())
            self._ways_in[key] = WayIn(
                name, service.title, group is not None, nodes, Counter(nodes.values()), staying
            )
        return self._ways_in[key]


def _healthy(group: IpGroup, service: Service, pods: Iterable[Pod]) -> list[Endpoint]:
    """The target group's healthy targets. An address of no known pod may be another cluster's."""
    known = {endpoint.address: endpoint for endpoint in service.ready} | {
        address: Endpoint(pod.uid, pod.node, address) for pod in pods for address in pod.addresses
    }
    return [
        known.get(address) or Endpoint("", "", address)
        for address, state in (group.targets or {}).items()
        if state is TargetHealth.HEALTHY
    ]


def group_lag(group: IpGroup, settings: Settings) -> float:
    """For how many seconds an `ip` target group can still send requests to a pod that has left."""
    return max(settings.endpoint_lag, memberships.lag_of(group.kind, settings))
