"""A cluster that does as a plan asks, for the forecast."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from lastcall.drain.model.observed import (
    Budget,
    Endpoint,
    IpGroup,
    Observation,
    Pod,
    Service,
    Surroundings,
    TargetHealth,
    Workload,
)
from lastcall.drain.model.plan import Change, PodStep

ELSEWHERE = "a node that stays"
T = TypeVar("T")


@dataclass(frozen=True)
class Pace:
    """How long things take. By default, a pod is ready at once, and uses its whole grace period."""

    pod_start: float = 0.0
    pod_stop: float = math.inf  # After its preStop hook.
    new_node_at: float = -math.inf  # In a refresh that terminates first.


USUAL_PACE = Pace()


class ImaginedCluster:
    """Keeps what has become of the node's pods, and works out the rest from what was seen."""

    def __init__(
        self,
        seen: Observation,
        budgets: Sequence[Budget] | None,
        pace: Pace = USUAL_PACE,
        now: float = 0.0,
    ) -> None:
        """Without `budgets`, none ever refuses."""
        self.seen = replace(seen, volumes=())
        self._first = self.seen
        self._budgets = budgets
        self._pace = pace
        self._now = now
        self._pods = {pod.uid: pod for pod in seen.pods}
        self._gone_at = {pod.uid: pod.kill_at for pod in seen.pods if pod.kill_at}
        self._ready_at: dict[str, float] = {}  # Of the successors that are starting.
        self._gone: set[str] = set()
        self._successors: dict[str, Pod] = {}  # By the UID of the pod that each follows.
        self._deregistered: set[str] = set()
        self._covering = {
            pod.uid: [budget for budget in budgets or () if budget.covers(pod)] for pod in seen.pods
        }
        self._gained: Counter[str] = Counter()  # Healthy pods, by budget.
        self._update()

    @property
    def turning_points(self) -> list[float]:
        """The times at which it changes by itself."""
        return [*self._gone_at.values(), *self._ready_at.values(), self._pace.new_node_at]

    def refusal(self, pod: Pod) -> str | None:
        """Why the pod's budgets would refuse its eviction now."""
        covering = [budget for budget in self._covering[pod.uid] if not pod.has_left(budget.keys)]
        if not covering or pod.phase == "Pending":
            return None
        if len(covering) > 1:
            names = ", ".join(budget.name for budget in covering)
            return f"Kubernetes cannot evict a pod that has several budgets ({names})"
        budget = self._as_it_stands(covering[0])
        is_spare = budget.evicts_unready or budget.healthy >= budget.needed > 0
        if budget.allowed or (is_spare and not _is_healthy(pod)):
            return None
        return f"budget {budget.title} allows 0 disruptions"

    def stop(self, pod: Pod, now: float) -> float:
        """Tells the pod to stop, and returns when it will be gone."""
        self._put(replace(pod, kill_at=now + pod.grace))
        self._gone_at[pod.uid] = now + min(pod.grace, pod.pre_stop + self._pace.pod_stop)
        # A ReplicaSet starts another at once. With no time given for that, the stop stands for it.
        if pod.owner_kind == "ReplicaSet" and self._pace.pod_start:
            self._add_successor(pod, of_template=False)
        return self._gone_at[pod.uid]

    def change(self, change: Change) -> None:
        pod = change.pod
        if change.step is PodStep.DETACH:
            self._put(replace(pod, detached=change.to))
            self._add_successor(pod, of_template=True)
        elif change.step is PodStep.REATTACH:
            self._put(replace(pod, detached=None))
            self._ready_at.pop(pod.uid, None)
            if successor := self._successors.pop(pod.uid, None):
                self._count(pod.uid, -_is_healthy(successor))
        elif change.step is not PodStep.ASK:
            is_unready = change.step is PodStep.UNLIST and (change.sets_unready or pod.set_unready)
            self._put(replace(pod, detached=change.to or pod.detached, set_unready=is_unready))
            if change.step is PodStep.RELIST:
                self._deregistered.difference_update(pod.addresses)
            elif change.leaves:
                self._deregistered.update(pod.addresses)

    def remove(self, pod: Pod) -> None:
        """Removes a pod that ends by itself."""
        self._gone.add(pod.uid)

    def give_ways_in(self) -> None:
        """Gives each Local Service a ready pod on a node that stays."""
        other = Endpoint(ELSEWHERE, ELSEWHERE)
        services = (
            replace(service, ready=tuple({*service.ready, other}))
            for service in self._first.services
        )
        self._first = replace(self._first, services=tuple(services))

    def settle(self, now: float) -> None:
        """Brings `seen` up to date. A pod that has stopped goes, and another comes."""
        self._now = now
        for uid in _take_due(self._gone_at, now):
            if uid not in self._gone and not self._pods[uid].is_daemon:
                self._add_successor(self._pods[uid], of_template=False)
            self._gone.add(uid)
        for uid in _take_due(self._ready_at, now):
            since = now if self._pace.pod_start else None
            self._successors[uid] = replace(self._successors[uid], ready=True, ready_since=since)
            self._count(uid, 1)
        self._update()

    def _update(self) -> None:
        shared: dict[int, object] = {}

        def once(thing: T, update: Callable[[T], T]) -> T:
            if id(thing) not in shared:
                shared[id(thing)] = update(thing)
            return shared[id(thing)]  # type: ignore[return-value]

        def update(around: Surroundings) -> Surroundings:
            return replace(
                around,
                services=tuple(once(service, self._service) for service in around.services),
                ip_groups=tuple(map(self._group, around.ip_groups)),
                workload=around.workload and once(around.workload, self._workload),
                budgets=()
                if self._budgets is None
                else tuple(map(self._as_it_stands, around.budgets)),
            )

        pods = self._present(self._first.pods)
        self.seen = replace(
            self.seen,
            pods=pods,
            services=tuple(
                replace(service, ready=self._endpoints(service.ready, service.selector))
                for service in self._first.services
            ),
            surroundings={pod.uid: update(self._first.around(pod)) for pod in pods},
            lacks_new_node=self._now < self._pace.new_node_at,
        )

    def _put(self, pod: Pod) -> None:
        self._count(pod.uid, _is_healthy(pod) - _is_healthy(self._pods[pod.uid]))
        self._pods[pod.uid] = pod

    def _count(self, uid: str, gain: int) -> None:
        for budget in self._covering[uid]:
            self._gained[budget.title] += gain

    def _add_successor(self, pod: Pod, *, of_template: bool) -> None:
        """Starts a pod elsewhere. From the template, it lacks a label such as a leader's."""
        if pod.uid in self._successors:
            return
        uid, workload = f"after {pod.uid}", self._first.around(pod).workload
        labels = workload.template_labels if workload and of_template else None
        self._successors[pod.uid] = Pod(
            pod.namespace,
            uid,
            uid,
            labels=pod.labels if labels is None else labels,
            owner_uid=pod.owner_uid,
            node=ELSEWHERE,
            addresses=(uid,),
            ready=False,
        )
        self._ready_at[pod.uid] = self._now + self._pace.pod_start

    def _as_it_stands(self, budget: Budget) -> Budget:
        gained = self._gained[budget.title]
        return budget.with_gain(gained) if gained else budget

    def _present(self, pods: Iterable[Pod]) -> tuple[Pod, ...]:
        return tuple(self._pods.get(pod.uid, pod) for pod in pods if pod.uid not in self._gone)

    def _workload(self, workload: Workload) -> Workload:
        new = [self._successors[pod.uid] for pod in workload.pods if pod.uid in self._successors]
        return replace(workload, pods=(*self._present(workload.pods), *new))

    def _service(self, service: Service) -> Service:
        return replace(service, ready=self._endpoints(service.ready, service.selector))

    def _endpoints(
        self, first: Sequence[Endpoint], selector: Mapping[str, str]
    ) -> tuple[Endpoint, ...]:
        def is_ready(uid: str) -> bool:
            pod = self._pods.get(uid)
            return pod is None or (uid not in self._gone and _is_healthy(pod))

        new = [
            self._successors[endpoint.pod_uid]
            for endpoint in first
            if endpoint.pod_uid in self._successors
        ]
        return (
            *(endpoint for endpoint in first if is_ready(endpoint.pod_uid)),
            *(
                Endpoint(pod.uid, pod.node, pod.uid)
                for pod in new
                if pod.ready and selector and selector.items() <= pod.labels.items()
            ),
        )

    def _group(self, group: IpGroup) -> IpGroup:
        if group.targets is None:
            return group
        targets = dict(group.targets)
        for pod in self._pods.values():
            for address in group.targets.keys() & pod.addresses:
                if pod.is_relabelled or not pod.is_live or address in self._deregistered:
                    targets[address] = TargetHealth.DRAINING
                if (successor := self._successors.get(pod.uid)) and successor.ready:
                    targets[successor.uid] = TargetHealth.HEALTHY
        return replace(group, targets=targets)


def _take_due(times: dict[str, float], now: float) -> list[str]:
    due = [uid for uid, moment in times.items() if moment <= now]
    for uid in due:
        del times[uid]
    return due


def _is_healthy(pod: Pod) -> bool:
    return pod.is_serving and not pod.set_unready
