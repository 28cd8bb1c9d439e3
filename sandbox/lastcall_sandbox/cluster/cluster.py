"""One sandbox's use of the control plane: its watches, its stand-ins, and cleaning up after it."""

import itertools
import time
import uuid
from contextlib import ExitStack
from functools import partial

from lastcall.clock import Clock, format_time
from lastcall_sandbox.aws.account import ZONE
from lastcall_sandbox.cluster.admin import Admin, Json, Watch, collection, pod_path
from lastcall_sandbox.cluster.apps import Apps
from lastcall_sandbox.cluster.autoscaler import Autoscaler
from lastcall_sandbox.cluster.controller import BalancerController
from lastcall_sandbox.cluster.definitions import defined
from lastcall_sandbox.cluster.drainers import Drainers
from lastcall_sandbox.cluster.evictions import Evictions, has_finished
from lastcall_sandbox.cluster.ip_controller import IpController
from lastcall_sandbox.cluster.kubelet import Kubelet
from lastcall_sandbox.cluster.scheduler import SimpleScheduler
from lastcall_sandbox.cluster.teardown import undo_teardown
from lastcall_sandbox.timing import Timers, wait_until

GATE_CONFIGURATION = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/lastcall"
_NAMESPACED = (
    ("apps/v1", "Deployment"),
    ("apps/v1", "DaemonSet"),
    ("apps/v1", "StatefulSet"),
    ("batch/v1", "Job"),
    ("apps/v1", "ReplicaSet"),
    ("policy/v1", "PodDisruptionBudget"),
    ("networking.k8s.io/v1", "NetworkPolicy"),
    ("v1", "Service"),
)
_CLUSTER_WIDE = (("v1", "Node"), ("storage.k8s.io/v1", "VolumeAttachment"))
# The pod garbage collector's wait. A pod that was running goes at once, to keep scenes short.
_COLLECTED_AFTER = 40.0
_MOST_ROUNDS = 20  # Limits `catch_up` in a cluster that never stops changing.
_numbers = itertools.count(1)
_namespaces = itertools.count(1)


class Cluster:
    """The watches on the control plane, and the stand-ins that they feed, for one sandbox."""

    def __init__(
        self, stack: ExitStack, admin: Admin, clock: Clock, timers: Timers, namespace: str | None
    ) -> None:
        self.admin = admin
        self.reaction = 0.02  # Real seconds in which the controllers answer a write.
        self._stack = stack
        self._clock = clock
        self._timers = timers
        self._seen = 0
        self._marker: Json | None = None
        self._defined: set[str] = set()
        self.namespace = namespace or f"shop-{next(_namespaces)}"
        namespaces = collection("v1", "Namespace")
        admin.attempt("POST", namespaces, {"metadata": {"name": self.namespace}})

        self.nodes = self._watch("v1", "Node")
        self.pods = self._watch("v1", "Pod")
        self.services = self._watch("v1", "Service")
        self.slices = self._watch("discovery.k8s.io/v1", "EndpointSlice")
        self.kubelet = Kubelet(admin, clock, timers, self.pods)
        self.scheduler = SimpleScheduler(admin, timers, self.nodes, self.pods)
        self.controller = BalancerController(timers, self.nodes)
        self.ip_controller = IpController(stack, admin, timers, self.slices, self.pods)
        self.evictions = Evictions(admin, clock, timers, self.pods)
        self.drainers = Drainers(self.evictions)
        self.autoscaler = Autoscaler(self.evictions)
        self.apps = Apps(admin, self.kubelet, self.nodes, self.namespace)

    def join(self, name: str, instance_id: str, labels: dict[str, str] | None = None) -> None:
        """Registers a Node as its kubelet does. If the Node still exists, reports a new boot."""
        self.kubelet.silent.discard(name)
        now = format_time(self._clock.now())
        node = {
            "metadata": {
                "name": name,
                "labels": {"kubernetes.io/hostname": name, **(labels or {})},
            },
            "spec": {"providerID": f"aws:///{ZONE}/{instance_id}"},
            "status": {
                "allocatable": {"cpu": "2", "memory": "8Gi", "pods": "250"},
                "conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": now}],
                "nodeInfo": {"kubeletVersion": "v1.34.3", "bootID": str(uuid.uuid4())},
            },
        }
        if created := self.admin.attempt("POST", "/api/v1/nodes", node):
            version = int(created["metadata"]["resourceVersion"])
            wait_until(lambda: self.nodes.version >= version, f"node {name} to be seen")
        else:
            self.admin.attempt("PATCH", f"/api/v1/nodes/{name}/status", {"status": node["status"]})

    def define(self, api_version: str, kind: str) -> None:
        """Installs a cluster-scoped CustomResourceDefinition, unless it is installed already."""
        if kind not in self._defined:
            self._defined.add(kind)
            self._stack.enter_context(defined(self.admin, api_version, kind, "Cluster"))

    def node(self, name: str) -> Json:
        return self.admin.request("GET", f"/api/v1/nodes/{name}")

    def forget(self, name: str, *, keep_node: bool) -> None:
        """Removes a stopped instance's pods, and its Node unless `keep_node` is set.

        On EKS, the cloud controller and the pod garbage collector do this.
        """
        if not keep_node:
            self.admin.attempt("DELETE", f"/api/v1/nodes/{name}")
        else:
            silent = {"type": "Ready", "status": "Unknown"}
            silent["lastTransitionTime"] = format_time(self._clock.now())
            patch = {"status": {"conditions": [silent]}}
            self.admin.attempt("PATCH", f"/api/v1/nodes/{name}/status", patch)
        for pod in self.admin.items("/api/v1/pods", fieldSelector=f"spec.nodeName={name}"):
            if has_finished(pod):
                self._timers.after(_COLLECTED_AFTER, partial(self.admin.remove_now, pod))
            else:
                self.admin.remove_now(pod)

    def catch_up(self) -> None:
        """Returns once the stand-ins have seen every earlier change to a pod.

        The real controllers run in real time, so they get a moment to react after any write.
        """
        for _ in range(_MOST_ROUNDS):
            if self._revision() == self._seen:
                return
            self._seen = self._mark()
            wait_until(lambda: self.pods.version >= self._seen, "the watch on pods to catch up")
            time.sleep(self.reaction)

    def _watch(self, api_version: str, kind: str) -> Watch:
        watch = Watch(self.admin, collection(api_version, kind), self._timers.fail)
        self._stack.callback(watch.close)
        return watch

    def _revision(self) -> int:
        """Returns etcd's revision, which rises with any write and comes with any list."""
        listed = self.admin.request("GET", collection("v1", "PodTemplate", "kube-public"))
        return int(listed["metadata"]["resourceVersion"])

    def _mark(self) -> int:
        """Writes to a pod that runs nowhere, and returns that write's revision."""
        if self._marker is None:
            containers = [{"name": "none", "image": "none"}]
            spec = {"schedulerName": "none", "containers": containers}
            marker = self.apps.manifest("v1", "Pod", f"marker-{next(_numbers)}", spec)
            marker["metadata"]["namespace"] = "kube-public"
            self._marker = self.admin.create(marker)
        change = {"metadata": {"annotations": {"turn": str(next(_numbers))}}}
        changed = self.admin.request("PATCH", pod_path(self._marker), change)
        return int(changed["metadata"]["resourceVersion"])


def empty(admin: Admin) -> None:
    """Removes what an earlier sandbox left on the control plane."""
    admin.attempt("DELETE", GATE_CONFIGURATION)
    undo_teardown(admin)
    for api_version, kind in _CLUSTER_WIDE:
        admin.request("DELETE", collection(api_version, kind))
    for node in admin.items("/api/v1/nodes"):
        path = f"/api/v1/nodes/{node['metadata']['name']}"
        admin.attempt("PATCH", path, {"metadata": {"finalizers": None}})
    for api_version, kind in _NAMESPACED:
        ours = "metadata.name!=kubernetes"
        everywhere = admin.items(collection(api_version, kind), fieldSelector=ours)
        for namespace in {manifest["metadata"]["namespace"] for manifest in everywhere}:
            path = collection(api_version, kind, namespace)
            options = {"propagationPolicy": "Background"}
            admin.request("DELETE", path, options, fieldSelector=ours)

    def no_pods() -> bool:
        pods = admin.items("/api/v1/pods")
        for pod in pods:
            if pod["metadata"].get("finalizers"):
                admin.attempt("PATCH", pod_path(pod), {"metadata": {"finalizers": None}})
        for namespace in {pod["metadata"]["namespace"] for pod in pods}:
            path = collection("v1", "Pod", namespace)
            admin.request("DELETE", path, {"gracePeriodSeconds": 0})
        return not pods

    wait_until(no_pods, "the previous sandbox's pods to be deleted", timeout=300)
