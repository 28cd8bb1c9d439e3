"""The model's parts, wired together. The kubelet and balancer controllers are the sandbox's own."""

from lastcall_sandbox.cluster.controller import BalancerController
from lastcall_sandbox.cluster.ip_controller import IpController
from lastcall_sandbox.cluster.kubelet import Kubelet
from tests.handover.model.budgets import Budgets
from tests.handover.model.clients import ModelAdmin
from tests.handover.model.daemon_sets import DaemonSets
from tests.handover.model.deployments import Deployments
from tests.handover.model.endpoint_slices import EndpointSlices
from tests.handover.model.jobs import Jobs
from tests.handover.model.replica_sets import ReplicaSets
from tests.handover.model.stateful_sets import StatefulSets
from tests.handover.model.store import Store

CONTROLLERS = Deployments, ReplicaSets, StatefulSets, DaemonSets, Jobs, Budgets, EndpointSlices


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
        self.ip_controller = IpController(stack, self.admin, clock, self.slices)
        for controller in CONTROLLERS:
            controller(store)
        self.admin.request("POST", "/api/v1/namespaces", {"metadata": {"name": self.namespace}})

    def join(self, name, instance_id):
        node = {
            "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name}},
            "spec": {"providerID": f"aws:///a/{instance_id}"},
            "status": {
                "allocatable": {"pods": "110"},
                "conditions": [{"type": "Ready", "status": "True"}],
            },
        }
        self.admin.request("POST", "/api/v1/nodes", node)

    def forget(self, name):
        """What the cloud controller and the pod garbage collector do once an instance is off."""
        self.admin.request("DELETE", f"/api/v1/nodes/{name}")
        for pod in self.admin.items("/api/v1/pods", fieldSelector=f"spec.nodeName={name}"):
            self.admin.remove_now(pod)
