"""The model's parts, wired together. Kubelet, evictors and balancer controllers: the sandbox's."""

from unittest.mock import patch

from lastcall_sandbox.cluster.autoscaler import Autoscaler
from lastcall_sandbox.cluster.controller import BalancerController
from lastcall_sandbox.cluster.definitions import definition
from lastcall_sandbox.cluster.drainers import Drainers
from lastcall_sandbox.cluster.evictions import Evictions
from lastcall_sandbox.cluster.ip_controller import IpController
from lastcall_sandbox.cluster.kubelet import Kubelet
from tests.handover.model.budgets import Budgets
from tests.handover.model.clients import ModelAdmin
from tests.handover.model.daemon_sets import DaemonSets
from tests.handover.model.deployments import Deployments
from tests.handover.model.endpoint_slices import EndpointSlices
from tests.handover.model.jobs import Jobs
from tests.handover.model.node_lifecycle import NodeLifecycle
from tests.handover.model.replica_sets import ReplicaSets
from tests.handover.model.stateful_sets import StatefulSets
from tests.handover.model.store import Store
from tests.simulation.world import _OneThread

CONTROLLERS = Deployments, ReplicaSets, StatefulSets, DaemonSets, Jobs, Budgets, EndpointSlices
_EVICTORS_THREADS = "lastcall_sandbox.cluster.evictions.ThreadPoolExecutor"


class ModelCluster:
    """Has the attributes of the sandbox's Cluster that a play uses."""

    namespace = "shop"

    def __init__(self, stack, clock, random):
        self.store = store = Store(clock, random)
        self.admin = ModelAdmin(store)
        self.pods, self.slices = store["Pod"], store["EndpointSlice"]
        self.nodes, self.services = store["Node"], store["Service"]
        self.kubelet = Kubelet(self.admin, clock, clock, self.pods)
        self.kubelet.backdates_readiness = False
        self.controller = BalancerController(clock, self.nodes)
        self.ip_controller = IpController(stack, self.admin, clock, self.slices, self.pods)
        self.evictions = Evictions(self.admin, clock, clock, self.pods)
        self.drainers, self.autoscaler = Drainers(self.evictions), Autoscaler(self.evictions)
        stack.enter_context(patch(_EVICTORS_THREADS, lambda workers, name: _OneThread(workers)))
        for controller in (*CONTROLLERS, NodeLifecycle):
            controller(store)
        self.admin.request("POST", "/api/v1/namespaces", {"metadata": {"name": self.namespace}})

    def define(self, api_version, kind):
        self.admin.create(definition(api_version, kind, "Cluster"))

    def node(self, name):
        return self.nodes.get(None, name)

    def join(self, name, instance_id, labels=None):
        node = {
            "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name} | (labels or {})},
            "spec": {"providerID": f"aws:///a/{instance_id}"},
            "status": {
                "allocatable": {"pods": "110"},
                "conditions": [{"type": "Ready", "status": "True"}],
            },
        }
        self.admin.request("POST", "/api/v1/nodes", node)

    def forget(self, name):
        """What the cloud controller and the pod garbage collector do once an instance is off."""
        self.admin.attempt("DELETE", f"/api/v1/nodes/{name}")
        for pod in self.admin.items("/api/v1/pods", fieldSelector=f"spec.nodeName={name}"):
            self.admin.remove_now(pod)
