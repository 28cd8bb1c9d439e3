"""Simulates the scheduler: each pod goes to the emptiest node that it may run on."""

import threading
from collections import Counter

from lastcall_sandbox.cluster.admin import Admin, Json, Watch, pod_path
from lastcall_sandbox.timing import Timers

_CORDON = {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}


class SimpleScheduler:
    """Binds the pending pods of the default scheduler to nodes."""

    def __init__(self, admin: Admin, timers: Timers, nodes: Watch, pods: Watch) -> None:
        self._admin = admin
        self._timers = timers
        self._nodes = nodes
        self._pending: dict[str, Json] = {}
        self._placed: dict[str, str] = {}
        self._load: Counter[str] = Counter()
        self._lock = threading.Lock()
        pods.listeners.append(self._on_pod)
        nodes.listeners.append(self._on_node)

    def _on_pod(self, pod: Json, deleted: bool) -> None:
        uid = pod["metadata"]["uid"]
        spec = pod["spec"]
        with self._lock:
            self._pending.pop(uid, None)
            if deleted:
                self._load[self._placed.pop(uid, "")] -= 1
            elif "nodeName" in spec:
                self._count(uid, spec["nodeName"])
            elif uid not in self._placed and spec["schedulerName"] == "default-scheduler":
                self._pending[uid] = pod
                self._timers.after(0, lambda: self._place(uid))

    def _on_node(self, node: Json, deleted: bool) -> None:
        if not deleted and not node["spec"].get("unschedulable"):
            for uid in list(self._pending):
                self._timers.after(0, lambda uid=uid: self._place(uid))  # type: ignore[misc]

    def _place(self, uid: str) -> None:
        with self._lock:
            pod = self._pending.get(uid)
            if pod is None:
                return
            fitting = {
                node["metadata"]["name"]: _soft_taints(pod, node)
                for node in self._nodes.all()
                if _fits(pod, node)
            }
            if not fitting:
                self._timers.after(0, lambda: self._report_no_node(pod))
                return
            preferred = _named_nodes(pod, "preferred")
            name = min(
                fitting,
                key=lambda node: (fitting[node], node not in preferred, self._load[node], node),
            )
            del self._pending[uid]
            self._count(uid, name)
        binding = {"metadata": {"name": pod["metadata"]["name"]}, "target": {"name": name}}
        self._admin.attempt("POST", pod_path(pod) + "/binding", binding)

    def _report_no_node(self, pod: Json) -> None:
        if not pod["status"].get("conditions"):
            message = f"0/{len(self._nodes.objects)} nodes are available."
            condition = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
            patch = {
                "metadata": {"resourceVersion": pod["metadata"]["resourceVersion"]},
                "status": {"conditions": [condition | {"message": message}]},
            }
            self._admin.attempt("PATCH", pod_path(pod) + "/status", patch)

    def _count(self, uid: str, node: str) -> None:
        if uid not in self._placed:
            self._placed[uid] = node
            self._load[node] += 1


def _fits(pod: Json, node: Json) -> bool:
    spec = pod["spec"]
    required = _named_nodes(pod, "required")
    taints = node["spec"].get("taints", [])
    if node["spec"].get("unschedulable"):
        taints = [*taints, _CORDON]
    return (
        (not required or node["metadata"]["name"] in required)
        and spec.get("nodeSelector", {}).items() <= node["metadata"].get("labels", {}).items()
        and all(
            taint["effect"] == "PreferNoSchedule"
            or any(tolerates(toleration, taint) for toleration in spec.get("tolerations", []))
            for taint in taints
        )
    )


def _soft_taints(pod: Json, node: Json) -> int:
    """Returns how many PreferNoSchedule taints of the node the pod does not tolerate."""
    return sum(
        taint["effect"] == "PreferNoSchedule"
        and not any(
            tolerates(toleration, taint) for toleration in pod["spec"].get("tolerations", [])
        )
        for taint in node["spec"].get("taints", [])
    )


def tolerates(toleration: Json, taint: Json) -> bool:
    return (
        toleration.get("key", taint["key"]) == taint["key"]
        and toleration.get("effect", taint["effect"]) == taint["effect"]
        and (
            toleration.get("operator") == "Exists" or toleration.get("value") == taint.get("value")
        )
    )


def _named_nodes(pod: Json, strength: str) -> set[str]:
    """Returns the node names in the pod's "required" or "preferred" node affinity.

    Only terms on metadata.name are understood, which is how DaemonSets write them.
    """
    affinity = pod["spec"].get("affinity", {}).get("nodeAffinity", {})
    rule = affinity.get(f"{strength}DuringSchedulingIgnoredDuringExecution", [])
    terms = (
        rule["nodeSelectorTerms"]
        if isinstance(rule, dict)
        else [weighted["preference"] for weighted in rule]
    )
    return {
        name for term in terms for field in term.get("matchFields", []) for name in field["values"]
    }
