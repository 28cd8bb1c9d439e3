"""Simulates controllers that run in the cluster. Each works only while its own pod runs."""

import re
import threading
from collections.abc import Callable
from functools import partial

from lastcall_sandbox.aws.resources import Resources
from lastcall_sandbox.cluster.admin import Admin, Json, RefusedError, Watch, collection, path_of
from lastcall_sandbox.cluster.apps import App
from lastcall_sandbox.cluster.service_balancers import ServiceBalancers, is_refused, target_type
from lastcall_sandbox.timing import Timers

_RETRY = 0.3
_FINALIZERS = {
    "Service": "service.k8s.aws/resources",
    "Ingress": "ingress.k8s.aws/resources",
    "Gateway": "gateway.k8s.aws/alb",
}
_STACK_TAGS = {
    "Service": "service.k8s.aws/stack",
    "Ingress": "ingress.k8s.aws/stack",
    "Gateway": "gateway.k8s.aws.alb/stack",
}
GATEWAY_API = "gateway.networking.k8s.io/v1"


class Operator:
    """A controller whose work waits while `app` has no running pod."""

    def __init__(self, admin: Admin, timers: Timers, app: App) -> None:
        self.app = app
        self._admin = admin
        self._timers = timers
        self._stopped = False
        self._busy = threading.Lock()

    def stop(self) -> None:
        with self._busy:
            self._stopped = True

    def _queue(self, work: Callable[[], bool], delay: float = 0.0) -> None:
        """Runs `work` after `delay`, and again until it returns True."""

        def attempt() -> None:
            with self._busy:
                if not self._stopped and not (self.app.running and work()):
                    self._timers.after(_RETRY, attempt)

        self._timers.after(delay, attempt)


class Provisioner(Operator):
    """Creates load balancers for Services, `alb` Ingresses and Gateways.

    As the AWS Load Balancer Controller does, it adds its finalizer before it creates anything, and
    removes it after it has deleted everything. It honours deletion protection only if an annotation
    asks for that.
    """

    def __init__(
        self, admin: Admin, timers: Timers, app: App, resources: Resources, cluster: str
    ) -> None:
        super().__init__(admin, timers, app)
        self.delete_time = 0.0
        self.made: dict[str, list[str]] = {}  # By the owner's UID. The balancer comes first.
        self.traffic: ServiceBalancers | None = None  # Without it, no balancer has targets.
        self._resources = resources
        self._cluster = cluster
        self._seen: set[tuple[str, bool]] = set()

    def follow(self, watch: Watch) -> None:
        watch.listeners.append(self._on_change)

    def _on_change(self, owner: Json, deleted: bool) -> None:
        spec = owner["spec"]
        metadata = owner["metadata"]
        class_name = spec.get("ingressClassName") or spec.get("gatewayClassName")
        ours = spec.get("type") == "LoadBalancer" or class_name == "alb"
        deleting = "deletionTimestamp" in metadata
        if ours and not deleted and (metadata["uid"], deleting) not in self._seen:
            self._seen.add((metadata["uid"], deleting))
            if deleting:
                self._queue(partial(self._clean_up, owner), self.delete_time)
            elif is_refused(owner):
                self._seen.remove((metadata["uid"], deleting))  # An edit may fix it.
            else:
                self._queue(partial(self._provision, owner))

    def _provision(self, owner: Json) -> bool:
        kind = owner["kind"]
        metadata = owner["metadata"]
        patch = {"metadata": {"uid": metadata["uid"], "finalizers": [_FINALIZERS[kind]]}}
        if self._admin.attempt("PATCH", path_of(owner), patch):
            name = f"k8s-{re.sub('[^a-z0-9]', '', metadata['name'])[:14]}-{metadata['uid'][:8]}"
            tags = {
                "elbv2.k8s.aws/cluster": self._cluster,
                _STACK_TAGS[kind]: f"{metadata['namespace']}/{metadata['name']}",
            }
            resources = self._resources
            front = resources.balancer(
                name, tags, "network" if kind == "Service" else "application"
            )
            group = resources.target_group(name, tags, target_type(owner), front)
            made = [front, group, resources.security_group(name, tags)]
            address = None
            if self.traffic is not None and owner["spec"].get("selector"):
                address = self.traffic.open(owner, group)
            self._publish(owner, resources.host_of(front), address)
            self.made[metadata["uid"]] = made
        return True

    def _publish(self, owner: Json, host: str, address: str | None) -> None:
        """Writes the load balancer's host into the status, with its address as there is no DNS."""
        if owner["kind"] == "Gateway":
            addresses = [{"type": "Hostname", "value": host}]
            self._admin.attempt("PATCH", path_of(owner), {"status": {"addresses": addresses}})
        else:
            status = {
                "loadBalancer": {
                    "ingress": [{"hostname": host} | ({"ip": address} if address else {})]
                }
            }
            self._admin.attempt("PATCH", f"{path_of(owner)}/status", {"status": status})

    def _refuses_to_delete(self, owner: Json) -> bool:
        current = self._admin.attempt("GET", path_of(owner)) or owner
        metadata = current["metadata"]
        if owner["kind"] == "Gateway":
            routes = self._admin.items(collection(GATEWAY_API, "HTTPRoute", metadata["namespace"]))
            parents = (parent for route in routes for parent in route["spec"]["parentRefs"])
            return any(parent["name"] == metadata["name"] for parent in parents)
        return any(
            key.endswith("load-balancer-attributes") and "deletion_protection.enabled=true" in value
            for key, value in metadata.get("annotations", {}).items()
        )

    def _clean_up(self, owner: Json) -> bool:
        made = self.made.get(owner["metadata"]["uid"], [])
        if self._refuses_to_delete(owner):
            return False
        if self.traffic is not None:
            self.traffic.close(owner)
        for key in made:
            self._resources.delete(key)
        self._admin.attempt("PATCH", path_of(owner), {"metadata": {"finalizers": None}})
        return True


class GitOps(Operator):
    """Simulates Argo CD or Flux: creates a tracked Service again whenever it is deleted."""

    def __init__(self, admin: Admin, timers: Timers, app: App, services: Watch) -> None:
        super().__init__(admin, timers, app)
        self.recreated = 0
        self.refusals: list[str] = []
        self._git: dict[str, Json] = {}
        services.listeners.append(self._on_service)

    def track(self, manifest: Json) -> None:
        self._git[path_of(manifest)] = manifest

    def _on_service(self, service: Json, deleted: bool) -> None:
        if deleted and (manifest := self._git.get(path_of(service))):
            self._queue(partial(self._sync, manifest))

    def _sync(self, manifest: Json) -> bool:
        try:
            self._admin.create(manifest)
        except RefusedError as error:
            self.refusals.append(str(error))
            return error.status == 409
        self.recreated += 1
        return True


class CsiDriver(Operator):
    """Simulates the EBS CSI controller: deletes a deleted claim's volume, unless retained."""

    def __init__(
        self, admin: Admin, timers: Timers, app: App, resources: Resources, claims: Watch
    ) -> None:
        super().__init__(admin, timers, app)
        self._resources = resources
        claims.listeners.append(self._on_claim)

    def _on_claim(self, claim: Json, deleted: bool) -> None:
        if deleted:
            self._queue(partial(self._reclaim, claim["spec"].get("volumeName", "none")))

    def _reclaim(self, name: str) -> bool:
        path = f"/api/v1/persistentvolumes/{name}"
        volume = self._admin.attempt("GET", path)
        if volume and volume["spec"]["persistentVolumeReclaimPolicy"] == "Delete":
            self._resources.delete(volume["spec"]["csi"]["volumeHandle"])
            self._admin.attempt("DELETE", path)
        return True
