"""What the configuration checks look at. Each part is read once, when a check first wants it."""

from collections.abc import Callable

from lastcall.aws.autoscaling import AutoScaling
from lastcall.aws.session import Aws
from lastcall.clock import Clock
from lastcall.drain.model.observed import Group
from lastcall.kube import nodes
from lastcall.kube.client import Kube
from lastcall.kube.nodes import Kubelet
from lastcall.probes.gate_state import GateState, look_at_gate
from lastcall.settings import Settings
from lastcall.tasks import Memo
from lastcall_cli.aws.hooks import LifecycleHook, hooks_on
from lastcall_cli.check.live import read_cluster
from lastcall_cli.check.report import Report, check
from lastcall_cli.kube import workloads
from lastcall_cli.kube.node_pools import NodePools, has_pool_nodes
from lastcall_cli.kube.workloads import WorkloadPod


class ClusterFacts:
    def __init__(self, aws: Aws, settings: Settings, connect: Callable[[], Kube]) -> None:
        self.known_gate: GateState | None = None  # It spares the caller a look.
        self.aws = aws
        self.settings = settings
        self.clock = Clock()
        self._connect = connect
        self._memo = Memo(self.clock, keep_errors=True)

    @property
    def kube(self) -> Kube:
        return self._memo.get("kube", self._connect)

    @property
    def groups(self) -> list[Group]:
        cluster = self.settings.cluster_name
        found = self._memo.get("groups", lambda: AutoScaling(self.aws).groups_of(cluster))
        return [found[name] for name in sorted(found)]

    def hooks(self, group: Group) -> dict[str, LifecycleHook]:
        return self._memo.get(("hooks", group.name), lambda: hooks_on(self.aws, group.name))

    @property
    def kubelets(self) -> list[Kubelet]:
        return self._memo.get("kubelets", lambda: nodes.list_kubelets(self.kube))

    @property
    def has_karpenter(self) -> bool:
        """Or Auto Mode, whose new cluster has no node until a pod needs one."""
        if self.kubelets:
            return self._memo.get("pool nodes", lambda: has_pool_nodes(self.kube))
        return bool(self._memo.get("node pools", NodePools(self.kube).find))

    @property
    def gate(self) -> GateState:
        return self.known_gate or self._memo.get("gate", lambda: look_at_gate(self.kube))

    @property
    def is_gated(self) -> bool:
        """Whether other people's evictions wait for lastcall."""
        return self.settings.gate and self.gate.works

    @property
    def workload_pods(self) -> list[WorkloadPod]:
        return self._memo.get("workload pods", lambda: workloads.list_workload_pods(self.kube))

    @property
    def workload_report(self) -> Report:
        """What `lastcall check` says of all namespaces."""
        return self._memo.get("workload report", self._check_workloads)

    def _check_workloads(self) -> Report:
        inventory = read_cluster(self.kube, None, lambda *_: None)
        return check(inventory, None, self.settings, self.clock.now(), lambda *_: None)
