"""Nodes and pods in memory. It is a model for a pass's order and timing, and nothing else.

What Kubernetes really does is tested on the real control plane.
"""

import json
import math
from dataclasses import dataclass, field

import urllib3

from lastcall.clock import format_time
from lastcall.drain.model.marks import TAINT
from lastcall.kube.client import Kube

KINDS = {
    "app": ("ReplicaSet", {}),
    "budgeted": ("ReplicaSet", {}),
    "critical": ("ReplicaSet", {"priorityClassName": "system-cluster-critical"}),
    "edge": ("ReplicaSet", {"hostNetwork": True}),
    "session": (None, {}),
    "daemon": ("DaemonSet", {}),
    "critical-daemon": ("DaemonSet", {"priorityClassName": "system-node-critical"}),
}
# Stopping one of these always does harm.
FRAGILE = {
    "job": ("Job", {"restartPolicy": "OnFailure"}),
    "single": ("Operator", {}),  # The only pod of its Service.
}


@dataclass
class Pod:
    name: str
    kind: str
    node: str
    grace: float
    needs: float  # To stop.
    made_at: float = 0.0
    annotations: dict = field(default_factory=dict)
    offered_at: float | None = None  # Its first eviction, whether or not that was refused.
    signalled_at: float | None = None
    how: str = ""
    gone_at: float = math.inf
    taint_at_signal: bool = False

    @property
    def is_daemon(self):
        return self.kind.endswith("daemon")

    @property
    def is_endpoint(self):
        return self.kind == "single" and self.signalled_at is None

    def manifest(self):
        owner, spec = (KINDS | FRAGILE)[self.kind]
        metadata = {"namespace": "shop", "name": self.name, "uid": self.name}
        metadata |= {"labels": {"pod": self.name}, "creationTimestamp": format_time(self.made_at)}
        if owner:
            metadata["ownerReferences"] = [{"kind": owner, "uid": self.kind, "controller": True}]
        if owner == "Job":
            metadata["ownerReferences"][0]["name"] = self.name
        if self.signalled_at is not None:
            metadata["deletionTimestamp"] = format_time(self.signalled_at + self.grace)
        return {
            "metadata": metadata | {"annotations": self.annotations},
            "spec": {"containers": [], "terminationGracePeriodSeconds": self.grace, **spec}
            | {"nodeName": self.node},
            "status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]},
        }


class Cluster(Kube):
    """The real client, down to where it would open a connection."""

    endpoint = "https://simulated.invalid"

    def __init__(self, clock):
        super().__init__(None)
        self.latency = lambda method, url: 0.0
        self.is_down = False
        self.budget_allows = True
        self.marker = None
        self.nodes, self.pods, self.calls = {}, {}, []
        self._clock = clock

    def add_node(self, name, instance_id):
        metadata = {"name": name, "resourceVersion": "1", "labels": {}, "annotations": {}}
        spec = {"providerID": f"aws:///a/{instance_id}"}
        self.nodes[name] = {"metadata": metadata, "spec": spec}
        self.boot(name)

    def boot(self, name):
        self.nodes[name]["status"] = {
            "conditions": [{"type": "Ready", "status": "True"}],
            "nodeInfo": {"bootID": str(self._clock.now())},
        }

    def living(self, node, at):
        return [pod for pod in self.pods.values() if pod.node == node and pod.gone_at > at]

    def _send(self, method, url, body, query, patience):
        if self.is_down:
            raise urllib3.exceptions.NewConnectionError(None, "Connection refused")
        self.calls.append((method, url))
        latency = self.latency(method, url)
        self._clock.sleep(min(latency, patience))
        if latency > patience:
            raise urllib3.exceptions.ReadTimeoutError(None, url, "Read timed out")
        status, reply = self._answer(method, url.split("/"), body, query)
        return status, json.dumps(reply).encode()

    def _answer(self, method, parts, body, query):
        if parts[-2] == "nodes":
            return self._node(self.nodes.get(parts[-1]), body)
        if parts[-1] == "nodes":
            return 200, {"items": list(self.nodes.values())}
        if parts[-1] == "pods":
            return 200, {"items": [pod.manifest() for pod in self._select(query)]}
        if parts[-1] == "services":
            singles = [pod.name for pod in self.pods.values() if pod.kind == "single"]
            return 200, {"items": list(map(_service, singles))}
        if parts[-1] == "endpointslices":
            return 200, {"items": [_slice(pod) for pod in self.pods.values() if pod.is_endpoint]}
        if parts[-2] == "jobs":
            return 200, {"metadata": {}, "spec": {}}
        if "pods" in parts:
            return self._write_pod(method, self.pods[parts[6]], body)
        if parts[-1] == "lastcall-teardown":
            return (200, {"data": self.marker.to_data()}) if self.marker else _NOT_FOUND
        assert parts[-1] in _EMPTY, parts
        return 200, {"items": []}

    def _select(self, query):
        now = self._clock.now()
        if "fieldSelector" in query:
            return self.living(query["fieldSelector"].partition("=")[2], now)
        return [pod for pod in self.pods.values() if pod.gone_at > now]

    def _node(self, node, patch):
        if node is None:
            return _NOT_FOUND
        if patch is not None:
            metadata = node["metadata"]
            if patch["metadata"]["resourceVersion"] != metadata["resourceVersion"]:
                return 409, {"reason": "Conflict"}
            metadata["resourceVersion"] += "1"
            for key in ("labels", "annotations"):
                metadata[key] = _merged(metadata[key], patch["metadata"][key])
            node["spec"] |= patch["spec"]
        return 200, node

    def _write_pod(self, method, pod, body):
        now = self._clock.now()
        if now >= pod.gone_at:
            return _NOT_FOUND
        if method == "PATCH":
            pod.annotations = _merged(pod.annotations, body["metadata"]["annotations"])
        elif pod.signalled_at is None:
            if method == "POST":
                pod.offered_at = pod.offered_at or now
                if pod.kind == "budgeted" and not self.budget_allows:
                    return 429, {"reason": "TooManyRequests", "message": "The budget is used up"}
            pod.how = "evicted" if method == "POST" else "deleted"
            pod.signalled_at, pod.gone_at = now, now + min(pod.needs, pod.grace)
            pod.taint_at_signal = TAINT in self.nodes[pod.node]["spec"].get("taints", [])
        return 200, {}


def _merged(found, patch):
    return {key: value for key, value in (found | patch).items() if value is not None}


def _service(name):
    return {"metadata": {"namespace": "shop", "name": name}, "spec": {"selector": {"pod": name}}}


def _slice(pod):
    endpoint = {"addresses": [pod.name], "targetRef": {"uid": pod.name}, "nodeName": pod.node}
    return {
        "metadata": {"labels": {"kubernetes.io/service-name": pod.name}},
        "endpoints": [endpoint],
    }


_EMPTY = (
    *("volumeattachments", "events", "targetgroupbindings", "poddisruptionbudgets", "nodeclaims"),
    *("mutatingwebhookconfigurations", "validatingwebhookconfigurations"),
)
_NOT_FOUND = 404, {"reason": "NotFound"}
