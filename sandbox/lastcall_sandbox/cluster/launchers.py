"""Simulates how cluster-autoscaler and Karpenter add nodes. Each new node is for one pod."""

from collections.abc import Callable, Iterable

from lastcall_sandbox.cluster.admin import Json, path_of
from lastcall_sandbox.cluster.cluster import Cluster
from lastcall_sandbox.cluster.controller import KARPENTER_TAINT
from lastcall_sandbox.cluster.drainers import is_daemon
from lastcall_sandbox.cluster.evictions import annotation
from lastcall_sandbox.cluster.karpenter_nodes import API, POOL_LABEL, protected_until
from lastcall_sandbox.timing import Timers

BOOT_TIME = 45.0
_SCAN_EVERY = 10.0
_FIRST_SCAN = 4.5  # Otherwise every scan would coincide with a scenario's lifecycle hook.
_ENABLED = "k8s.io/cluster-autoscaler-enabled"


class Launcher:
    """Launches a node for each pod that fits on no node that exists or is booting."""

    def __init__(self, cluster: Cluster, timers: Timers, add_node: Callable[[], str]) -> None:
        self.bought: list[str] = []  # The launched nodes' names, for nodes that have one yet.
        self._cluster = cluster
        self._timers = timers
        self._add_node = add_node
        self._booting = 0  # Karpenter's nodes that have not joined yet.
        timers.after(_FIRST_SCAN, self._scan)

    def _lacking(self, pods: list[Json]) -> int:
        raise NotImplementedError

    def _launch(self) -> None:
        raise NotImplementedError

    def _scan(self) -> None:
        pods = [
            pod
            for pod in self._cluster.pods.all()
            if "deletionTimestamp" not in pod["metadata"] and not is_daemon(pod)
            if pod["status"].get("phase") not in ("Succeeded", "Failed")
        ]
        for _ in range(self._lacking(pods)):
            self._launch()
        self._timers.after(_SCAN_EVERY, self._scan)


class GroupLauncher(Launcher):
    """Adds nodes as cluster-autoscaler does.

    `add_node` raises a group's capacity, and returns the name of the node that will join.

    The autoscaler expects as many new nodes as the group lacks ready Nodes. A node that a lifecycle
    hook holds is still ready, so it hides one launch, unless an annotation takes it out of the
    count.
    """

    def __init__(
        self,
        cluster: Cluster,
        timers: Timers,
        add_node: Callable[[], str],
        held_nodes: Callable[[], Iterable[str]],
    ) -> None:
        super().__init__(cluster, timers, add_node)
        self._held_nodes = held_nodes

    def _lacking(self, pods: list[Json]) -> int:
        held = set(self._held_nodes())
        nodes = {node["metadata"]["name"]: node for node in self._cluster.nodes.all()}
        hiding = sum(annotation(nodes[name], _ENABLED) != "false" for name in held & nodes.keys())
        coming = len(set(self.bought) - nodes.keys())
        return len(_pending(pods)) - max(0, coming - hiding)

    def _launch(self) -> None:
        self.bought.append(self._add_node())


class KarpenterLauncher(Launcher):
    """Adds nodes as Karpenter does. `add_node` joins a node at once, and returns its name.

    Karpenter also wants room for each pod of a node that it is removing, unless a do-not-disrupt
    annotation protects that pod.
    """

    def _lacking(self, pods: list[Json]) -> int:
        now = self._cluster.evictions.clock.now()
        used = {pod["spec"].get("nodeName") for pod in pods}
        leaving = {
            node["metadata"]["name"] for node in self._cluster.nodes.all() if _is_leaving(node)
        }
        moving = [
            pod
            for pod in pods
            if pod["spec"].get("nodeName") in leaving and protected_until(pod) <= now
            if pod["metadata"].get("ownerReferences")
        ]
        return len(_pending(pods)) + len(moving) - self._booting - len(set(self.bought) - used)

    def _launch(self) -> None:
        admin = self._cluster.admin
        self._booting += 1
        name = f"launching-{len(self.bought) + self._booting}"
        claim = admin.create(
            {
                "apiVersion": API,
                "kind": "NodeClaim",
                "metadata": {"name": name, "labels": {POOL_LABEL: "default"}},
                "spec": {"nodeClassRef": {"group": "karpenter.k8s.aws"}},
            }
        )

        def join() -> None:
            self.bought.append(self._add_node())  # With a NodeClaim of its own.
            self._booting -= 1
            admin.attempt("DELETE", path_of(claim))

        self._timers.after(BOOT_TIME, join)


def _pending(pods: list[Json]) -> list[Json]:
    return [pod for pod in pods if "nodeName" not in pod["spec"]]


def _is_leaving(node: Json) -> bool:
    is_tainted = any(taint["key"] == KARPENTER_TAINT for taint in node["spec"].get("taints", []))
    return is_tainted or "deletionTimestamp" in node["metadata"]
