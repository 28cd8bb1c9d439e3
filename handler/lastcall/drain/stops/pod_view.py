"""One pod as a pass sees it: who sends it requests, and which other pods could take them over.

Traffic goes on reaching a pod for a while after it has left a Service or a target group. That time
is called the lag.
"""

import math
from collections.abc import Iterable
from functools import cached_property
from operator import attrgetter
from typing import NamedTuple, Self

from lastcall.drain.context import Context
from lastcall.drain.model.observed import Budget, IpGroup, Pod, Service, Surroundings, TargetHealth
from lastcall.drain.model.pod_state import PodState
from lastcall.drain.pods import detachment
from lastcall.drain.pods.peers import Peers, Replicas, WayIn, group_lag
from lastcall.drain.pods.verdicts import Judged
from lastcall.type_aliases import Labels


class Lag(NamedTuple):
    """For how many seconds a Service goes on sending requests to a pod that has left it."""

    service: str = ""
    seconds: float = 0.0


def longest(lags: Iterable[Lag]) -> Lag:
    return max(lags, key=attrgetter("seconds"), default=Lag())


class PodView:
    """Answers questions about one pod in one pass. It changes nothing."""

    def __init__(
        self, context: Context, judged: Judged, surroundings: Surroundings | None = None
    ) -> None:
        self.context = context
        self.drain = context.drain
        self.settings = context.settings
        self.now = context.now
        self.judged = judged
        self.pod = judged.pod
        self.surroundings = surroundings or context.seen.surroundings_of(judged.pod)
        self.workload = self.surroundings.workload

    def of_replica(self, other: Pod) -> Self:
        """Returns the view of another pod of the same workload, which may run on another node."""
        return type(self)(self.context, Judged(other, self.judged.verdict), self.surroundings)

    @property
    def state(self) -> PodState:
        return self.drain.state_of(self.pod)

    @property
    def stop_at(self) -> float:
        """When the pod must be told to stop. Never, if the drain does not wait for it."""
        return self.context.order.stop_times.get(self.pod.uid, math.inf)

    @property
    def is_forced(self) -> bool:
        """Whether `lastcall force` has ordered the pod to be stopped."""
        return self.drain.orders.forces(self.pod.title)

    @property
    def is_unread(self) -> bool:
        """Whether a read of the pod's Services or workload has failed."""
        return bool(self.surroundings.unread) or self.context.seen.are_services_unread

    @property
    def reason_against_successor(self) -> str | None:
        """Why the pod must not or cannot run beside a replacement, or None if it can."""
        surroundings = self.surroundings
        workload = self.workload
        if reason := detachment.reason_in_pod(self.pod, self.settings):
            return reason
        if surroundings.unread and not workload:
            return None  # No reason is known yet.
        if not (workload and workload.reference):
            return (
                "lastcall lacks the RBAC permissions to replace pods"
                if surroundings.denied
                else detachment.NO_OWNER
            )
        if workload.no_successor:
            return workload.no_successor
        if surroundings.sole_claim:
            return f"only one node can mount its PersistentVolumeClaim {surroundings.sole_claim}"
        if workload.replicas > 1 and (budget := surroundings.miscounting_budget):
            return (
                "with a detached pod, PodDisruptionBudget "
                f"{budget.title} would count the Rollout twice"
            )
        return None

    @property
    def is_budget_overruled(self) -> bool:
        """Whether the pod's eviction is refused, and `lastcall force --budgets` overrules that."""
        return self.drain.orders.forcing_budgets and bool(self.state.refusal)

    @property
    def must_ask_first(self) -> bool:
        """Whether a pod that its PodDisruptionBudget refuses is to be evicted only in a dry run.

        A real eviction would pass as soon as a new pod is ready, before traffic reaches that pod.
        """
        refusal = self.state.refusal
        return bool(
            refusal and refusal.by.is_budget and (self.pod.detached or self.is_only_local_pod)
        )

    # Who sends it requests.

    @cached_property
    def services(self) -> list[Service]:
        """The Services through which the pod gets requests."""
        return self.surroundings.services_calling(self.pod)

    @cached_property
    def proxied(self) -> list[Service]:
        """The pod's Services that kube-proxy serves, so not the headless ones."""
        return [service for service in self.services if not service.headless]

    @cached_property
    def groups(self) -> list[IpGroup]:
        """The `ip` target groups that may still send the pod traffic, draining ones included."""
        return [
            group
            for group in self.surroundings.ip_groups
            if group.targets is None or group.states_of(self.pod)
        ]

    @cached_property
    def lag(self) -> Lag:
        """The Service that goes on sending to the pod for longest after the pod is told to stop."""
        return longest(
            [Lag(service.title, self.settings.endpoint_lag) for service in self.proxied]
            + [Lag(group.service, group_lag(group, self.settings)) for group in self.groups]
        )

    @property
    def is_only_local_pod(self) -> bool:
        """Whether the pod is the only ready pod that a `Local` Service has on the pod's node."""
        return any(
            [endpoint.pod_uid for endpoint in service.ready if endpoint.node == self.pod.node]
            == [self.pod.uid]
            for service in self.context.seen.services
        )

    def selector_of(self, group: IpGroup) -> Labels:
        """The selector of the Service whose pods are the target group's targets."""
        return next(
            service.selector
            for service in self.surroundings.services
            if service.title == group.service
        )

    def is_in(self, group: IpGroup) -> bool:
        """Whether the target group has yet to drop the pod. If it is unread, the labels decide."""
        if group.targets is None:
            return not self.pod.has_left(self.selector_of(group))
        return any(state is not TargetHealth.DRAINING for state in group.states_of(self.pod))

    # Which pods could take over.

    @cached_property
    def peers(self) -> Peers:
        """The counts of the other pods. Assign other counts to ask what would be left later."""
        return self.context.peers

    @cached_property
    def replicas(self) -> Replicas:
        return self.peers.replicas(self.pod, self.surroundings)

    @cached_property
    def ways_in(self) -> list[WayIn]:
        return self.peers.ways_in(self.pod, self.surroundings)

    @property
    def stranded(self) -> list[WayIn]:
        """The pod's Services and target groups that have no other pod on a node that stays."""
        stays = self.pod.node not in self.peers.leaving
        return [way for way in self.ways_in if way.staying == (stays and self.pod.uid in way.nodes)]

    @property
    def last_in(self) -> WayIn | None:
        """A Service or target group that has no endpoint but this pod, or None."""
        return next((way for way in self.stranded if way.nodes.keys() <= {self.pod.uid}), None)

    @property
    def has_successor(self) -> bool:
        """Whether the pod's replacement is available, so that its workload is complete again."""
        if not (self.pod.detached and self.workload):
            return False
        others = self.replicas.available + self.replicas.later.get(self.pod.uid, 0)
        return others >= min(self.pod.detached.ready, self.workload.replicas)

    @property
    def has_other_starting_target(self) -> bool:
        """Whether one of the pod's target groups has another target that is still `initial`."""
        return any(
            state is TargetHealth.INITIAL and address not in self.pod.addresses
            for group in self.surroundings.ip_groups
            for address, state in (group.targets or {}).items()
        )

    def spare_in(self, budget: Budget) -> float:
        """How many more pods serve than the budget needs. Infinite if its status can be trusted."""
        return self.peers.spare_beside_unlisted(budget, self.workload)

    def room_in(self, budget: Budget) -> float:
        """How many more evictions the budget really allows.

        The budget's own status may count a pod that lastcall has taken out of its Services.
        """
        return min(budget.allowed, self.spare_in(budget))
