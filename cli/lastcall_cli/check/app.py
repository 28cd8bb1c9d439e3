"""One workload as a check sees it, and the removal of one of the nodes that its pods are on.

A drain reads its `Observation` of a node from the cluster. A `NodeRemoval` builds the same
observation from an `App`, so that the drain's own rules can judge the removal.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain

from lastcall.drain.balancers import memberships
from lastcall.drain.departure import opening
from lastcall.drain.groups.fleet import Mode, Policy
from lastcall.drain.model.observed import (
    Balancer,
    Budget,
    Endpoint,
    IpGroup,
    Node,
    Observation,
    Pod,
    Pods,
    Reading,
    Service,
    Services,
    Surroundings,
    TargetHealth,
    TargetState,
    Workload,
)
from lastcall.drain.model.record import Drain
from lastcall.drain.pods import peers
from lastcall.drain.pods.judging import judge_pod, needs_of
from lastcall.drain.pods.verdicts import Judged
from lastcall.kube.workloads import pinned_node
from lastcall.settings import Settings
from lastcall.type_aliases import Json
from lastcall_cli.check.inventory import Inventory, Scaler
from lastcall_cli.check.kinds import Key, PodFacts, Port

_INSTANCE = "the leaving instance"


@dataclass(eq=False)
class App:
    """One workload, with all that decides what the removal of one of its nodes would cost.

    `gather` fills it in. After that, a change is tried only on a copy.
    """

    key: Key
    inventory: Inventory
    settings: Settings
    pods: Pods
    owners: Mapping[str | None, Workload]  # By UID, without their pods.
    spec: PodFacts  # Of a running pod, so it includes injected containers.
    template: Json  # Empty if no known controller makes the pods.
    autoscaler: Scaler | None
    sole_claim: str  # A PersistentVolumeClaim of its pods that only one node can mount.
    budgets: tuple[Budget, ...] = ()

    # Each Service has this workload's endpoints, and enough of the others to stand for them all.
    services: Services = ()
    ip_groups: tuple[IpGroup, ...] = ()  # `targets` is empty, or None if lastcall cannot see them.
    target_ports: frozenset[Port] = frozenset()  # The ports to which kube-proxy sends requests.
    # Other workloads' pods that share one of its Services, if they are all on one node.
    neighbours: dict[str, "App"] = field(default_factory=dict)  # By pod UID.

    policy_words: frozenset[str] | None = None  # Read only where a label would have to change.
    lacks_policies: bool = False  # The network policies were needed, and could not be read.
    shared_apps: Pods = ()  # For a ShinyProxy server: the containers that users share.

    @property
    def replicas(self) -> int:
        """How many pods the workload's owner wants. 0 if the owner does not say."""
        return max((owner.replicas for owner in self.owners.values()), default=0)

    @property
    def ready_pods(self) -> list[Pod]:
        return [pod for pod in self.pods if pod.ready]

    @property
    def pinned_to(self) -> str:
        """The one node that the pod template allows. Empty if the pods have a choice."""
        return pinned_node(self.template.get("spec", {}))

    @property
    def lags(self) -> set[float]:
        """The seconds for which kube-proxy and each ip target group still send to a stopped pod."""
        of_groups = (peers.group_lag(group, self.settings) for group in self.ip_groups)
        return {self.settings.endpoint_lag, *of_groups}

    @cached_property
    def workloads(self) -> dict[str | None, Workload]:
        """The owners of the pods by UID, each with all pods of the workload."""
        return {uid: replace(owner, pods=self.pods) for uid, owner in self.owners.items()}

    def services_of(self, pod: Pod) -> Services:
        """The Services that select the pod, or that list it without having a selector."""
        return tuple(
            service
            for service in self.services
            if (service.selects(pod.labels) if service.selector else service.lists(pod))
        )

    def resized(self, replicas: int) -> "App":
        """A copy of the workload that has this many pods, all ready.

        New pods go to the node that has the most already, which is the worst case.
        """
        kept = self.ready_pods[:replicas]
        gone = self.ready_pods[replicas:]
        gone_uids = {pod.uid for pod in gone}
        model = kept[0]
        owner = self.owners[model.owner_uid]
        labels = owner.template_labels or model.labels
        node = Counter(pod.node for pod in kept).most_common(1)[0][0]
        new = [
            replace(model, name=name, uid=name, addresses=(name,), node=node, labels=labels)
            for name in map("new pod {}".format, range(replicas - len(kept)))
        ]

        def relist(service: Service) -> Service:
            left = (endpoint for endpoint in service.ready if endpoint.pod_uid not in gone_uids)
            added = (Endpoint(pod.uid, node, pod.uid) for pod in new if service.selects(labels))
            return replace(service, ready=(*left, *added))

        def recount(budget: Budget) -> Budget:
            gained = sum(map(budget.covers, new)) - sum(map(budget.covers, gone))
            expected = budget.expected_pods and budget.expected_pods + replicas - self.replicas
            return budget.counted(expected, budget.healthy + gained)

        at_once = owner.max_unavailable if replicas >= owner.replicas else 1
        return replace(
            self,
            pods=tuple(replace(pod, owner_uid=model.owner_uid) for pod in kept + new),
            owners={model.owner_uid: replace(owner, replicas=replicas, max_unavailable=at_once)},
            services=tuple(map(relist, self.services)),
            budgets=tuple(map(recount, self.budgets)),
        )


class NodeRemoval:
    """The removal of one node, as far as it concerns one workload."""

    def __init__(self, app: App, node: str, pods: list[Pod], now: float) -> None:
        """Judges `pods`, which are the workload's pods on the node, and their neighbours there."""
        self.app = app
        self.settings = app.settings
        self.node = node
        self.now = now
        self.own = list(map(self._judge, pods))
        # The pods of one variant have the same fate, such as all replicas but the leader.
        self.variants = defaultdict[Hashable, list[Judged]](list)
        for judged in self.own:
            self.variants[self._variant_of(judged)].append(judged)
        others = (app.inventory.pods[uid] for uid in app.neighbours)
        self.neighbours = [self._judge(pod) for pod in others if pod.node == node]
        self.pods = self.own + self.neighbours
        # The workload's own copy of a shared PodDisruptionBudget wins: a fix may have changed it.
        budgets = chain(*(other.budgets for other in app.neighbours.values()), app.budgets)
        self.budgets = list({budget.name: budget for budget in budgets}.values())
        self._service_replicas: dict[str, Workload] = {}

    def sample(self, most: int) -> list[Judged]:
        """Some of the workload's pods on the node: up to `most` from each set of alike pods."""
        return [judged for alike in self.variants.values() for judged in alike[:most]]

    @cached_property
    def seen(self) -> Observation:
        """What a drain would read about the node. Ready endpoints count as healthy targets."""
        app = self.app
        pods = tuple(judged.pod for judged in self.pods)
        ready = {service.title: service.ready for service in app.services}
        groups = []
        for group in app.ip_groups:
            healthy = {endpoint.address: TargetHealth.HEALTHY for endpoint in ready[group.service]}
            groups.append(group if group.targets is None else replace(group, targets=healthy))
        return Observation(
            Node(self.node, _INSTANCE),
            pods,
            surroundings={
                judged.pod.uid: self._surroundings(judged, groups) for judged in self.pods
            },
            services=tuple(
                service
                for service in app.services
                if service.is_local and any(map(service.includes, pods))
            ),
            shinyproxy_apps=app.shared_apps,
            volumes=(),
            leaving=frozenset([self.node]),
            is_last_node=False,
        )

    def new_drain(self) -> Drain:
        """The journal record of a drain of the node that begins now.

        A Local Service without ip targets is assumed to have an NLB with the nodes as its targets.
        """
        settings = self.settings
        policy = Policy(Mode.ENFORCE, settings.max_hold)
        drain = opening.open_drain(_INSTANCE, None, policy, self.now)
        opening.record_node(drain, self.seen.node, self.now)
        for service in self.seen.services:
            name = service.title
            if any(group.service == name for group in self.app.ip_groups):
                continue
            is_here = {endpoint.node == self.node for endpoint in service.ready}
            targets = tuple(
                TargetState(
                    instance,
                    {"Id": instance, "Port": min(service.node_ports, default=30000)},
                    TargetHealth.HEALTHY if is_leaving in is_here else TargetHealth.UNHEALTHY,
                )
                for instance, is_leaving in {_INSTANCE: True, "another instance": False}.items()
            )
            # Only AWS knows the real delay. A longer one would hold the node, and harm no pod.
            reading = Reading(
                Balancer(name, name, "nlb"), targets, self.now, settings.nlb_min_drain
            )
            memberships.take_reading(drain, reading, (_INSTANCE,), settings)
        return drain

    def _judge(self, pod: Pod) -> Judged:
        """The pod's verdict, once a timed protection such as `do-not-disrupt: 1h` has run out."""
        judged = judge_pod(pod, self.settings, self.now)
        if judged.verdict.until is None:
            return judged
        started_at = (pod.started_at or self.now) - (judged.verdict.until - self.now) - 1
        return judge_pod(replace(pod, started_at=started_at), self.settings, self.now)

    def _variant_of(self, judged: Judged) -> Hashable:
        """A value that is equal for those pods of the workload that a drain treats alike."""
        pod = judged.pod
        # Each pod of a StatefulSet may have a Service of its own, so Services count without names.
        services = frozenset(
            (
                service.headless,
                service.lists_unready,
                frozenset(service.selector),
                len(service.ready),
            )
            for service in self.app.services_of(pod)
        )
        return (
            judged.verdict.action,
            judged.verdict.is_work,
            pod.owner_uid,
            pod.phase,
            pod.ready,
            pod.pre_stop,
            services,
            tuple(budget.covers(pod) for budget in self.app.budgets),
        )

    def _surroundings(self, judged: Judged, ip_groups: list[IpGroup]) -> Surroundings:
        """What a drain would read about the pod: its Services, and its replicas if it is moved."""
        pod = judged.pod
        services = self.app.services_of(pod)
        titles = {service.title for service in services}
        groups = tuple(group for group in ip_groups if group.service in titles)
        surroundings = Surroundings(services, groups, policy_words=self.app.policy_words)
        if not needs_of(judged, self.settings).replicas:
            return surroundings
        app = self.app.neighbours.get(pod.uid, self.app)
        workload = app.workloads.get(pod.owner_uid)
        if workload is None and (service := surroundings.widest_service(pod)):
            workload = self._replicas_behind(service)
        budgets = tuple(budget for budget in self.budgets if workload and budget.covers(pod))
        return replace(surroundings, workload=workload, budgets=budgets, sole_claim=app.sole_claim)

    def _replicas_behind(self, service: Service) -> Workload:
        """A Service's pods as one workload, for a pod whose owner names no replicas."""
        if service.title not in self._service_replicas:
            members = {
                endpoint.pod_uid: Pod(service.namespace, "", endpoint.pod_uid, node=endpoint.node)
                for endpoint in service.ready
            }
            known = chain(self.app.pods, (judged.pod for judged in self.neighbours))
            members |= {pod.uid: pod for pod in known if service.selects(pod.labels)}
            pods = tuple(members.values())
            self._service_replicas[service.title] = Workload(
                "Service", service.namespace, service.name, pods=pods, replicas=len(pods)
            )
        return self._service_replicas[service.title]


def worst_removals(app: App, now: float) -> list[NodeRemoval]:
    """The removals of a few of a workload's nodes, which show every harm that any node could do.

    Of the nodes whose pods a drain would treat alike, only the node with the most pods is kept.
    """
    on_node = defaultdict[str, list[Pod]](list)
    for pod in app.pods:
        if pod.node:
            on_node[pod.node].append(pod)
    worst: dict[Hashable, NodeRemoval] = {}
    for node in sorted(on_node, key=lambda node: (-len(on_node[node]), node)):
        removal = NodeRemoval(app, node, on_node[node], now)
        beside = (judged.pod.uid for judged in removal.neighbours)
        worst.setdefault(frozenset([*removal.variants, *beside]), removal)
    return list(worst.values())
