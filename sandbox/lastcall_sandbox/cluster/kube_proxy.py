"""Simulates kube-proxy's rules, which follow the EndpointSlices after a delay."""

from lastcall.clock import Clock
from lastcall_sandbox.cluster.admin import Json, Watch

SYNC_DELAY = 1.0  # The real one syncs once a second at most. This is its slowest.


class KubeProxy:
    """Says where each node would send a connection to a node port."""

    def __init__(self, clock: Clock, services: Watch, slices: Watch) -> None:
        self._clock = clock
        self._services = services
        self._slices = slices
        self._versions: dict[str, list[tuple[float, Json]]] = {}  # Of each slice, oldest first.
        slices.listeners.append(self._on_slice)

    def is_healthy(self, node: str, node_port: int) -> bool:
        """Whether the node passes a load balancer's health check for this node port."""
        service = self._service(node_port)
        if service is None or not _is_local(service):
            return True
        endpoints = _endpoints(service, self._slices.all(), node)
        return any(endpoint["conditions"]["ready"] for endpoint in endpoints)

    def pods_behind(self, node: str, node_port: int) -> list[str]:
        """Returns the UIDs of the pods that may get a new connection to this node port."""
        service = self._service(node_port)
        if service is None:
            return []
        synced = [self._synced(versions) for versions in list(self._versions.values())]
        endpoints = _endpoints(service, synced, node if _is_local(service) else None)
        # With no ready endpoint, it falls back to terminating ones that still serve.
        usable = [endpoint for endpoint in endpoints if endpoint["conditions"]["ready"]]
        usable = usable or [endpoint for endpoint in endpoints if endpoint["conditions"]["serving"]]
        return [endpoint["targetRef"]["uid"] for endpoint in usable]

    def _on_slice(self, new: Json, deleted: bool) -> None:
        uid = new["metadata"]["uid"]
        now = self._clock.now()
        versions = self._versions.get(uid, [])
        in_force = [version for version in versions if version[0] <= now][-1:]
        coming = [version for version in versions if version[0] > now]
        # A new Service works at once, so that a scene can be set quickly.
        due = now + SYNC_DELAY if any(old["endpoints"] for _, old in versions) else 0.0
        self._versions[uid] = [
            *in_force,
            *coming,
            (due, new | {"endpoints": []} if deleted else new),
        ]

    def _synced(self, versions: list[tuple[float, Json]]) -> Json:
        now = self._clock.now()
        return next(version for due, version in reversed(versions) if due <= now)

    def _service(self, node_port: int) -> Json | None:
        for service in self._services.all():
            if any(port.get("nodePort") == node_port for port in service["spec"].get("ports", [])):
                return service
        return None


def _is_local(service: Json) -> bool:
    return bool(service["spec"].get("externalTrafficPolicy") == "Local")


def _endpoints(service: Json, slices: list[Json], node: str | None) -> list[Json]:
    uid = service["metadata"]["uid"]
    return [
        endpoint
        for endpoint_slice in slices
        if any(
            owner["uid"] == uid for owner in endpoint_slice["metadata"].get("ownerReferences", [])
        )
        for endpoint in endpoint_slice["endpoints"] or []
        if node in (None, endpoint.get("nodeName"))
    ]
