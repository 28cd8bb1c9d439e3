"""The pods that a roll has ended for good, which later nodes can no longer count on."""

from collections.abc import Iterable
from dataclasses import replace

from lastcall.drain.model.observed import Budget, Endpoint, IpGroup, Observation, Pod, Surroundings


class Losses:
    """Any other pod is started again on a new node, where it stands in for its peers as before."""

    def __init__(self) -> None:
        self._pods: dict[str, Pod] = {}
        self._addresses: set[str] = set()

    def add(self, pods: Iterable[Pod]) -> None:
        """Takes the pods of a node that has been replaced."""
        for pod in pods:
            if pod.owner_kind is None or pod.runs_to_completion:
                self._pods[pod.uid] = pod
                self._addresses.update(pod.addresses)

    def lower(self, budget: Budget) -> Budget:
        lost = sum(pod.is_serving and budget.covers(pod) for pod in self._pods.values())
        return replace(budget, healthy=budget.healthy - lost, allowed=max(0, budget.allowed - lost))

    def apply(self, seen: Observation) -> Observation:
        if not self._pods:
            return seen
        return replace(
            seen,
            shinyproxy_apps=self._left(seen.shinyproxy_apps),
            services=tuple(
                replace(service, ready=self._ready(service.ready)) for service in seen.services
            ),
            surroundings={uid: self._around(around) for uid, around in seen.surroundings.items()},
        )

    def _around(self, around: Surroundings) -> Surroundings:
        workload = around.workload
        if workload is not None:
            pods = self._left(workload.pods)
            is_counted = workload.kind == "Service"  # No owner says how many it should have.
            replicas = sum(pod.is_live for pod in pods) if is_counted else workload.replicas
            workload = replace(workload, pods=pods, replicas=replicas)
        return replace(
            around,
            workload=workload,
            services=tuple(
                replace(service, ready=self._ready(service.ready)) for service in around.services
            ),
            ip_groups=tuple(map(self._group, around.ip_groups)),
            budgets=tuple(map(self.lower, around.budgets)),
        )

    def _left(self, pods: Iterable[Pod]) -> tuple[Pod, ...]:
        return tuple(pod for pod in pods if pod.uid not in self._pods)

    def _ready(self, endpoints: Iterable[Endpoint]) -> tuple[Endpoint, ...]:
        return tuple(endpoint for endpoint in endpoints if endpoint.pod_uid not in self._pods)

    def _group(self, group: IpGroup) -> IpGroup:
        if group.targets is None:
            return group
        left = {key: state for key, state in group.targets.items() if key not in self._addresses}
        return replace(group, targets=left)
