"""Simulates the AWS Load Balancer Controller, for target groups whose targets are pods."""

import threading
from contextlib import ExitStack
from functools import partial

from lastcall_sandbox.aws.balancers import Pool
from lastcall_sandbox.cluster.admin import Admin, Json, Watch, collection
from lastcall_sandbox.cluster.apps import App
from lastcall_sandbox.cluster.definitions import defined
from lastcall_sandbox.cluster.kubelet import READINESS_GATE
from lastcall_sandbox.timing import Timers

_API = "elbv2.k8s.aws/v1beta1"
_KIND = "TargetGroupBinding"
_GATE_POLL = 15.0
_CACHE_TIME = 300.0  # For this long the controller does not read a healthy target again.


class IpController:
    """Makes a target group match its Service's endpoints, `lag` seconds after those change.

    The controller registers ready pods, and pods whose containers are ready and that are not
    terminating. It also registers a target again that someone else deregistered, unless its cache
    hides that. Each registration sets the pod's readiness gate to False, until a poll finds the
    target healthy.
    """

    def __init__(
        self, stack: ExitStack, admin: Admin, timers: Timers, slices: Watch, pods: Watch
    ) -> None:
        self.lag = 0.5
        self._stack = stack.enter_context(ExitStack())
        self._admin = admin
        self._timers = timers
        self._slices = slices
        self._pools: dict[tuple[str, str], Pool] = {}  # By the Service's namespace and name.
        self._caches: dict[str, tuple[float, set[str]]] = {}  # By pool: when, and who is healthy.
        self._is_installed = False
        self._lock = threading.Lock()
        slices.listeners.append(self._on_slice)
        pods.listeners.append(self._on_pod)

    def install(self) -> None:
        """Defines TargetGroupBinding, for as long as this sandbox lasts."""
        if not self._is_installed:
            self._is_installed = True
            self._stack.enter_context(defined(self._admin, _API, _KIND))

    def bind(self, pool: Pool, app: App) -> None:
        """Binds the pool to the app's Service, with the app's running pods as healthy targets."""
        for life in app.running:
            pool.register(life.address, pool.port, healthy=True)
        self._bind(pool, app.manifest["metadata"]["namespace"], app.name)

    def bind_service(self, pool: Pool, namespace: str, name: str) -> None:
        """Binds the pool to a Service. The targets must pass their health checks first."""
        self._bind(pool, namespace, name)
        self._reconcile((namespace, name))

    def unbind(self, pool: Pool) -> None:
        with self._lock:
            for namespace, name in [key for key, bound in self._pools.items() if bound is pool]:
                del self._pools[namespace, name]
                self._admin.attempt("DELETE", f"{collection(_API, _KIND, namespace)}/{pool.name}")

    def _bind(self, pool: Pool, namespace: str, name: str) -> None:
        self.install()
        service = {"name": name, "port": 80}
        spec = {"targetGroupARN": pool.id, "targetType": "ip", "serviceRef": service}
        metadata = {"name": pool.name, "namespace": namespace}
        self._admin.create({"apiVersion": _API, "kind": _KIND, "metadata": metadata, "spec": spec})
        self._pools[namespace, name] = pool

    def _on_slice(self, endpoint_slice: Json, deleted: bool) -> None:
        key = _service_of(endpoint_slice)
        if key in self._pools:
            self._timers.after(self.lag, lambda: self._reconcile(key))

    def _on_pod(self, pod: Json, deleted: bool) -> None:
        """Reconciles when a pod waits only for its readiness gate, as no endpoint changes then."""
        conditions = pod["status"].get("conditions") or []
        if any(condition.get("reason") == "ReadinessGatesNotReady" for condition in conditions):
            for key in [key for key in self._pools if key[0] == pod["metadata"]["namespace"]]:
                self._timers.after(self.lag, partial(self._reconcile, key))

    def _reconcile(self, key: tuple[str, str]) -> None:
        with self._lock:
            pool = self._pools.get(key)
            if pool is None:
                return
            wanted = {
                endpoint["addresses"][0]: endpoint["targetRef"]["name"]
                for endpoint_slice in self._slices.all()
                if _service_of(endpoint_slice) == key
                for endpoint in endpoint_slice["endpoints"] or []
                if self._is_wanted(key[0], endpoint)
            }
            healthy = self._cached_as_healthy(pool)
            registered = healthy | {
                target.instance_id for target in pool.listed() if not target.leaving
            }
            for address in sorted(registered - wanted.keys()):
                healthy.discard(address)
                pool.deregister(address, pool.port, by="controller")
            for address in sorted(wanted.keys() - registered):
                pool.register(address, pool.port)
                path = f"{collection('v1', 'Pod', key[0])}/{wanted[address]}"
                self._timers.after(0, partial(self._set_gate, pool, address, path))

    def _set_gate(self, pool: Pool, address: str, path: str) -> None:
        """Sets the pod's readiness gate to the target's health, and polls while that is False."""
        pod = self._admin.attempt("GET", path)
        if not (pod and pod["spec"].get("readinessGates")) or pod["status"].get("podIP") != address:
            return
        is_open = any(
            target.health == "healthy" and not target.leaving for target in pool.of(address)
        )
        others = [
            condition
            for condition in pod["status"]["conditions"]
            if condition["type"] != READINESS_GATE
        ]
        patch = {
            "metadata": {"resourceVersion": pod["metadata"]["resourceVersion"]},
            "status": {"conditions": [*others, {"type": READINESS_GATE, "status": str(is_open)}]},
        }
        is_written = self._admin.attempt("PATCH", path + "/status", patch)
        if not (is_open and is_written):
            again = partial(self._set_gate, pool, address, path)
            self._timers.after(_GATE_POLL if is_written else self.lag, again)

    def _is_wanted(self, namespace: str, endpoint: Json) -> bool:
        conditions = endpoint["conditions"]
        if conditions["ready"] or conditions.get("terminating"):
            return bool(conditions["ready"])
        path = f"{collection('v1', 'Pod', namespace)}/{endpoint['targetRef']['name']}"
        pod = self._admin.attempt("GET", path)
        return pod is not None and any(
            (condition["type"], condition["status"]) == ("ContainersReady", "True")
            for condition in pod["status"].get("conditions") or []
        )

    def _cached_as_healthy(self, pool: Pool) -> set[str]:
        now = pool.clock.now()
        if pool.id not in self._caches or now >= self._caches[pool.id][0] + _CACHE_TIME:
            self._caches[pool.id] = now, set()
        healthy = self._caches[pool.id][1]
        healthy.update(
            target.instance_id
            for target in pool.listed()
            if target.health == "healthy" and not target.leaving
        )
        return healthy


def _service_of(endpoint_slice: Json) -> tuple[str, str]:
    metadata = endpoint_slice["metadata"]
    return metadata["namespace"], metadata.get("labels", {}).get("kubernetes.io/service-name", "")
