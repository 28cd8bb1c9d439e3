"""The pods that a roll has ended for good, which later nodes can no longer count on."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TypeVar

from lastcall.drain.model.observed import (
    Budget,
    IpGroup,
    LocalService,
    Observation,
    Pod,
    Service,
    Surroundings,
    Workload,
)

S = TypeVar("S", Service, LocalService)


class Losses:
    """Any other pod is started again on a new node, where it stands in for its peers as before.

    What has lost no pod stays the same object, as the forecast works each one out only once.
    """

    def __init__(self, budgets: Sequence[Budget]) -> None:
        self._uids: set[str] = set()
        self._addresses: set[str] = set()
        self._healthy: Counter[str] = Counter()  # By budget.
        self._budgets: dict[str, list[Budget]] = defaultdict(list)
        for budget in budgets:
            self._budgets[budget.namespace].append(budget)

    def add(self, pods: Iterable[Pod]) -> None:
        """Takes the pods of a node that has been replaced."""
        for pod in pods:
            if pod.is_live and (pod.owner_kind is None or pod.runs_to_completion):
                self._uids.add(pod.uid)
                self._addresses.update(pod.addresses)
                covering = (budget for budget in self._budgets[pod.namespace] if budget.covers(pod))
                self._healthy.update(budget.title for budget in covering if pod.is_serving)

    def lower(self, budget: Budget) -> Budget:
        lost = self._healthy[budget.title]
        return budget.with_gain(-lost) if lost else budget

    def apply(self, seen: Observation) -> Observation:
        return replace(
            seen,
            shinyproxy_apps=self._left(seen.shinyproxy_apps),
            services=tuple(map(self._service, seen.services)),
            surroundings={uid: self._around(around) for uid, around in seen.surroundings.items()},
        )

    def _around(self, around: Surroundings) -> Surroundings:
        return replace(
            around,
            workload=around.workload and self._workload(around.workload),
            services=tuple(map(self._service, around.services)),
            ip_groups=tuple(map(self._group, around.ip_groups)),
            budgets=tuple(map(self.lower, around.budgets)),
        )

    def _left(self, pods: Iterable[Pod]) -> tuple[Pod, ...]:
        return tuple(pod for pod in pods if pod.uid not in self._uids)

    def _workload(self, workload: Workload) -> Workload:
        pods = self._left(workload.pods)
        if not (lost := len(workload.pods) - len(pods)):
            return workload
        is_counted = workload.kind == "Service"  # No owner says how many it should have.
        return replace(workload, pods=pods, replicas=workload.replicas - lost * is_counted)

    def _service(self, service: S) -> S:
        ready = tuple(endpoint for endpoint in service.ready if endpoint.pod_uid not in self._uids)
        return service if len(ready) == len(service.ready) else replace(service, ready=ready)

    def _group(self, group: IpGroup) -> IpGroup:
        if group.targets is None or self._addresses.isdisjoint(group.targets):
            return group
        left = {key: state for key, state in group.targets.items() if key not in self._addresses}
        return replace(group, targets=left)
