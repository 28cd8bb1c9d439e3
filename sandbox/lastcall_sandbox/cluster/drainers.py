"""Stand-ins for others that empty nodes: `kubectl drain`, and EKS on a managed group."""

from collections.abc import Callable

from lastcall.clock import Clock
from lastcall_sandbox.cluster.admin import Admin, Json, RefusedError, pod_path
from lastcall_sandbox.timing import Timers

_RETRY = 0.5
_EKS_PATIENCE = 15 * 60


class Drainers:
    def __init__(self, admin: Admin, clock: Clock, timers: Timers) -> None:
        self._admin = admin
        self._clock = clock
        self._timers = timers

    def drain_as_kubectl(
        self, node: str, then: Callable[[], object], give_up_at: float | None = None
    ) -> None:
        self._admin.attempt("PATCH", f"/api/v1/nodes/{node}", {"spec": {"unschedulable": True}})
        self.drain(node, then, give_up_at)

    def drain_as_eks(self, node: str, then: Callable[[], object]) -> None:
        self.drain_as_kubectl(node, then, self._clock.now() + _EKS_PATIENCE)

    def drain(self, node: str, then: Callable[[], object], give_up_at: float | None = None) -> None:
        """Evicts all but DaemonSets at once, as `kubectl drain --force` does, and waits."""
        pods = [pod for pod in self._pods(node) if not is_daemon(pod)]
        if not pods or (give_up_at is not None and self._clock.now() >= give_up_at):
            then()
            return
        for pod in pods:
            if "deletionTimestamp" not in pod["metadata"]:
                evict(self._admin, pod)
        self._timers.after(_RETRY, lambda: self.drain(node, then, give_up_at))

    def _pods(self, node: str) -> list[Json]:
        return self._admin.items("/api/v1/pods", fieldSelector=f"spec.nodeName={node}")


def evict(admin: Admin, pod: Json) -> None:
    """A budget's refusal is no error."""
    name = pod["metadata"]["name"]
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
    try:
        admin.attempt("POST", pod_path(pod) + "/eviction", eviction)
    except RefusedError as error:
        if error.status != 429:
            raise


def is_daemon(pod: Json) -> bool:
    return any(each["kind"] == "DaemonSet" for each in pod["metadata"].get("ownerReferences", []))
