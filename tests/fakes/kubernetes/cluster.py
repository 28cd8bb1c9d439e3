"""Joins the model to the sandbox's kubelet, evictors and balancer controllers, on one thread."""

import random

from lastcall_sandbox.cluster.autoscaler import Autoscaler
from lastcall_sandbox.cluster.controller import BalancerController
from lastcall_sandbox.cluster.definitions import definition
from lastcall_sandbox.cluster.drainers import Drainers
from lastcall_sandbox.cluster.evictions import Evictions
from lastcall_sandbox.cluster.ip_controller import IpController
from lastcall_sandbox.cluster.kubelet import Kubelet
from tests.fakes.kubernetes.clients import AdminClient
from tests.fakes.kubernetes.server import ApiServer


class ModelCluster:
    """Has the same attributes as the sandbox's Cluster, so that a scenario can play on either."""

    namespace = "shop"

    def __init__(self, exits, clock, controllers, on_bug):
        self.server = ApiServer(clock, random.Random(0), on_bug)
        self.store = self.server.store
        self.admin = AdminClient(self.server)
        self.pods = self.store["Pod"]
        self.slices = self.store["EndpointSlice"]
        self.nodes = self.store["Node"]
        self.services = self.store["Service"]
        self.kubelet = Kubelet(self.admin, clock, clock, self.pods)
        self.kubelet.backdates_readiness = False
        self.controller = BalancerController(clock, self.nodes)
        self.ip_controller = IpController(exits, self.admin, clock, self.slices, self.pods)
        self.evictions = Evictions(self.admin, clock, clock, self.pods)
        self.drainers = Drainers(self.evictions)
        self.autoscaler = Autoscaler(self.evictions)
        self.server.start(controllers)
        self.admin.request("POST", "/api/v1/namespaces", {"metadata": {"name": self.namespace}})

    def define(self, api_version, kind):
        """Serves a cluster-wide custom resource from now on."""
        self.admin.create(definition(api_version, kind, "Cluster"))

    def node(self, name):
        return self.nodes.get(None, name)

    def join(self, name, instance_id, labels=None):
        """Registers a Node, as its kubelet does."""
        node = {
            "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name} | (labels or {})},
            "spec": {"providerID": f"aws:///a/{instance_id}"},
            "status": {
                "allocatable": {"pods": "110"},
                "conditions": [{"type": "Ready", "status": "True"}],
                "nodeInfo": self._new_boot(),
            },
        }
        self.admin.request("POST", "/api/v1/nodes", node)

    def reboot(self, name):
        """Reports a new boot of the Node, if the Node is still there."""
        patch = {"status": {"nodeInfo": self._new_boot()}}
        self.admin.attempt("PATCH", f"/api/v1/nodes/{name}/status", patch)

    def forget(self, name):
        """Removes a Node and its pods, as Kubernetes does once the instance is off."""
        self.admin.attempt("DELETE", f"/api/v1/nodes/{name}")
        for pod in self.admin.items("/api/v1/pods", fieldSelector=f"spec.nodeName={name}"):
            self.admin.remove_now(pod)

    def _new_boot(self):
        return {"bootID": str(self.store.clock.now())}
