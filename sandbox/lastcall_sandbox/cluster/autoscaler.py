"""A stand-in for cluster-autoscaler's scale-down. It knows nothing of lastcall's annotations."""

from collections.abc import Callable
from dataclasses import dataclass

from lastcall.clock import Clock
from lastcall_sandbox.cluster.admin import Admin, Json, RefusedError
from lastcall_sandbox.cluster.controller import AUTOSCALER_TAINT
from lastcall_sandbox.cluster.drainers import evict, is_daemon
from lastcall_sandbox.timing import Timers

_RETRY = 0.5
_SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"


@dataclass
class Removal:
    node: str
    terminate: Callable[[], object]
    called_off: bool = False
    evicting_since: float | None = None


class Autoscaler:
    """Taints and cordons, sleeps, lists the pods again, evicts the owned ones, and terminates."""

    def __init__(self, admin: Admin, clock: Clock, timers: Timers) -> None:
        self.delay_after_taint = 5.0  # These three are its flags, at their defaults in 1.34.
        self.cordons = True
        self.evicts_daemonsets = True
        self.eviction_time = 120.0  # After refusals for this long, it gives the node up.
        self._admin = admin
        self._clock = clock
        self._timers = timers

    def taint(self, node: str) -> None:
        """Only adds its taint: no cordon, and nothing follows."""
        self._mark(node, tainted=True, cordons=False)

    def remove(self, node: str, terminate: Callable[[], object]) -> Removal:
        self._mark(node, tainted=True, cordons=self.cordons)
        removal = Removal(node, terminate)
        self._timers.after(self.delay_after_taint, lambda: self._drain(removal))
        return removal

    def call_off(self, removal: Removal) -> None:
        """As after a failure or a restart. It uncordons, whoever had cordoned."""
        removal.called_off = True
        self._mark(removal.node, tainted=False, cordons=self.cordons)

    def _mark(self, node: str, *, tainted: bool, cordons: bool) -> None:
        now = str(int(self._clock.now()))
        taints = [{"key": AUTOSCALER_TAINT, "value": now, "effect": "NoSchedule"}] * tainted
        path = f"/api/v1/nodes/{node}"
        for _ in range(10):
            found = self._admin.request("GET", path)
            others = [t for t in found["spec"].get("taints", []) if t["key"] != AUTOSCALER_TAINT]
            spec: Json = {"taints": others + taints}
            spec |= {"unschedulable": tainted} if cordons else {}
            guard = {"resourceVersion": found["metadata"]["resourceVersion"]}
            try:
                self._admin.request("PATCH", path, {"metadata": guard, "spec": spec})
            except RefusedError as error:
                if error.status != 409:
                    raise
            else:
                return

    def _drain(self, removal: Removal) -> None:
        if removal.called_off:
            return
        now = self._clock.now()
        pods = self._admin.items("/api/v1/pods", fieldSelector=f"spec.nodeName={removal.node}")
        if removal.evicting_since is None:
            removal.evicting_since = now
            for pod in filter(is_daemon, pods if self.evicts_daemonsets else []):
                evict(self._admin, pod)
        movable = [pod for pod in pods if _is_movable(pod)]
        untold = [pod for pod in movable if "deletionTimestamp" not in pod["metadata"]]
        if not movable:
            removal.terminate()
        elif untold and now > removal.evicting_since + self.eviction_time:
            self.call_off(removal)
        else:
            for pod in untold:
                evict(self._admin, pod)
            self._timers.after(_RETRY, lambda: self._drain(removal))


def _is_movable(pod: Json) -> bool:
    metadata = pod["metadata"]
    is_owned = any(owner.get("controller") for owner in metadata.get("ownerReferences", []))
    is_safe = metadata.get("annotations", {}).get(_SAFE_TO_EVICT) == "true"
    has_ended = pod["status"]["phase"] in ("Succeeded", "Failed")
    return (is_owned or is_safe) and not is_daemon(pod) and not has_ended
