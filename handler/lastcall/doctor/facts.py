"""What the configuration checks look at. Each part is read once, when a check first wants it."""

import math
from collections import defaultdict
from collections.abc import Callable

from lastcall.aws.autoscaling import AutoScaling
from lastcall.aws.hooks import LifecycleHook, hooks_on
from lastcall.aws.session import Aws
from lastcall.clock import Clock
from lastcall.doctor.gate_state import GateState, look_at_gate
from lastcall.drain.model.observed import Group, Pod, Surroundings
from lastcall.drain.pods import successors
from lastcall.drain.pods.judging import judge_pod
from lastcall.drain.pods.needs import needs_of, needs_template
from lastcall.drain.pods.verdicts import Judged
from lastcall.errors import DeniedError
from lastcall.kube import nodes, workloads
from lastcall.kube.client import Kube
from lastcall.kube.node_pools import NodePools
from lastcall.kube.nodes import Kubelet
from lastcall.kube.pool_nodes import has_pool_nodes
from lastcall.kube.services import list_services
from lastcall.kube.target_group_bindings import ip_bindings
from lastcall.kube.workloads import WorkloadPod
from lastcall.reconcile.read.ip_groups import unseen
from lastcall.reconcile.read.surroundings import JOBS, POLICIES, SurroundingsReader
from lastcall.settings import Settings
from lastcall.tasks import Memo, TimeLimit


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
    def samples(self) -> dict[str, tuple[Judged, Surroundings]]:
        """One ready pod of each workload, as a drain would see it."""
        return self._memo.get("samples", self._read_samples)

    def can_get_successor(self, pod: Pod) -> bool:
        """Whether a drain could give it a successor first."""
        found = self.samples.get(_owner_of(pod))
        return bool(
            found and not successors.reason_against_successor(found[0].pod, found[1], self.settings)
        )

    def can_leave_groups(self, member: WorkloadPod, service: str) -> bool:
        """Whether a drain could take it out of that Service's `ip` target groups first."""
        found = self.samples.get(_owner_of(member.pod))
        if found is None:
            return False
        around = found[1]
        keys = [
            key for other in around.services if other.title == service for key in other.selector
        ]
        if self.can_get_successor(member.pod) and any(
            successors.is_free(key, around) for key in keys
        ):
            return True
        bindings = self._memo.get("bindings", lambda: ip_bindings(self.kube))
        own = [not binding.is_foreign for binding in bindings if binding.service == service]
        return bool(own) and all(own) and not self.settings.watch_only

    def _read_samples(self) -> dict[str, tuple[Judged, Surroundings]]:
        reader = SurroundingsReader(
            self.kube,
            list_services(self.kube),
            self._memo.get,
            lambda namespace, key, load: self._memo.get((namespace, key), load),
            lambda binding, targets_may_age: unseen(binding),
        )
        pods = {
            _owner_of(member.pod): member.pod
            for member in self.workload_pods
            if member.pod.is_serving
        }
        found = {}

        def read(pod: Pod) -> None:
            pod = reader.with_owner(pod, with_template=needs_template(pod))
            judged = judge_pod(pod, self.settings, self.clock.now())
            around = reader.read(pod, needs_of(judged, self.settings))
            if denied := around.denied - {POLICIES, JOBS}:
                raise DeniedError("reading workloads", f"you may not {', '.join(sorted(denied))}")
            found[_owner_of(pod)] = judged, around

        for _, error in TimeLimit(self.clock, math.inf).each(read, pods.values()):
            raise error
        return found

    def workload_pods_in(self, namespace: str) -> list[WorkloadPod]:
        return self._memo.get("namespaces", self._by_namespace).get(namespace, [])

    def _by_namespace(self) -> dict[str, list[WorkloadPod]]:
        found = defaultdict(list)
        for member in self.workload_pods:
            found[member.pod.namespace].append(member)
        return found


def _owner_of(pod: Pod) -> str:
    return pod.owner_uid or pod.uid
