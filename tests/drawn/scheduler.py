"""A scheduler for both stages. It knows cordons, taints, room, and anti-affinity by host."""

import math
import threading
from collections import Counter

from lastcall_sandbox.cluster.admin import pod_path
from lastcall_sandbox.cluster.kubelet import APP_LABEL
from lastcall_sandbox.cluster.scheduler import tolerates
from tests.fakes.kubernetes.objects import condition_of, is_finished, name_of, uid_of
from tests.fakes.kubernetes.selectors import selects

_REACTION = 0.02


class Scheduler:
    """A terminating pod keeps its room, and repels as before. A daemon's pod always fits."""

    def __init__(self, cluster, timers):
        self.seats = {}  # By workload: the nodes for its next pods, whatever else holds.
        self.room = {}  # By node: how many pods it can have. The others have no limit.
        self._cluster = cluster
        self._timers = timers
        self._bound = {}  # By UID: the node, which a watch shows only later.
        self._lock = threading.Lock()
        cluster.pods.listeners.append(self._on_change)
        cluster.nodes.listeners.append(self._on_change)

    def pods_on(self, node):
        return [pod for pod in self._pods() if self._node_of(pod) == node]

    def _on_change(self, manifest, deleted):
        is_ours = manifest["metadata"].get("namespace") in (None, self._cluster.namespace)
        if is_ours and self.pods_on(None):
            self._timers.after(_REACTION, self._place_all)

    def _place_all(self):
        with self._lock:
            for pod in self.pods_on(None):
                if node := self._given_node(pod) or self._choose(pod):
                    self._bound[uid_of(pod)] = node
                    binding = {"metadata": {"name": name_of(pod)}, "target": {"name": node}}
                    self._cluster.admin.attempt("POST", pod_path(pod) + "/binding", binding)

    def _given_node(self, pod):
        if pinned := pod["spec"].get("affinity", {}).get("nodeAffinity"):
            (rule,) = pinned["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"]
            return rule["matchFields"][0]["values"][0]
        seats = self.seats.get(pod["metadata"]["labels"][APP_LABEL])
        return seats.pop(0) if seats else None

    def _choose(self, pod):
        nodes = self._cluster.nodes.all()
        objections = {name_of(node): self._objection(pod, node) for node in nodes}
        if fitting := [node for node in nodes if not objections[name_of(node)]]:
            return name_of(min(fitting, key=self._cost))
        counts = sorted(Counter(objections.values()).items())
        reasons = ", ".join(f"{count} {why}" for why, count in counts)
        message = f"0/{len(nodes)} nodes are available: {reasons}."
        if condition_of(pod, "PodScheduled").get("message") != message:
            refusal = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
            patch = {"status": {"conditions": [refusal | {"message": message}]}}
            self._cluster.admin.attempt("PATCH", pod_path(pod) + "/status", patch)
        return None

    def _objection(self, pod, node):
        pods = self.pods_on(name_of(node))
        apart = pod["spec"].get("affinity", {}).get("podAntiAffinity", {})
        rules = apart.get("requiredDuringSchedulingIgnoredDuringExecution", [])
        if node["spec"].get("unschedulable"):
            return "node(s) were unschedulable"
        if any(_repels(taint, pod) for taint in node["spec"].get("taints", [])):
            return "node(s) had untolerated taint(s)"
        if len(pods) >= self.room.get(name_of(node), math.inf):
            return "Insufficient cpu"
        if any(selects(rule["labelSelector"], other) for rule in rules for other in pods):
            return "node(s) didn't match pod anti-affinity rules"
        return ""

    def _cost(self, node):
        return len(node["spec"].get("taints", [])), len(self.pods_on(name_of(node)))

    def _pods(self):
        return [
            pod
            for pod in self._cluster.pods.all()
            if pod["metadata"]["namespace"] == self._cluster.namespace and not is_finished(pod)
        ]

    def _node_of(self, pod):
        return pod["spec"].get("nodeName") or self._bound.get(uid_of(pod))


def _repels(taint, pod):
    is_tolerated = any(
        tolerates(toleration, taint) for toleration in pod["spec"].get("tolerations", [])
    )
    return taint["effect"] != "PreferNoSchedule" and not is_tolerated
