"""What a pass sees in Kubernetes and AWS, cut down to what the rules need."""

from collections import defaultdict
from collections.abc import Mapping, Set
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import Any

from lastcall.drain.record import BalancerKind, OpenEnum, Target
from lastcall.drain.teardown import Marker
from lastcall.label_selectors import Selector


@dataclass(frozen=True)
class Node:
    name: str
    instance_id: str | None
    resource_version: str = ""
    unschedulable: bool = False
    taints: tuple[Mapping[str, Any], ...] = ()
    labels: Mapping[str, str] = field(default_factory=dict)
    annotations: Mapping[str, str] = field(default_factory=dict)
    label_written_at: float | None = None  # The exclusion label is at least this old.
    silent_since: float | None = None
    has_provider_id: bool = True  # A Node that has just joined may have none.

    def may_belong_to(self, instance_id: str) -> bool:
        """For a Node that has the instance's name or address."""
        return self.instance_id == instance_id or not self.has_provider_id


@dataclass(frozen=True)
class Pod:
    namespace: str
    name: str
    uid: str
    node: str = ""
    labels: Mapping[str, str] = field(default_factory=dict)
    # Only the annotations that the rules read. Others can hold personal data.
    annotations: Mapping[str, str] = field(default_factory=dict, repr=False)
    owner_kind: str | None = None
    owner_uid: str | None = None
    phase: str = "Running"
    created_at: float = 0.0
    started_at: float | None = None
    container_starts: tuple[float | None, ...] = ()  # None for a container that does not run.
    grace: float = 30.0
    kill_at: float | None = None  # deletionTimestamp, which includes the grace period.
    evicted: bool = False
    critical: bool = False
    on_host_network: bool = False  # Or it has a host port.
    tolerations: tuple[Mapping[str, Any], ...] = ()
    claims: tuple[str, ...] = ()

    @property
    def title(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def finished(self) -> bool:
        return self.phase in ("Succeeded", "Failed")

    @property
    def is_daemon(self) -> bool:
        return self.owner_kind == "DaemonSet"


@dataclass(frozen=True)
class Budget:
    """A PodDisruptionBudget."""

    namespace: str
    name: str
    selector: Selector
    min_available: int | str | None
    max_unavailable: int | str | None
    expected_pods: int
    sync_failure: str | None
    allowed: int

    @property
    def title(self) -> str:
        return f"{self.namespace}/{self.name}"

    def covers(self, pod: Pod) -> bool:
        return pod.namespace == self.namespace and self.selector.matches(pod.labels)


@dataclass(frozen=True)
class Endpoint:
    pod_uid: str
    node: str


@dataclass(frozen=True)
class LocalService:
    """A Service with externalTrafficPolicy: Local, which only nodes with its pods can serve."""

    namespace: str
    name: str
    selector: Mapping[str, str]
    node_ports: frozenset[int] = frozenset()
    ready: tuple[Endpoint, ...] = ()

    @property
    def title(self) -> str:
        return f"{self.namespace}/{self.name}"

    def selects(self, pod: Pod) -> bool:
        if any(endpoint.pod_uid == pod.uid for endpoint in self.ready):
            return True
        return (
            pod.namespace == self.namespace
            and bool(self.selector)
            and self.selector.items() <= pod.labels.items()
        )

    def stranded_on(self, leaving: frozenset[str]) -> bool:
        return bool(self.ready) and all(endpoint.node in leaving for endpoint in self.ready)


class Source(StrEnum):
    """What an observation is read from. Each can fail alone."""

    NODE = "node"
    PODS = "pods"
    SERVICES = "services"
    SHINYPROXY_APPS = "shinyproxy-apps"
    TEARDOWN = "teardown"


@dataclass(frozen=True)
class Observation:
    """One leaving node and its surroundings. An empty field proves nothing if it is in `unread`."""

    node: Node | None
    pods: tuple[Pod, ...] = ()
    services: tuple[LocalService, ...] = ()  # Those that select a pod on this node.
    leaving: frozenset[str] = frozenset()  # The names of all leaving nodes.
    moving: frozenset[str] = frozenset()  # Services of which any drain has sent a pod ahead.
    shinyproxy_apps: tuple[Pod, ...] = ()  # On every node. Read only if a server is here.
    volumes: tuple[str, ...] | None = None  # Still attached for pods that left. None: not read.
    queued: bool = False  # Older drains of the group use up LASTCALL_MAX_PARALLEL.
    teardown: Marker | None = None  # The whole cluster is being deleted.
    unread: Mapping[Source, str] = field(default_factory=dict)  # With the causes.


@dataclass(frozen=True)
class Balancer:
    """A target group of instances, or a Classic load balancer."""

    id: str
    name: str
    kind: BalancerKind | str
    vpc_id: str | None = None


class TargetHealth(OpenEnum):
    """As ELB names them. Others, such as `unavailable`, count as registered."""

    INITIAL = "initial"
    HEALTHY = "healthy"
    UNHEALTHY = "unhealthy"
    UNHEALTHY_DRAINING = "unhealthy.draining"  # It fails its checks, and may still be registered.
    DRAINING = "draining"
    UNUSED = "unused"


@dataclass(frozen=True)
class TargetState:
    instance_id: str
    target: Target
    state: TargetHealth  # Unused targets are left out, as they get no traffic.


@dataclass(frozen=True)
class Reading:
    balancer: Balancer
    targets: tuple[TargetState, ...]
    at: float
    delay: float | None = None
    serves_cluster: bool = False

    @cached_property
    def by_instance(self) -> Mapping[str, list[TargetState]]:
        found = defaultdict(list)
        for target in self.targets:
            found[target.instance_id].append(target)
        return dict(found)

    def has_outside(self, leaving: Set[str], state: TargetHealth) -> bool:
        """Whether an instance that is not leaving has a target in this state."""
        return not self._instances_by_state.get(state, set()) <= leaving

    @cached_property
    def _instances_by_state(self) -> Mapping[TargetHealth, set[str]]:
        found = defaultdict(set)
        for target in self.targets:
            found[target.state].add(target.instance_id)
        return dict(found)


@dataclass(frozen=True)
class Group:
    """An Auto Scaling group."""

    name: str
    tags: Mapping[str, str]
    desired: int
    states: Mapping[str, str]  # Instance id -> lifecycle state.
    balancers: tuple[str, ...] = ()
    has_warm_pool: bool = False
    # What each instance counts towards `desired`, if not 1. None: AWS does not tell.
    weights: Mapping[str, int] | None = field(default_factory=dict)

    @cached_property
    def is_growing(self) -> bool:
        """Whether an instance is on its way into service, or about to be launched."""
        if any(state.startswith("Pending") for state in self.states.values()):
            return True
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

    @property
    def is_dead(self) -> bool:
        return self.state in ("shutting-down", "terminated", "stopping", "stopped")


@dataclass(frozen=True)
class HookSettings:
    heartbeat_timeout: float
    global_timeout: float
