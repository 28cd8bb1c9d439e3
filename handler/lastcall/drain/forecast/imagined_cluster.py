"""A model of a cluster that does as a plan asks, on which a drain can be played in no time.

It starts from what a pass has seen. Stopped pods go after their grace period, successors start
elsewhere, and endpoints, targets and PodDisruptionBudgets follow the pods.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from lastcall.drain.model.observed import (
    Budget,
    Endpoint,
    IpGroup,
    Observation,
    Pod,
    Pods,
    Service,
    Surroundings,
    TargetHealth,
    Workload,
)
from lastcall.drain.model.plan import Change, PodStep
from lastcall.type_aliases import T

ELSEWHERE = "a node that stays"


@dataclass(frozen=True)
class Pace:
    """How long pods take to start and to stop in a forecast.

    By default a pod starts at once, and takes its whole grace period to stop.
    """

    pod_start: float = 0.0
    pod_stop: float = math.inf  # After its preStop hook.
    new_node_at: float = -math.inf  # In a refresh that terminates first.


USUAL_PACE = Pace()


class ImaginedCluster:
    """A simulated cluster for a forecast.

    It keeps what has become of the node's pods, and works out the rest from the first observation.
    """

    def __init__(
        self,
        seen: Observation,
        budgets: Sequence[Budget] | None,
        pace: Pace = USUAL_PACE,
        now: float = 0.0,
    ) -> None:
        """Starts from an observation. If `budgets` is None, no eviction is ever refused."""
        self.seen = replace(seen, volumes=())
        self._first = seen
        self._local = list(seen.services)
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
        """The times at which the imagined cluster changes by itself, as when a pod has stopped."""
        return [*self._gone_at.values(), *self._ready_at.values(), self._pace.new_node_at]

    def refusal(self, pod: Pod) -> str | None:
        """Why a PodDisruptionBudget would refuse the pod's eviction now, or None if none would."""
        covering = [budget for budget in self._covering[pod.uid] if not pod.has_left(budget.keys)]
        if not covering or pod.phase == "Pending":
            return None
        if len(covering) > 1:
            names = ", ".join(budget.name for budget in covering)
            return f"Kubernetes cannot evict a pod that has several budgets ({names})"
        budget = self._as_it_stands(covering[0])
        if budget.allows_eviction(is_healthy=_is_healthy(pod)):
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
        """Applies one step of a pod's handover."""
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
        """Gives each Service with externalTrafficPolicy: Local a ready pod on a node that stays."""
        self._local = [
            replace(service, ready=(*service.ready, Endpoint(ELSEWHERE, ELSEWHERE)))
            for service in self._local
        ]

    def settle(self, now: float) -> None:
        """Moves time on to `now`: removes stopped pods from `seen`, and starts their successors."""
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

        def update(surroundings: Surroundings) -> Surroundings:
            return replace(
                surroundings,
                services=tuple(once(service, self._service) for service in surroundings.services),
                ip_groups=tuple(map(self._group, surroundings.ip_groups)),
                workload=surroundings.workload and once(surroundings.workload, self._workload),
                budgets=()
                if self._budgets is None
                else tuple(map(self._as_it_stands, surroundings.budgets)),
            )

        pods = self._present(self._first.pods)
        self.seen = replace(
            self.seen,
            pods=pods,
            services=tuple(map(self._service, self._local)),
            surroundings={pod.uid: update(self._first.surroundings_of(pod)) for pod in pods},
            lacks_new_node=self._now < self._pace.new_node_at,
        )

    def _put(self, pod: Pod) -> None:
        self._count(pod.uid, _is_healthy(pod) - _is_healthy(self._pods[pod.uid]))
        self._pods[pod.uid] = pod

    def _count(self, uid: str, gain: int) -> None:
        for budget in self._covering[uid]:
            self._gained[budget.title] += gain

    def _add_successor(self, pod: Pod, *, of_template: bool) -> None:
        """Starts a pod's replacement on another node.

        The new pod is made from the template, so it lacks labels such as a leader's.
        """
        if pod.uid in self._successors:
            return
        uid = f"after {pod.uid}"
        workload = self._first.surroundings_of(pod).workload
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

    def _present(self, pods: Iterable[Pod]) -> Pods:
        return tuple(self._pods.get(pod.uid, pod) for pod in pods if pod.uid not in self._gone)

    def _workload(self, workload: Workload) -> Workload:
        new = [self._successors[pod.uid] for pod in workload.pods if pod.uid in self._successors]
        return replace(workload, pods=(*self._present(workload.pods), *new))

    def _service(self, service: Service) -> Service:
        """Returns the Service with the endpoints that it has now."""
        kept: list[Endpoint] = []
        new: list[Endpoint] = []
        for endpoint in service.ready:
            pod = self._pods.get(endpoint.pod_uid)
            if not pod or (pod.uid not in self._gone and _is_healthy(pod)):
                kept.append(endpoint)
            successor = self._successors.get(endpoint.pod_uid)
            if (
                successor
                and successor.ready
                and service.selector
                and service.selector.items() <= successor.labels.items()
            ):
                new.append(Endpoint(successor.uid, ELSEWHERE, successor.uid))
        return replace(service, ready=(*kept, *new))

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
