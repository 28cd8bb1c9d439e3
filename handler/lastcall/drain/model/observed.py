"""What a pass sees in Kubernetes and AWS, cut down to what the rules need.

The readers parse API objects into these frozen types, and gather them in an `Observation` for each
leaving node. Nothing here is stored, except `Detachment` on a pod.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Set
from dataclasses import KW_ONLY, dataclass, field, replace
from enum import StrEnum
from functools import cache, cached_property

from pydantic import TypeAdapter

from lastcall.drain.model.record import UID_PREFIX, BalancerKind
from lastcall.drain.model.teardown_marker import Marker
from lastcall.drain.model.words import OpenEnum, Target
from lastcall.durations import LONGEST_HOOK_HOLD, format_duration
from lastcall.label_selectors import Selector
from lastcall.type_aliases import Json, Labels

DAEMON_POD = "cluster-autoscaler.kubernetes.io/daemonset-pod"
MANAGED_TAG = "eks:nodegroup-name"  # On the Auto Scaling group of a managed node group.
HASH = "pod-template-hash"
ROLLOUT_HASH = "rollouts-pod-template-hash"  # Argo's Services select it, so it is never changed.
CHANGED = "lastcall-leaving"  # The value of each label that we change.


@dataclass(frozen=True)
class Namespaced:
    """A Kubernetes object that lives in a namespace."""

    namespace: str
    name: str

    @property
    def title(self) -> str:
        return f"{self.namespace}/{self.name}"


@dataclass(frozen=True)
class Node:
    """A Kubernetes Node."""

    name: str
    instance_id: str | None
    resource_version: str = ""
    unschedulable: bool = False
    taints: tuple[Json, ...] = ()
    labels: Labels = field(default_factory=dict)
    annotations: Labels = field(default_factory=dict)
    label_written_at: float | None = None  # The exclusion label is at least this old.
    silent_since: float | None = None
    has_provider_id: bool = True  # A Node that has just joined may have none.
    ready: bool = True
    boot_id: str = ""
    is_deleted: bool = False  # A finalizer keeps it.
    claim: str = ""  # The NodeClaim that owns it.
    kubelet_version: str = ""
    internal_ips: tuple[str, ...] = ()

    @property
    def takes_pods(self) -> bool:
        """Whether the Node is ready and is not cordoned."""
        return self.ready and not self.unschedulable

    @cached_property
    def repels(self) -> frozenset[str]:
        """The keys of the Node's taints that keep pods away, so not the PreferNoSchedule ones."""
        hard = (taint for taint in self.taints if taint.get("effect") != "PreferNoSchedule")
        return frozenset(taint.get("key", "") for taint in hard)

    def may_belong_to(self, instance_id: str) -> bool:
        """Whether this Node, which was found by its name or address, can be that instance's."""
        return self.instance_id == instance_id or not self.has_provider_id


@dataclass(frozen=True)
class Claim:
    """A Node's NodeClaim, of Karpenter or Auto Mode."""

    is_deleted: bool
    kills_at: float | None  # When its terminationGracePeriod ends.
    grace: float | None = None  # That period, which runs from its deletion.
    deleted_at: float | None = None


@dataclass(frozen=True)
class Detachment:
    """What lastcall changed on a pod so that its ReplicaSet starts a successor.

    It is stored in an annotation on the pod, so that any pass can go on or undo the change.
    """

    deployment: str  # Or its Rollout.
    owner_uid: str  # Of its ReplicaSet.
    at: float
    ready: int  # How many replicas were ready then, with this one.
    labels: Labels  # The earlier values of those that we changed.
    annotations: Mapping[str, str | None]  # Likewise.
    lag: float | None = None  # Once a Service's label is changed: how long traffic may still come.


@dataclass(frozen=True)
class Pod(Namespaced):
    """A Kubernetes pod.

    A pod that lastcall has detached from its ReplicaSet has its original labels, annotations and
    owner here, so that the rules treat it as before.
    """

    uid: str
    _: KW_ONLY
    resource_version: str = ""
    created_at: float = 0.0
    labels: Labels = field(default_factory=dict)
    # Only the annotations that the rules read. Others can hold personal data.
    annotations: Labels = field(default_factory=dict, repr=False)

    # Its owner.
    owner_kind: str | None = None
    owner_name: str | None = None
    owner_uid: str | None = None
    owners: tuple[Json, ...] = ()  # Its owner references, as they are stored.
    template_marks: frozenset[str] = frozenset()  # Annotations that its template has too.
    has_retries: bool = False  # Its Job is known to start it again.
    detached: Detachment | None = None

    # Where it runs.
    node: str = ""
    names_its_node: bool = False  # So no scheduler was asked.
    tolerations: tuple[Json, ...] = ()
    spreads_over_zones: bool = False  # By a rule that would still count it once it is detached.
    priority: int = 0
    critical: bool = False
    admits_pods: bool = False  # It is behind a webhook without which no pod can be created.
    claims: tuple[str, ...] = ()
    on_host_network: bool = False  # Or it has a host port.
    addresses: tuple[str, ...] = ()

    # What it runs.
    programs: tuple[str, ...] = ()  # Its images' names, without registry and tag.
    runs_to_completion: bool = False
    pre_stop: float = 0.0  # For how long it is known to serve on once it is told to stop.
    grace: float = 30.0

    # How it is doing.
    phase: str = "Running"
    conditions: tuple[Json, ...] = field(default=(), repr=False)
    unschedulable: str = ""  # What the scheduler says, if it found no node.
    lacks_room: bool = False  # That is why.
    started_at: float | None = None
    container_starts: tuple[float | None, ...] = ()  # None for a container that does not run.
    never_started: bool = False
    cannot_start: bool = False  # Such as for an image that cannot be pulled.
    is_crashing: bool = False
    only_sidecars_run: bool = False
    ready: bool = True  # It can take requests, whatever lastcall or a readiness gate has set.
    is_gated: bool = False  # Kubernetes shows it as unready, so it is no spare for another pod.
    ready_since: float | None = None
    unready_since: float | None = None
    set_unready: bool = False  # By us, and its kubelet has not yet written that back.
    kill_at: float | None = None  # deletionTimestamp, which includes the grace period.
    evicted: bool = False
    spared_by_us_until: float = 0.0  # By a do-not-disrupt of ours, which `annotations` lacks.

    # What its evictor has asked for.
    eviction_grace: int | None = None
    is_left_to_evictor: bool = False  # lastcall lets the evictor's next try through.

    @property
    def key(self) -> str:
        """The start of the pod's UID, which stands for the pod in long stored lists."""
        return self.uid[:UID_PREFIX]

    @property
    def workload_title(self) -> str:
        """The pod's workload, as in "Deployment shop/web", going by the pod's own fields alone."""
        kind = self.owner_kind
        name = self.owner_name or self.name
        for label, above in ((HASH, "Deployment"), (ROLLOUT_HASH, "Rollout")):
            if kind == "ReplicaSet" and label in self.labels:
                kind = above
                name = name.removesuffix(f"-{self.labels[label]}")
        return f"{kind or 'Pod'} {self.namespace}/{name}"

    @property
    def finished(self) -> bool:
        return self.phase in ("Succeeded", "Failed")

    @property
    def is_daemon(self) -> bool:
        """Whether the pod belongs to a DaemonSet, or to a like controller with a pod per node."""
        marked = self.annotations.get(DAEMON_POD, "").strip().lower() == "true"
        return marked or "DaemonSet" in (self.owner_kind or "")

    @property
    def is_operators(self) -> bool:
        """Whether an operator owns the pod, and its kubelet never restarts it."""
        return self.runs_to_completion and self.owner_kind not in (None, "Job", "Pod")

    @property
    def is_live(self) -> bool:
        """Whether the pod has neither finished nor been told to stop."""
        return self.kill_at is None and not self.finished

    @property
    def was_evicted_by_api(self) -> bool:
        """Whether the Eviction API stopped the pod, and not a preemption or its kubelet."""
        reasons = (condition.get("reason") for condition in self.conditions)
        return self.evicted and self.kill_at is not None and "EvictionByEvictionAPI" in reasons

    @property
    def is_relabelled(self) -> bool:
        """Whether lastcall has changed a label by which a Service selects the pod."""
        return self.detached is not None and self.detached.lag is not None

    @property
    def is_serving(self) -> bool:
        """Whether the pod takes requests, or will again as soon as its kubelet reports it ready."""
        return self.is_live and self.ready and not self.is_relabelled

    def behind(self, services: "Iterable[Service]") -> "Pod":
        """Returns the pod as these Services treat it.

        A Service with publishNotReadyAddresses sends a pod requests until the pod has exited, so
        neither its readiness nor its preStop hook keeps requests away.
        """
        if not any(service.lists_unready and not service.headless for service in services):
            return self
        is_gated = not self.ready and self.phase == "Running" and not self.is_crashing
        return replace(
            self, pre_stop=0.0, ready=self.ready or is_gated, is_gated=self.is_gated or is_gated
        )

    def has_left(self, selector: Iterable[str]) -> bool:
        """Whether lastcall has changed any of these labels, so that a selector misses the pod."""
        return self.detached is not None and any(key in self.detached.labels for key in selector)


def share_of(amount: int | str, replicas: int) -> float:
    """Converts a number or a percentage, such as a maxSurge, into a number of replicas.

    The text is not trusted: it can have any length, and in an Argo Rollout any form.
    """
    digits = str(amount).rstrip("%").lstrip("0")[:9]
    number = int(digits) if digits.isdecimal() else 0
    return number * replicas / 100 if str(amount).endswith("%") else number


@dataclass(frozen=True)
class Budget(Namespaced):
    """A PodDisruptionBudget."""

    selector: Selector
    min_available: int | str | None
    max_unavailable: int | str | None
    expected_pods: int
    sync_failure: str | None
    allowed: int
    healthy: int = 0
    needed: int = 0
    evicts_unready: bool = False  # Whatever the others' health.

    def covers(self, pod: Pod) -> bool:
        return pod.namespace == self.namespace and self.selector.matches(pod.labels)

    def with_gain(self, pods: int) -> "Budget":
        """Returns the budget with so many more healthy pods, or fewer if `pods` is negative."""
        healthy = self.healthy + pods
        can_allow = self.expected_pods and not self.sync_failure
        return replace(
            self, healthy=healthy, allowed=max(0, healthy - self.needed) if can_allow else 0
        )

    def allows_eviction(self, *, is_healthy: bool) -> bool:
        """Whether the API server would now let a healthy, or an unhealthy, pod be evicted."""
        is_spare = self.evicts_unready or self.healthy >= self.needed > 0
        return bool(self.allowed) or (is_spare and not is_healthy)

    @property
    def never_allows(self) -> bool:
        """Whether the budget would refuse every eviction even if all its pods were healthy."""
        forbids = self.max_unavailable in (0, "0%") or self.min_available == "100%"
        return forbids or self.expected_pods < self.needed or bool(self.sync_failure)

    @property
    def lacks_one_pod(self) -> bool:
        """Whether the budget's minAvailable allows an eviction only while an extra pod runs."""
        return self.min_available is not None and self.allowed < 1 <= self.healthy

    def rounds_for(self, pods: int) -> int:
        """How many times the budget must recover before the last of so many pods can be evicted."""
        return max(0, pods - 1) // max(1, self.expected_pods - self.needed)

    def counted(self, expected: int, healthy: int) -> "Budget":
        """A copy of the budget, with the status that Kubernetes computes from these pod counts."""
        if self.max_unavailable is not None:
            needed = max(0, expected - math.ceil(share_of(self.max_unavailable, expected)))
        elif self.min_available is not None:
            needed = math.ceil(share_of(self.min_available, expected))
        else:
            expected = needed = 0  # With neither field, it allows nothing.
        return replace(self, expected_pods=expected, needed=needed, healthy=0).with_gain(healthy)

    @property
    def refuses_only_unready(self) -> bool:
        """Whether the budget needs no healthy pod. Kubernetes then still refuses an unready one."""
        return bool(self.expected_pods) and not (self.needed or self.allowed or self.sync_failure)

    @property
    def keys(self) -> list[str]:
        """The label keys that the budget's selector requires to have certain values."""
        wanted = self.selector.requirements
        return [rule.key for rule in wanted if rule.values and not rule.negated]


Pods = tuple[Pod, ...]


@dataclass(frozen=True)
class Endpoint:
    """One ready endpoint of a Service."""

    pod_uid: str  # Empty if it names no pod.
    node: str
    address: str = ""
    lacks_port: bool = False  # Its pod has no port of a name that the Service targets.


@dataclass(frozen=True)
class Service(Namespaced):
    """A Kubernetes Service that can have pods as endpoints."""

    selector: Labels  # Empty: someone else keeps its endpoints.
    _: KW_ONLY
    headless: bool = False  # kube-proxy sends it nothing.
    stays_on_node: bool = False  # A pod gets traffic only from its own node.
    only_scraped: bool = False  # Nothing but a monitor calls it.
    lists_unready: bool = False  # publishNotReadyAddresses
    is_for_one_member: bool = False  # Other pods of its StatefulSet have such a Service too.
    wants_ip_targets: bool = False  # By its annotations.
    is_local: bool = False  # externalTrafficPolicy: Local, so only nodes with its pods serve it.
    node_ports: frozenset[int] = frozenset()
    ready: tuple[Endpoint, ...] = field(default=(), repr=False)  # Read only where they matter.

    def selects(self, labels: Labels) -> bool:
        return bool(self.selector) and self.selector.items() <= labels.items()

    def includes(self, pod: Pod) -> bool:
        """Whether the Service selects the pod, or has the pod as a ready endpoint."""
        return pod.uid in self._listed or (
            pod.namespace == self.namespace and self.selects(pod.labels)
        )

    def stranded_on(self, leaving: frozenset[str]) -> bool:
        """Whether the Service has ready pods, and all of them are on these leaving nodes."""
        return bool(self.ready) and all(endpoint.node in leaving for endpoint in self.ready)

    def calls(self, pod: Pod) -> bool:
        """Whether a client of the Service could miss the pod once it stops.

        A DaemonSet pod's local clients leave with it, and the clients of one StatefulSet member
        turn to another member.
        """
        is_per_node = pod.is_daemon and (self.headless or self.stays_on_node)
        return not (self.only_scraped or self.is_for_one_member or is_per_node)

    def has_lost(self, pod: Pod) -> bool:
        """Whether lastcall has taken the pod out of this Service, by a label or as unready."""
        return pod.has_left(self.selector) or (pod.set_unready and not self.lists_unready)

    def lists(self, pod: Pod) -> bool:
        """Whether the pod is among the Service's ready endpoints."""
        return not self._listed.isdisjoint((pod.uid, *pod.addresses))

    @cached_property
    def _listed(self) -> frozenset[str]:
        return frozenset(endpoint.pod_uid or endpoint.address for endpoint in self.ready)


Services = tuple[Service, ...]


@dataclass(frozen=True)
class IpGroup:
    """A target group of type `ip`, whose targets are the pods of a Service."""

    name: str
    service: str
    kind: BalancerKind = "nlb"  # The slower kind, unless it is known.
    targets: "Mapping[str, TargetHealth] | None" = None  # By address. None: it was not read.
    id: str = ""
    as_listed: Mapping[str, list[Target]] = field(default_factory=dict, repr=False)  # By address.

    def states_of(self, pod: Pod) -> "list[TargetHealth]":
        """The health of each of the pod's addresses that is a target of this group."""
        targets = self.targets or {}
        return [targets[address] for address in pod.addresses if address in targets]

    def is_healthy(self, pod: Pod) -> bool:
        return TargetHealth.HEALTHY in self.states_of(pod)

    @property
    def is_in_use(self) -> bool:
        """Whether the target group has any healthy target."""
        return TargetHealth.HEALTHY in (self.targets or {}).values()


@dataclass(frozen=True)
class Workload:
    """A Deployment, StatefulSet or other set of replicas, with its pods."""

    kind: str
    namespace: str
    name: str
    _: KW_ONLY
    pods: Pods = field(default=(), repr=False)  # Detached ones too.
    replicas: int = 0
    template_labels: Labels | None = None
    # What its own rollouts go by.
    max_surge: int = 0
    max_unavailable: int = 1
    min_ready: float = 0.0
    # For the pod's successor.
    reference: Json | None = None  # To the owner of its ReplicaSet.
    no_successor: str = ""  # Why that owner allows no extra pod.
    failure: str = ""  # Why its ReplicaSet is forbidden to make pods.

    @property
    def title(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}"


@dataclass(frozen=True)
class Surroundings:
    """The Services, target groups, workload and PodDisruptionBudgets of one pod.

    They decide whether stopping the pod does harm. Only what the pod's `PodNeeds` name is read.
    """

    services: Services = ()
    ip_groups: tuple[IpGroup, ...] = ()
    workload: Workload | None = None
    budgets: tuple[Budget, ...] = ()
    # Every word in the policies that may name it. None: one of them could not be read.
    policy_words: frozenset[str] | None = field(default=frozenset(), repr=False)
    sole_claim: str = ""  # A claim of its that only one node can mount.
    denied: frozenset[str] = frozenset()  # The reads that RBAC does not allow.
    unread: str = ""  # Why the rest proves nothing.

    def widest_service(self, pod: Pod) -> Service | None:
        """The Service of this pod that has the most endpoints.

        If the pod's owner names no replicas, that Service's endpoints count as its replicas.
        """
        called = (service for service in self.services_calling(pod) if service.selector)
        return max(called, key=lambda service: (len(service.ready), service.name), default=None)

    def services_calling(self, pod: Pod) -> list[Service]:
        """The Services through which the pod gets requests."""
        bound = {group.service for group in self.ip_groups}
        return [
            service for service in self.services if service.title in bound or service.calls(pod)
        ]

    @property
    def has_spent_budget(self) -> bool:
        """Whether a PodDisruptionBudget of the pod allows no disruption at the moment."""
        return any(budget.allowed < 1 for budget in self.budgets)

    @property
    def has_pacing_budget(self) -> bool:
        """Whether a PodDisruptionBudget keeps at least one of the pod's replicas up."""
        return any(budget.needed for budget in self.budgets)

    @property
    def has_idle_budget(self) -> bool:
        """Whether a PodDisruptionBudget needs no healthy pod, and so refuses only unready pods."""
        return any(budget.refuses_only_unready for budget in self.budgets)

    @property
    def has_blocking_budget(self) -> bool:
        """Whether the pod can never be evicted: its budget allows none, or it has two budgets."""
        return len(self.budgets) > 1 or any(budget.never_allows for budget in self.budgets)

    @property
    def miscounting_budget(self) -> Budget | None:
        """A budget that would count an Argo Rollout twice while a pod is out of its ReplicaSet."""
        if self.workload and self.workload.kind == "Rollout":
            for budget in self.budgets:
                if not isinstance(budget.min_available, int):
                    return budget
        return None

    def may_change(self, label: str) -> bool:
        """Whether it is certain that no network policy or mesh policy depends on the label."""
        return self.policy_words is not None and label not in self.policy_words

    def free_labels(self, keys: Iterable[str]) -> list[str]:
        """The labels of a selector that lastcall may change, so that it no longer selects a pod."""
        return sorted(filter(self.may_change, set(keys) - {HASH, ROLLOUT_HASH}))


_NOTHING = Surroundings()


class Source(StrEnum):
    """The reads from which a pass learns a node's state. Each can fail while the others succeed."""

    NODE = "node"
    PODS = "pods"
    SERVICES = "services"
    SHINYPROXY_APPS = "shinyproxy-apps"
    TEARDOWN = "teardown"


@dataclass(frozen=True)
class Observation:
    """What one pass has read about one leaving node, its pods and the cluster.

    An empty field proves nothing if its source is in `unread`.
    """

    node: Node | None
    pods: Pods = ()
    _: KW_ONLY
    unread: Mapping[Source, str] = field(default_factory=dict)  # With the causes.
    is_for_closing: bool = False  # It has only what the label depends on, so perhaps no pods.

    # What its pods depend on.
    surroundings: Mapping[str, Surroundings] = field(default_factory=dict)  # By pod UID.
    services: Services = ()  # The Local Services that have a pod on this node.
    shinyproxy_apps: Pods = ()  # On every node. Read only if a server is here.
    volumes: tuple[str, ...] | None = None  # Still attached for pods that left. None: not read.

    # Read only for a drain that the gate holds.
    claim: Claim | None = None
    stopped_earlier: tuple[str, ...] | None = ()  # Before its first look. None: not known.
    is_behind: bool = False  # More messages or hints may be waiting.

    # The other drains.
    leaving: frozenset[str] = frozenset()  # The names of all leaving nodes.
    still_open: frozenset[str] = frozenset()  # Other leaving nodes that have no label yet.
    moving: frozenset[str] = frozenset()  # Services of which any drain has sent a pod ahead.
    going: frozenset[str] = frozenset()  # The pods that they have unlisted or stopped, by UID.
    queued: bool = False  # Older drains of the group use up LASTCALL_MAX_PARALLEL.

    # A controller revokes a security group's rule for the balancers when its last node is labelled.
    holds_last_rule: bool = False
    rule_needed_until: float = 0.0  # By other leaving nodes of its security groups.

    # The cluster.
    launching: bool = False  # An instance of the cluster is on its way into service.
    lacks_new_node: bool = False  # In a refresh, its group is still short of a ready Node.
    no_node_stays: bool = False  # And none is coming.
    is_last_node: bool | None = None  # No node without a drain takes its pods. None: not known.
    teardown: Marker | None = None  # The whole cluster is being deleted.

    def teardown_in_force(self, now: float) -> Marker | None:
        """The marker of the cluster's teardown, unless there is none or it has expired."""
        return self.teardown if self.teardown and now < self.teardown.expires_at else None

    @property
    def are_pods_unread(self) -> bool:
        return Source.PODS in self.unread

    @property
    def are_services_unread(self) -> bool:
        return Source.SERVICES in self.unread

    def surroundings_of(self, pod: Pod) -> Surroundings:
        return self.surroundings.get(pod.uid, _NOTHING)

    def local_services(self, pod: Pod) -> list[Service]:
        """The pod's Services that have externalTrafficPolicy: Local."""
        return [service for service in self.services if service.includes(pod)]

    def is_stranded(self, pod: Pod) -> bool:
        """Whether a `Local` Service of the pod has ready pods only on nodes that are leaving."""
        return any(service.stranded_on(self.leaving) for service in self.local_services(pod))

    def is_cut_off(self, service: Service) -> bool:
        """Whether a Local Service is down once this node has left its load balancers.

        A replica on another leaving node keeps the Service up until that node is excluded too.
        """
        return service.stranded_on(self.leaving - self.still_open)

    def has_cut_off_service(self, pod: Pod) -> bool:
        """Whether a `Local` Service of the pod is down once this node has left its balancers."""
        return any(map(self.is_cut_off, self.local_services(pod)))


@cache
def pod_adapter() -> TypeAdapter[Pod]:
    """Returns the converter between a `Pod` and JSON. It is slow to build, so it is built once."""
    return TypeAdapter(Pod)


@dataclass(frozen=True)
class Balancer:
    """A target group of instances, or a Classic load balancer."""

    id: str
    name: str
    kind: BalancerKind | str
    vpc_id: str | None = None


class TargetHealth(OpenEnum):
    """A target's state as Elastic Load Balancing names it. Unknown states count as registered."""

    INITIAL = "initial"
    HEALTHY = "healthy"
    UNHEALTHY = "unhealthy"
    UNHEALTHY_DRAINING = "unhealthy.draining"  # It fails its checks, and may still be registered.
    DRAINING = "draining"
    UNUSED = "unused"


@dataclass(frozen=True)
class TargetState:
    """One instance's target in a load balancer, with its health."""

    instance_id: str
    target: Target
    state: TargetHealth  # Unused targets are left out, as they get no traffic.


@dataclass(frozen=True)
class Reading:
    """The targets of one target group or Classic load balancer at one moment."""

    balancer: Balancer
    targets: tuple[TargetState, ...]
    at: float
    delay: float | None = None
    serves_cluster: bool = False

    @cached_property
    def by_instance(self) -> Mapping[str, list[TargetState]]:
        grouped = defaultdict(list)
        for target in self.targets:
            grouped[target.instance_id].append(target)
        return dict(grouped)

    def has_outside(self, leaving: Set[str], state: TargetHealth) -> bool:
        """Whether an instance that is not leaving has a target in this state."""
        return not self._instances_by_state.get(state, set()) <= leaving

    def is_mostly_on(self, leaving: Set[str]) -> bool:
        """Whether more than half of the load balancer's healthy instances are leaving."""
        healthy = self._instances_by_state.get(TargetHealth.HEALTHY, set())
        return 2 * len(healthy & leaving) > len(healthy)

    @cached_property
    def _instances_by_state(self) -> Mapping[TargetHealth, set[str]]:
        grouped = defaultdict(set)
        for target in self.targets:
            grouped[target.state].add(target.instance_id)
        return dict(grouped)


@dataclass(frozen=True)
class Group:
    """An Auto Scaling group."""

    name: str
    tags: Labels
    desired: int
    states: Mapping[str, str]  # Instance id -> lifecycle state.
    balancers: tuple[str, ...] = ()
    has_warm_pool: bool = False
    # What each instance counts towards `desired`, if not 1. None: AWS does not tell.
    weights: Mapping[str, int] | None = field(default_factory=dict)
    versions: int = 1  # How many launch template versions and images its instances have.
    protected: frozenset[str] = frozenset()  # From scale-in.

    @cached_property
    def is_growing(self) -> bool:
        """Whether an instance is on its way into service, or about to be launched."""
        return any(state.startswith("Pending") for state in self.states.values()) or self.is_short

    @cached_property
    def is_short(self) -> bool:
        """Whether the group has less capacity in service than it desires."""
        if self.weights is None:
            return False
        in_service = (key for key, state in self.states.items() if state == "InService")
        return self.desired > sum(self.weights.get(key, 1) for key in in_service)


@dataclass(frozen=True)
class Instance:
    """An EC2 instance."""

    state: str
    vpc_id: str | None
    dns_name: str | None
    launched_at: float | None = None
    security_groups: tuple[str, ...] = ()

    @property
    def is_dead(self) -> bool:
        return self.state in ("shutting-down", "terminated", "stopping", "stopped")


@dataclass(frozen=True)
class Refresh:
    """An instance refresh that is under way. It replaces instances launched between two times."""

    id: str
    launched_after: float
    launched_before: float
    keeps_instances: bool  # It only replaces their root volumes.
    skips_protected: bool


@dataclass(frozen=True)
class LifecycleHook:
    """The settings of an Auto Scaling lifecycle hook, on termination or on launch."""

    heartbeat_timeout: int
    default_result: str = "CONTINUE"
    on_termination: bool = True
    # The GlobalTimeout in AWS's reply. It is no setting, so it does not make two hooks differ.
    reported_limit: int | None = field(default=None, compare=False)

    @property
    def global_timeout(self) -> int:
        """The most seconds for which heartbeats can hold an instance.

        A hook that AWS has not described, such as one that is yet to be added, gets AWS's rule.
        """
        return self.reported_limit or min(LONGEST_HOOK_HOLD, 100 * self.heartbeat_timeout)

    def __str__(self) -> str:
        text = f"timeout {format_duration(self.heartbeat_timeout)}, then {self.default_result}"
        return text if self.on_termination else f"on launch, {text}"


@dataclass(frozen=True)
class PodNeeds:
    """Which facts about a pod's Services, replicas and budgets the rules need to have read."""

    endpoints: bool
    replicas: bool  # With its budgets.
    budgets: bool  # Also those of a pod that has no replicas.
    targets_may_age: float | None  # Those of its `ip` target groups. None: they are not needed.
    obstacles: bool  # Its claims and the policies, if its owner allows a successor.
