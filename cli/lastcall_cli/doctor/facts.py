"""What doctor's configuration checks know about a cluster.

Each fact is read when a check first needs it. The answer is kept for the other checks, and so is a
failure, so that an unreachable cluster costs one timeout and not one for every check.
"""

import re
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial

from lastcall.aws.autoscaling import AutoScaling
from lastcall.aws.session import Aws
from lastcall.clock import Clock
from lastcall.drain.model.marks import NODE_POOL_LABEL
from lastcall.drain.model.observed import Group, LifecycleHook, Node, Pod
from lastcall.kube.client import Kube
from lastcall.kube.nodes import list_nodes
from lastcall.kube.pod_manifests import parse_pod, program_of
from lastcall.kube.pods import PODS
from lastcall.probes.cluster_access import GateState, probe_gate
from lastcall.settings import Settings
from lastcall.tasks import Memo
from lastcall.type_aliases import T
from lastcall_cli.check.live import read_cluster
from lastcall_cli.check.report import Report, check
from lastcall_cli.kube.balancer_owners import list_node_pools


@dataclass(frozen=True)
class RunningContainer:
    """A container in the cluster. Identical containers in a workload's replicas compare equal."""

    workload: str  # As namespace/name.
    program: str  # The image's name, without its registry and tag.
    tag: str
    command: str = field(repr=False)  # With its arguments, which can hold secrets.
    pod: Pod = field(compare=False)


def _read_once(read: Callable[["ClusterFacts"], T]) -> cached_property[T]:
    """Works like `cached_property`, but also keeps a failed read and raises its error again."""
    return cached_property(lambda facts: facts.memo.get(read, partial(read, facts)))


@dataclass
class ClusterFacts:
    """Reads a cluster and its Auto Scaling groups for doctor, with the user's own credentials."""

    aws: Aws
    settings: Settings
    connect: Callable[[], Kube]
    outputs: Mapping[str, str] = field(default_factory=dict)  # The stack's.
    function_version: str | None = None
    known_gate: GateState | None = None  # The function's result, which saves testing the gate.

    def __post_init__(self) -> None:
        self.cluster = self.settings.cluster_name
        self.memo = Memo(Clock(), keep_errors=True)

    @_read_once
    def kube(self) -> Kube:
        """The connection to the cluster's API server, from the user's kubeconfig."""
        return self.connect()

    @_read_once
    def groups(self) -> list[Group]:
        """The Auto Scaling groups that are tagged as part of the cluster, sorted by name."""
        by_name = AutoScaling(self.aws).groups_of(self.cluster)
        return [by_name[name] for name in sorted(by_name)]

    def hooks(self, group: Group) -> dict[str, LifecycleHook]:
        """Returns an Auto Scaling group's lifecycle hooks by name."""
        return self.memo.get(group.name, lambda: AutoScaling(self.aws).hooks(group.name))

    @_read_once
    def nodes(self) -> tuple[Node, ...]:
        return list_nodes(self.kube)

    @_read_once
    def has_karpenter(self) -> bool:
        """Whether Karpenter or EKS Auto Mode provides nodes for the cluster.

        A new Auto Mode cluster has no node until a pod needs one, so there a NodePool is enough.
        """
        if not self.nodes:
            return bool(list_node_pools(self.kube))
        return any(NODE_POOL_LABEL in node.labels for node in self.nodes)

    @_read_once
    def gate(self) -> GateState:
        """Whether the gate's webhook is configured in the cluster, and whether it answers."""
        return self.known_gate or probe_gate(self.kube)

    @property
    def is_gated(self) -> bool:
        """Whether a working gate makes evictions by other tools wait for lastcall."""
        return self.settings.gate and self.gate.is_configured and not self.gate.fault

    @_read_once
    def containers(self) -> list[RunningContainer]:
        """The containers of every pod that has not finished and is not terminating."""
        return list(_list_containers(self.kube))

    def running(self, *programs: str) -> list[RunningContainer]:
        """Returns the containers whose image has one of these names, with replicas left out."""
        matching = (
            container
            for container in self.containers
            if re.sub(r"-(amd64|arm64)$", "", container.program) in programs
        )
        return list(dict.fromkeys(matching))

    @_read_once
    def workload_report(self) -> Report:
        """The report that `lastcall check` gives for the workloads of all namespaces."""
        inventory = read_cluster(self.kube, None, lambda *_: None)
        return check(inventory, None, self.settings, time.time(), lambda *_: None)


def _list_containers(kube: Kube) -> Iterator[RunningContainer]:
    for manifest in kube.list(PODS, fieldSelector="status.phase!=Succeeded,status.phase!=Failed"):
        pod = parse_pod(manifest)
        if pod.kill_at is not None:
            continue
        for container in manifest["spec"]["containers"]:
            command = " ".join(container.get("command", []) + container.get("args", []))
            yield RunningContainer(
                pod.workload_title.partition(" ")[2], *program_of(container), command, pod
            )
