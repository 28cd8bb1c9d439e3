"""Simulates Karpenter's removal of one node. It never cordons, and waits for no load balancer."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from lastcall.clock import format_time, parse_time
from lastcall_sandbox.aws.account import ZONE
from lastcall_sandbox.cluster.admin import Json, RefusedError, path_of, pod_path
from lastcall_sandbox.cluster.cluster import Cluster
from lastcall_sandbox.cluster.controller import EXCLUDE_LABEL, KARPENTER_TAINT
from lastcall_sandbox.cluster.drainers import is_daemon
from lastcall_sandbox.cluster.evictions import (
    ACCEPTED,
    CONFLICT,
    NOT_FOUND,
    Ending,
    NodeRemoval,
    Pause,
    Steps,
    annotation,
    has_finished,
    is_mirror,
    is_terminating,
    uid_of,
)
from lastcall_sandbox.cluster.scheduler import tolerates
from lastcall_sandbox.errors import SandboxError
from lastcall_sandbox.timing import Task, Timers

API = "karpenter.sh/v1"
POOL_LABEL = "karpenter.sh/nodepool"
FINALIZER = "karpenter.sh/termination"
KARPENTER_USER = "system:serviceaccount:kube-system:karpenter"
_TAINT = {"key": KARPENTER_TAINT, "effect": "NoSchedule"}
_DEADLINE = "karpenter.sh/nodeclaim-termination-timestamp"
DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
_CRITICAL = ("system-cluster-critical", "system-node-critical")
_STUCK = 60.0  # It stops waiting for a pod this long after the pod should have gone.
_REQUEUE = 1.0
_UNITS = {"h": 3600.0, "ms": 0.001, "m": 60.0, "s": 1.0}
_DURATION_PART = re.compile(rf"([0-9]*\.?[0-9]+)({'|'.join(_UNITS)})")


@dataclass
class _Claim:
    manifest: Json
    terminate: Task
    removal: NodeRemoval | None = None
    is_deleted: bool = False
    deadline: float = math.inf
    # By the pod's UID:
    next_try: dict[str, float] = field(default_factory=dict)
    backoff: dict[str, float] = field(default_factory=dict)
    stuck_at: dict[str, float] = field(default_factory=dict)


class KarpenterNodes:
    """Creates nodes that have a NodeClaim, and disrupts them as Karpenter does."""

    def __init__(self, cluster: Cluster, timers: Timers) -> None:
        self.termination_delay = 5.0  # From the last pod to the end of the instance.
        self._cluster = cluster
        self._timers = timers
        self._admin = cluster.admin
        self._evictions = cluster.evictions
        self._now: Callable[[], float] = cluster.evictions.clock.now
        self._claims: dict[str, _Claim] = {}  # By node.
        cluster.define(API, "NodeClaim")
        cluster.nodes.listeners.append(self._on_node)

    def register(
        self, node: str, instance_id: str, labels: dict[str, str], terminate: Task
    ) -> None:
        """Creates a NodeClaim, and the Node that it owns."""
        name = f"{labels[POOL_LABEL]}-{instance_id[-5:]}"
        claim = self._admin.create(
            {
                "apiVersion": API,
                "kind": "NodeClaim",
                "metadata": {"name": name, "labels": labels, "finalizers": [FINALIZER]},
                "spec": {"nodeClassRef": {"group": "karpenter.k8s.aws"}},
                "status": {"nodeName": node, "providerID": f"aws:///{ZONE}/{instance_id}"},
            }
        )
        self._claims[node] = _Claim(claim, terminate)
        self._cluster.join(node, instance_id, labels)
        owner = {"apiVersion": API, "kind": "NodeClaim", "name": name, "uid": uid_of(claim)}
        metadata = {
            "finalizers": [FINALIZER],
            "ownerReferences": [owner | {"blockOwnerDeletion": True}],
        }
        self._evictions.patch_node(node, {"metadata": metadata})

    def disrupt(
        self, node: str, grace: float | None, replacement_time: float, *, taints_late: bool = False
    ) -> NodeRemoval:
        """Starts to remove the node. That can be called off during `replacement_time`.

        `grace` is the NodeClaim's terminationGracePeriod. `taints_late` is for an expiry, an
        interruption or `kubectl delete nodeclaim`. These wait for no replacement, and the taint
        comes only once the Node is deleted.
        """
        if taints_late and replacement_time:
            raise SandboxError("Karpenter waits for a replacement only with its taint on the node")
        removal = self._new_removal(node)
        self._evictions.play(removal, self._disrupt(removal, grace, replacement_time, taints_late))
        return removal

    def removal_of(self, node: str) -> NodeRemoval | None:
        """Returns the node's latest removal, even if someone else began it by deleting the Node."""
        return self._claims[node].removal

    def release(self, node: str) -> None:
        """Removes Karpenter's finalizers from a Node and NodeClaim whose instance is gone."""
        if claim := self._claims.get(node):
            claim.is_deleted = True
            self._admin.attempt("DELETE", path_of(claim.manifest))
            for path in (f"/api/v1/nodes/{node}", path_of(claim.manifest)):
                self._admin.attempt("PATCH", path, {"metadata": {"finalizers": None}})
            if claim.removal is not None:
                claim.removal.end(Ending.STOPPED, "the instance has gone")

    def _new_removal(self, node: str) -> NodeRemoval:
        if node not in self._claims:
            raise SandboxError(f"{node} has no NodeClaim. Create it with add_karpenter_node().")
        removal = self._evictions.removal(node, partial(self._take_taint_back, node))
        self._claims[node].removal = removal
        return removal

    def _take_taint_back(self, node: str) -> None:
        if self._claims[node].is_deleted:
            raise SandboxError(f"The NodeClaim of {node} is deleted, so there is no way back")
        self._evictions.set_taint(node, _TAINT, present=False)

    def _on_node(self, node: Json, deleted: bool) -> None:
        """Starts a removal if someone else deletes the Node, as `kubectl delete node` does."""
        name = node["metadata"]["name"]
        self._evictions.node_changes.note(name)
        claim = self._claims.get(name)
        if claim and not claim.is_deleted and not deleted and is_terminating(node):
            claim.is_deleted = True
            if claim.removal is not None:
                claim.removal.stop()
            self._timers.after(0, partial(self.disrupt, name, None, 0))

    def _disrupt(
        self, removal: NodeRemoval, grace: float | None, replacement_time: float, taints_late: bool
    ) -> Steps:
        evictions = self._evictions
        node = removal.node
        claim = self._claims[removal.node]
        if not taints_late:
            evictions.set_taint(node, _TAINT, present=True)
        if replacement_time:
            yield evictions.pause(replacement_time)
        self._delete_claim(claim, grace)
        yield from self._delete_node(removal)
        if taints_late:
            evictions.set_taint(node, _TAINT, present=True)
        evictions.patch_node(node, {"metadata": {"labels": {EXCLUDE_LABEL: "karpenter"}}})
        while pods := self._awaited(node, claim):
            yield Pause(self._drain(removal, claim, pods), or_a_change=True)
        while self._has_volumes(node) and self._now() < claim.deadline:
            yield evictions.pause(_REQUEUE)
        yield evictions.pause(self.termination_delay)
        claim.terminate()
        removal.end(Ending.SUCCEEDED)

    def _delete_claim(self, claim: _Claim, grace: float | None) -> None:
        claim.is_deleted = True
        path = path_of(claim.manifest)
        if grace is not None:
            self._admin.request("PATCH", path, {"spec": {"terminationGracePeriod": f"{grace:g}s"}})
        self._admin.request("DELETE", path)
        if grace is not None:
            claim.deadline = math.floor(self._now() + grace)
            marks = {_DEADLINE: format_time(claim.deadline)}
            self._admin.request("PATCH", path, {"metadata": {"annotations": marks}})

    def _delete_node(self, removal: NodeRemoval) -> Steps:
        """Retries the Node's deletion. Until it succeeds, nothing is evicted or terminated."""
        path = f"/api/v1/nodes/{removal.node}"
        backoff = 1.0
        while (node := self._admin.attempt("GET", path)) and not is_terminating(node):
            try:
                self._admin.as_user(KARPENTER_USER).attempt("DELETE", path)
            except RefusedError as error:
                self._evictions.note_refusal(removal, removal.node, error)
                yield Pause(self._now() + backoff, or_a_node_change=True)
                backoff = min(2 * backoff, 60.0)

    def _awaited(self, node: str, claim: _Claim) -> list[Json]:
        """Returns the pods that Karpenter still waits for.

        A pod's deletionTimestamp is in real time, so a stuck pod is timed from when it is first
        seen terminating.
        """
        now = self._now()
        pods = self._evictions.pods_on(node)
        for pod in filter(is_terminating, pods):
            grace = pod["metadata"].get("deletionGracePeriodSeconds", 0)
            claim.stuck_at.setdefault(uid_of(pod), now + grace + _STUCK)
        return [
            pod
            for pod in pods
            if not (has_finished(pod) or is_mirror(pod))
            and not any(
                tolerates(toleration, _TAINT) for toleration in pod["spec"].get("tolerations", [])
            )
            and now < claim.stuck_at.get(uid_of(pod), math.inf)
        ]

    def _drain(self, removal: NodeRemoval, claim: _Claim, pods: list[Json]) -> float:
        """Runs one round of deletions and evictions. Returns when the next round is due."""
        now = self._now()
        first_wave = min(map(_wave, pods))
        due = [claim.stuck_at[uid_of(pod)] for pod in pods if is_terminating(pod)]
        evictable = []
        for pod in (pod for pod in pods if not is_terminating(pod)):
            delete_at = claim.deadline - pod["spec"].get("terminationGracePeriodSeconds", 30)
            if now >= delete_at:
                options = {"gracePeriodSeconds": max(1, round(claim.deadline - now))}
                self._admin.as_user(KARPENTER_USER).attempt("DELETE", pod_path(pod), options)
                continue
            due.append(delete_at)
            if now < (until := protected_until(pod)):
                due.append(until)
            elif _wave(pod) == first_wave:
                evictable.append(pod)
        ready = [pod for pod in evictable if claim.next_try.get(uid_of(pod), 0) <= now]
        self._evict(removal, claim, ready)
        return min([math.inf, *due, *(claim.next_try[uid_of(pod)] for pod in evictable)])

    def _evict(self, removal: NodeRemoval, claim: _Claim, pods: list[Json]) -> None:
        statuses = self._evictions.ask(
            removal,
            pods,
            KARPENTER_USER,
            options=lambda pod: {"preconditions": {"uid": uid_of(pod)}},
        )
        for uid, status in zip(map(uid_of, pods), statuses, strict=True):
            if status in (NOT_FOUND, CONFLICT):
                claim.next_try[uid] = math.inf
            elif status == ACCEPTED:
                claim.backoff.pop(uid, None)
                claim.next_try[uid] = self._now() + _REQUEUE
            else:
                claim.backoff[uid] = min(2 * claim.backoff.get(uid, 0.05), 10.0)
                claim.next_try[uid] = self._now() + claim.backoff[uid]

    def _has_volumes(self, node: str) -> bool:
        attachments = self._admin.items("/apis/storage.k8s.io/v1/volumeattachments")
        return any(attachment["spec"]["nodeName"] == node for attachment in attachments)


def protected_until(pod: Json) -> float:
    """Returns when the pod's do-not-disrupt annotation stops protecting it.

    A duration counts from the pod's start. A value that is neither "true" nor a Go duration
    protects nothing.
    """
    value = annotation(pod, DO_NOT_DISRUPT) or ""
    if value == "true":
        return math.inf
    if not value or _DURATION_PART.sub("", value):
        return -math.inf
    started_at = parse_time(pod["status"].get("startTime"))
    if started_at is None:
        return math.inf
    parts = _DURATION_PART.findall(value)
    return started_at + sum(float(number) * _UNITS[unit] for number, unit in parts)


def _wave(pod: Json) -> tuple[bool, bool]:
    """Returns a sort key: ordinary pods, DaemonSet pods, then the critical pods of each kind."""
    return pod["spec"].get("priorityClassName") in _CRITICAL, is_daemon(pod)
