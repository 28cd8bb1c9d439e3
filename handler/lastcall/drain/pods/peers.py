"""Counts what a pod's workload and its Services have left.

Each count is made once, however many of its pods ask, so that planning is linear in the pods.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass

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
from lastcall.drain.pods import callers
from lastcall.drain.pods.verdicts import connection_draining


@dataclass(frozen=True)
class Replicas:
    """A workload's pods. Those that are going count only where it says so."""

    serving: int
    attached: int  # Of those, the ones that are not detached.
    staying: int  # Of those, the ones on nodes that stay.
    gated: int  # Not detached, and unready only by a readiness gate.
    available: int  # Not detached, past minReadySeconds, and listed by the Services.
    detached: int  # Going ones too, unless they only run on for their connections.
    later: Mapping[str, int]  # For each detached pod: how many that serve were detached after it.
    standing: frozenset[str]  # Available and a healthy target, or detached and serving.
    surplus: int  # Beyond its replicas, as in a rollout.
    hopeless: int  # Not worth waiting for.
    is_stopping: bool  # One is unlisted, or within its grace period.
    available_at: float | None  # When the next one's minReadySeconds end.
    without_node: tuple[Pod, ...]
    uids: frozenset[str]


@dataclass(frozen=True)
class WayIn:
    """The ready endpoints of a Service, or the healthy targets of a group."""

    name: str
    service: str
    is_group: bool
    nodes: Mapping[str, str]  # By the pod's UID.
    on_node: Counter[str]
    staying: int

    def left_without(self, pod: Pod, leaving: Set[str]) -> tuple[int, int, int]:
        """How many others are on nodes that stay, on the pod's own node, and anywhere."""
        own = pod.uid in self.nodes
        staying = self.staying - (own and pod.node not in leaving)
        return staying, self.on_node[pod.node] - own, len(self.nodes) - own


class Peers:
    def __init__(self, leaving: Set[str], going: Set[str], now: float) -> None:
        """`going` has the UIDs of pods that will not serve for long, whatever their state."""
        self._leaving = leaving
        self._going = going
        self._now = now
        self._replicas: dict[tuple[str, ...], Replicas] = {}
        self._ways_in: dict[tuple[str, ...], WayIn] = {}
        self._counted: dict[tuple[str, str], int | None] = {}

    def without(self, uids: Set[str]) -> "Peers":
        return Peers(self._leaving, {*self._going, *uids}, self._now) if uids else self

    def replicas(self, pod: Pod, around: Surroundings) -> Replicas:
        workload, services = around.workload, around.services_calling(pod)
        assert workload is not None
        key = workload.title, pod.owner_uid or "", *(service.title for service in services)
        if key not in self._replicas:
            self._replicas[key] = self._count(workload, services, around.ip_groups)
        return self._replicas[key]

    def has_successor(self, pod: Pod, around: Surroundings) -> bool:
        """Whether as many replicas are available without a detached pod as were ready with it."""
        assert around.workload is not None
        assert pod.detached is not None
        replicas = self.replicas(pod, around)
        wanted = min(pod.detached.ready, around.workload.replicas)
        return replicas.available + replicas.later.get(pod.uid, 0) >= wanted

    def ways_in(self, pod: Pod, around: Surroundings) -> list[WayIn]:
        """Each Service through which the pod is called, and each group that relies on it."""
        services = {service.title: service for service in around.services_calling(pod)}
        groups = [
            group
            for group in around.ip_groups
            if group.targets is not None
            and (self._is_going(pod) or TargetHealth.HEALTHY in callers.states_of(pod, group))
        ]
        return [
            *(self._way_in(service, None, around) for service in services.values()),
            *(self._way_in(services[group.service], group, around) for group in groups),
        ]

    def stranded(self, pod: Pod, around: Surroundings) -> list[WayIn]:
        """Those that have no other pod on a node that stays."""
        ways = self.ways_in(pod, around)
        return [way for way in ways if not way.left_without(pod, self._leaving)[0]]

    def last_in(self, pod: Pod, around: Surroundings, *, in_turn: bool = True) -> WayIn | None:
        """One that is down without the pod. Other leaving nodes count only if they take turns."""
        for way in self.stranded(pod, around):
            _, here, anywhere = way.left_without(pod, self._leaving)
            if not (anywhere if in_turn else here):
                return way
        return None

    def room_in(self, budget: Budget, workload: Workload | None) -> int:
        """How many more pods the budget lets go. Its status may count one that is unlisted."""
        spare = self.spare_beside_unlisted(budget, workload)
        return budget.allowed if spare is None else min(budget.allowed, spare)

    def spare_beside_unlisted(self, budget: Budget, workload: Workload | None) -> int | None:
        """How many more pods serve than the budget needs. None if none of its pods is unlisted."""
        if workload is None:
            return None
        key = budget.title, workload.title
        if key not in self._counted:
            covered = [pod for pod in workload.pods if pod.is_live and budget.covers(pod)]
            is_stale = any(self._is_going(pod) and pod.ready for pod in covered)
            self._counted[key] = sum(map(self._serves, covered)) if is_stale else None
        serving = self._counted[key]
        return None if serving is None else serving - budget.needed

    def _is_going(self, pod: Pod) -> bool:
        return pod.uid in self._going or pod.set_unready or pod.is_relabelled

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
        available = [pod for pod in serving if listed.get(pod.uid, math.inf) <= self._now]
        in_use = callers.in_use(groups)
        targets = [
            pod
            for pod in available
            if all(_is_healthy_in(pod, group, services) for group in in_use)
        ]
        newest_first = sorted(
            ((pod.detached.at, pod.uid, self._serves(pod)) for pod in live if pod.detached),
            reverse=True,
        )
        later, count = {}, 0
        for _, uid, serves in newest_first:
            later[uid], count = count, count + serves
        return Replicas(
            serving=len(serving),
            attached=len(serving) - count,
            staying=sum(not pod.detached and pod.node not in self._leaving for pod in serving),
            gated=sum(pod.is_serving and pod.is_gated and not pod.detached for pod in live),
            available=len(available),
            detached=sum(
                not (pod.is_relabelled and connection_draining(pod)) for pod in live if pod.detached
            ),
            later=later,
            standing=frozenset(pod.uid for pod in serving if pod.detached).union(
                pod.uid for pod in targets
            ),
            surplus=max(0, len(live) - len(later) - workload.replicas),
            hopeless=sum(not pod.ready and (pod.is_crashing or pod.cannot_start) for pod in live),
            is_stopping=any(
                pod.set_unready or pod.is_relabelled or self._now < (pod.kill_at or 0.0)
                for pod in workload.pods
            ),
            available_at=min(
                (moment for moment in listed.values() if moment > self._now), default=None
            ),
            without_node=tuple(pod for pod in live if not pod.node),
            uids=frozenset(pod.uid for pod in live),
        )

    def _way_in(self, service: Service, group: IpGroup | None, around: Surroundings) -> WayIn:
        workload = around.workload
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
                if endpoint.pod_uid not in gone and endpoint.pod_uid not in self._going
                if not endpoint.lacks_port
            }
            staying = sum(node not in self._leaving for node in nodes.values())
            self._ways_in[key] = WayIn(
                name, service.title, group is not None, nodes, Counter(nodes.values()), staying
            )
        return self._ways_in[key]


def _is_healthy_in(pod: Pod, group: IpGroup, services: Iterable[Service]) -> bool:
    """Whether the pod is a healthy target, or is not meant to be a target of that group."""
    is_meant = any(one.title == group.service and one.selects(pod.labels) for one in services)
    return not is_meant or TargetHealth.HEALTHY in callers.states_of(pod, group)


def _healthy(group: IpGroup, service: Service, pods: Iterable[Pod]) -> list[Endpoint]:
    """The group's healthy targets. One that is none of these pods may be another cluster's."""
    known = {endpoint.address: endpoint for endpoint in service.ready} | {
        address: Endpoint(pod.uid, pod.node, address) for pod in pods for address in pod.addresses
    }
    return [
        known.get(address) or Endpoint("", "", address)
        for address, state in (group.targets or {}).items()
        if state is TargetHealth.HEALTHY
    ]
