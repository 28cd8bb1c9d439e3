"""Creates workloads in the sandbox's cluster, and reports what happened to their pods."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypedDict, Unpack

from lastcall_sandbox.cluster.admin import Admin, Json, Watch, path_of
from lastcall_sandbox.cluster.kubelet import (
    APP_LABEL,
    READINESS_GATE,
    SHUTDOWN,
    START,
    Kubelet,
    Life,
)
from lastcall_sandbox.timing import Span, seconds, wait_until


class PodOptions(TypedDict, total=False):
    """How a workload's pods behave. `start`, `pre_stop` and `shutdown` are durations."""

    on: str  # The node that its pods go to, for as long as that node takes pods.
    start: Span
    pre_stop: Span
    shutdown: Span
    grace: Span  # By default, 30s more than the pod needs.
    critical: bool
    serves: bool  # It listens on a real socket.
    probed: bool  # It has a readiness probe, which is the default.
    gated: bool  # It has the load balancer controller's readiness gate.
    labels: Mapping[str, str]
    annotations: Mapping[str, str]
    spec: Mapping[str, Any]  # More fields of the pod's spec.
    host_port: int
    args: Sequence[str]


@dataclass
class App:
    """A workload that a test or demo has created."""

    manifest: Json
    kubelet: Kubelet

    @property
    def name(self) -> str:
        return str(self.manifest["metadata"]["name"])

    @property
    def lives(self) -> list[Life]:
        """The history of every pod that the workload has had, oldest first."""
        lives = list(self.kubelet.lives.values())
        return [life for life in lives if life.app == self.name]

    @property
    def first(self) -> Life:
        return self.lives[0]

    def on(self, node: str) -> list[Life]:
        return [life for life in self.lives if life.node == node]

    @property
    def running(self) -> list[Life]:
        return [life for life in self.lives if life.running]


class Apps:
    """Creates workloads, and returns once their pods are ready.

    The first pods are ready at once. Only later pods take `start` to become ready.
    """

    def __init__(self, admin: Admin, kubelet: Kubelet, nodes: Watch, namespace: str) -> None:
        self.namespace = namespace
        self._admin = admin
        self._kubelet = kubelet
        self._nodes = nodes

    def deployment(self, name: str, replicas: int = 1, **options: Unpack[PodOptions]) -> App:
        return self._replicated("Deployment", name, replicas, {"replicas": replicas}, options)

    def statefulset(self, name: str, **options: Unpack[PodOptions]) -> App:
        return self._replicated("StatefulSet", name, 1, {"serviceName": name}, options)

    def daemonset(self, name: str, **options: Unpack[PodOptions]) -> App:
        return self._replicated("DaemonSet", name, len(self._nodes.objects), {}, options)

    def job(self, name: str, *, retries: int = 6, **options: Unpack[PodOptions]) -> App:
        template = _template(name, options)
        template["spec"]["restartPolicy"] = "Never"
        spec = {"template": template, "backoffLimit": retries}
        return self._start(self.manifest("batch/v1", "Job", name, spec), 1)

    def pod(self, name: str, **options: Unpack[PodOptions]) -> App:
        """Creates a pod that has no owner."""
        template = _template(name, options)
        manifest = self.manifest("v1", "Pod", name, template["spec"])
        manifest["metadata"] |= template["metadata"]
        return self._start(manifest, 1)

    def scale(self, app: App, replicas: int) -> None:
        self._admin.request("PATCH", path_of(app.manifest), {"spec": {"replicas": replicas}})

    def budget(
        self,
        app: App,
        max_unavailable: int | str | None = None,
        *,
        min_available: int | str | None = None,
    ) -> Json:
        """Creates a PodDisruptionBudget for the app, and waits until it has counted the pods."""
        spec = {
            "maxUnavailable": max_unavailable,
            "minAvailable": min_available,
            "selector": {"matchLabels": _selector(app.name)},
        }
        budget = self._admin.create(
            self.manifest("policy/v1", "PodDisruptionBudget", app.name, spec)
        )

        def counted() -> bool:
            status = self._admin.request("GET", path_of(budget))["status"]
            return bool(status.get("currentHealthy", 0) >= len(app.running))

        wait_until(counted, f"the PodDisruptionBudget of {app.name} to count its pods")
        return budget

    def service(self, app: App, *, local: bool = False) -> int:
        """Creates a NodePort Service for the app, and returns its node port."""
        spec = {
            "type": "NodePort",
            "selector": _selector(app.name),
            "ports": [{"port": 80, "targetPort": 8080}],
            "externalTrafficPolicy": "Local" if local else "Cluster",
        }
        service = self._admin.create(self.manifest("v1", "Service", app.name, spec))

        def has_endpoints() -> bool:
            slices = self._admin.items(
                f"/apis/discovery.k8s.io/v1/namespaces/{self.namespace}/endpointslices",
                labelSelector=f"kubernetes.io/service-name={app.name}",
            )
            return sum(len(endpoint_slice["endpoints"] or []) for endpoint_slice in slices) >= len(
                app.running
            )

        wait_until(has_endpoints, f"the endpoints of {app.name}")
        return int(service["spec"]["ports"][0]["nodePort"])

    def manifest(self, api_version: str, kind: str, name: str, spec: Json) -> Json:
        metadata = {"name": name, "namespace": self.namespace}
        return {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec}

    def _replicated(self, kind: str, name: str, pods: int, spec: Json, options: PodOptions) -> App:
        spec |= {"selector": {"matchLabels": _selector(name)}, "template": _template(name, options)}
        return self._start(self.manifest("apps/v1", kind, name, spec), pods)

    def _start(self, manifest: Json, pods: int) -> App:
        name = manifest["metadata"]["name"]
        with self._kubelet.starting_at_once(_selector(name)):
            app = App(self._admin.create(manifest), self._kubelet)
            wait_until(
                lambda: sum(life.pod["status"]["phase"] == "Running" for life in app.lives) >= pods,
                f"{pods} ready pods of {name}",
                timeout=60 + pods / 10,
            )
        return app


def _selector(name: str) -> dict[str, str]:
    return {APP_LABEL: name}


def _template(name: str, options: PodOptions) -> Json:
    start, pre_stop, shutdown = (
        seconds(span)
        for span in (
            options.get("start", 0),
            options.get("pre_stop", 0),
            options.get("shutdown", 0),
        )
    )
    container: Json = {"name": "main", "image": "sandbox.invalid/none"}
    if options.get("probed", True):
        container["readinessProbe"] = {"tcpSocket": {"port": 8080}}
    if "args" in options:
        container["args"] = list(options["args"])
    if pre_stop:
        container["lifecycle"] = {"preStop": {"sleep": {"seconds": int(pre_stop)}}}
    if options.get("serves") or "host_port" in options:
        container["ports"] = [{"containerPort": 8080, "hostPort": options.get("host_port", 0)}]
    spec: Json = {
        "containers": [container],
        "terminationGracePeriodSeconds": int(
            seconds(options.get("grace", pre_stop + shutdown + 30))
        ),
    }
    if options.get("gated"):
        spec["readinessGates"] = [{"conditionType": READINESS_GATE}]
    if options.get("critical"):
        spec["priorityClassName"] = "system-node-critical"
    if node := options.get("on"):
        term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
        preferred = [{"weight": 100, "preference": term}]
        spec["affinity"] = {
            "nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preferred}
        }
    annotations = {START: f"{start}s", SHUTDOWN: f"{shutdown}s", **options.get("annotations", {})}
    labels = {**_selector(name), **options.get("labels", {})}
    return {
        "metadata": {"labels": labels, "annotations": annotations},
        "spec": spec | dict(options.get("spec", {})),
    }
