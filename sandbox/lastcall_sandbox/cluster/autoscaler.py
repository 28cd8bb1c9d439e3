"""Simulates cluster-autoscaler's scale-down. It ignores lastcall's annotations."""

from collections.abc import Generator
from functools import partial

from lastcall.label_selectors import from_manifest
from lastcall_sandbox.cluster.admin import Json, collection
from lastcall_sandbox.cluster.controller import AUTOSCALER_TAINT
from lastcall_sandbox.cluster.drainers import is_daemon
from lastcall_sandbox.cluster.events import post_event
from lastcall_sandbox.cluster.evictions import (
    ACCEPTED,
    NOT_FOUND,
    Ending,
    Evictions,
    NodeRemoval,
    Pause,
    Steps,
    annotation,
    controller_kind,
    has_finished,
    is_mirror,
    is_terminating,
    names,
)
from lastcall_sandbox.timing import Task

AUTOSCALER_USER = "system:serviceaccount:kube-system:cluster-autoscaler"
SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
_DAEMON_POD = "cluster-autoscaler.kubernetes.io/daemonset-pod"
_DISABLED = "cluster-autoscaler.kubernetes.io/scale-down-disabled"
_RETRY = 10.0
_HEADROOM = 30.0  # How much longer than the longest grace period it waits for pods to go.


class Autoscaler:
    """Taints and cordons, sleeps, looks at the pods again, evicts them all, and terminates.

    The caller chooses the node. Only the second look, after the sleep, can rule it out.
    """

    def __init__(self, evictions: Evictions) -> None:
        self.delay_after_taint = 5.0  # These six are its flags, at their defaults in 1.34.
        self.cordons = True
        self.evicts_daemonsets = True
        self.waits_for_daemons = False  # As with --drain-priority-config.
        self.eviction_time = 120.0  # After refusals for this long, it gives the node up.
        self.longest_grace = 600
        self._evictions = evictions
        self._now = evictions.clock.now

    def taint(self, node: str) -> None:
        """Adds the autoscaler's taint to the node, and does nothing else."""
        self._evictions.set_taint(node, self._taint(), present=True)

    def remove(self, node: str, terminate: Task, again_after: float | None = None) -> NodeRemoval:
        """Starts to scale the node down, and calls `terminate` once the node is empty.

        With `again_after`, the autoscaler picks the node again that long after each time it gives
        up.
        """
        removal = self._evictions.removal(node, partial(self._mark, node, marked=False))
        self._evictions.play(removal, self._scale_down(removal, terminate, again_after))
        return removal

    def call_off(self, removal: NodeRemoval) -> None:
        """Stops and uncordons the node, whoever cordoned it, as a restarted autoscaler does."""
        removal.call_off()

    def _scale_down(
        self, removal: NodeRemoval, terminate: Task, again_after: float | None
    ) -> Steps:
        while problem := (yield from self._empty(removal)):
            self._mark(removal.node, marked=False)
            self._post_event(
                removal.node, "ScaleDownFailed", f"failed to drain the node: {problem}"
            )
            removal.gave_up_at.append(self._now())
            if again_after is None:
                removal.end(Ending.GAVE_UP, problem)
                return
            yield self._evictions.pause(again_after)
            while not self._would_pick(removal.node):
                yield self._evictions.pause(again_after)
        terminate()
        removal.end(Ending.SUCCEEDED)

    def _empty(self, removal: NodeRemoval) -> Generator[Pause, None, str]:
        """Tries once to empty the node. Returns why that failed, or "" on success."""
        evictions = self._evictions
        node = removal.node
        self._mark(node, marked=True)
        self._post_event(node, "ScaleDown", "marked the node as toBeDeleted/unschedulable")
        yield evictions.pause(self.delay_after_taint)
        pods = self._to_move(node)
        if obstacle := self._obstacle(pods):
            return obstacle
        daemons = [pod for pod in evictions.pods_on(node) if _counts_as_daemon(pod)]
        to_evict = pods + daemons if self.evicts_daemonsets else pods
        awaited = to_evict if self.waits_for_daemons else pods
        end = self._now() + self.eviction_time
        while to_evict and self._now() < end:
            statuses = evictions.ask(removal, to_evict, AUTOSCALER_USER, "v1beta1", self._options)
            answers = zip(to_evict, statuses, strict=True)
            to_evict = [pod for pod, status in answers if status not in (ACCEPTED, NOT_FOUND)]
            if to_evict:
                yield evictions.pause(_RETRY)
        if refused := [pod for pod in to_evict if pod in awaited]:
            return f"failed to evict {names(refused)} within the allowed time"
        end = self._now() + self.longest_grace + _HEADROOM
        have_gone = yield from evictions.until_gone(node, awaited, end)
        return "" if have_gone else "pods remaining after timeout"

    def _would_pick(self, node: str) -> bool:
        manifest = self._evictions.admin.attempt("GET", f"/api/v1/nodes/{node}")
        is_disabled = manifest is not None and annotation(manifest, _DISABLED) == "true"
        return not is_disabled and not self._obstacle(self._to_move(node))

    def _to_move(self, node: str) -> list[Json]:
        pods = self._evictions.pods_on(node)
        return [pod for pod in pods if not _counts_as_daemon(pod) and not is_mirror(pod)]

    def _obstacle(self, pods: list[Json]) -> str:
        """Returns why the autoscaler would not remove a node with these pods, or ""."""
        for pod in pods:
            name = pod["metadata"]["name"]
            safe = annotation(pod, SAFE_TO_EVICT)
            if safe == "true" or has_finished(pod) or is_terminating(pod):
                continue
            if safe == "false":
                return f"{name} is annotated as not safe to evict"
            if controller_kind(pod) is None:
                return f"{name} is not replicated"
            if self._is_blocked_by_budget(pod):
                return f"not enough pod disruption budget to move {name}"
        return ""

    def _is_blocked_by_budget(self, pod: Json) -> bool:
        metadata = pod["metadata"]
        budgets = collection("policy/v1", "PodDisruptionBudget", metadata["namespace"])
        return any(
            budget["status"].get("disruptionsAllowed", 0) < 1
            and "selector" in budget["spec"]
            and from_manifest(budget["spec"]["selector"]).matches(metadata.get("labels", {}))
            for budget in self._evictions.admin.items(budgets)
        )

    def _options(self, pod: Json) -> Json:
        grace = pod["spec"].get("terminationGracePeriodSeconds", 30)
        return {"gracePeriodSeconds": min(grace, self.longest_grace)}

    def _taint(self) -> Json:
        return {"key": AUTOSCALER_TAINT, "value": str(int(self._now())), "effect": "NoSchedule"}

    def _mark(self, node: str, *, marked: bool) -> None:
        cordon = {"unschedulable": marked} if self.cordons else {}
        self._evictions.set_taint(node, self._taint(), present=marked, spec=cordon)

    def _post_event(self, node: str, reason: str, message: str) -> None:
        about = {"kind": "Node", "name": node}
        source = {"component": "cluster-autoscaler"}
        post_event(self._evictions.admin, about, source, reason, message, self._now())


def _counts_as_daemon(pod: Json) -> bool:
    return is_daemon(pod) or annotation(pod, _DAEMON_POD) == "true"
