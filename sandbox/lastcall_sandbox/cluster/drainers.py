"""Simulates the evictors that cordon a node and empty it: `kubectl drain`, a script, and EKS."""

import math
from collections.abc import Callable, Generator
from functools import partial

from lastcall_sandbox.cluster.admin import Admin, Json, RefusedError, pod_path
from lastcall_sandbox.cluster.controller import EXCLUDE_LABEL
from lastcall_sandbox.cluster.evictions import (
    ACCEPTED,
    NOT_FOUND,
    TRY_LATER,
    Ending,
    Evictions,
    NodeRemoval,
    Pause,
    Steps,
    is_mirror,
    is_terminating,
    names,
    uid_of,
)
from lastcall_sandbox.timing import Task

KUBECTL_USER = "kubernetes-admin"
SCRIPT_USER = "ansible"
EKS_USER = "eks:node-manager"
_KUBECTL_RETRY = 5.0
_EKS_PATIENCE = 15 * 60.0


class Drainers:
    """Starts drains as each of these evictors would. Each method returns the drain's progress."""

    def __init__(self, evictions: Evictions) -> None:
        self.eks_retry = 45.0
        self.eks_rest = 60.0  # In an upgrade, from the last pod to the termination.
        self.eks_labels_first = False  # EKS's guide puts the label first. Users saw it come last.
        self._evictions = evictions
        self._now = evictions.clock.now

    def cordon(self, node: str) -> None:
        self._evictions.patch_node(node, {"spec": {"unschedulable": True}})

    def uncordon(self, node: str) -> None:
        self._evictions.patch_node(node, {"spec": {"unschedulable": None}})

    def drain_as_kubectl(
        self,
        node: str,
        then: Task | None = None,
        *,
        selector: str = "",
        timeout: float = math.inf,
        grace_period: int | None = None,
        user: str = KUBECTL_USER,
    ) -> NodeRemoval:
        """Starts `kubectl drain --ignore-daemonsets --force`. Calls `then` if that succeeds."""
        options = {} if grace_period is None else {"gracePeriodSeconds": grace_period}
        ask = partial(self._evictions.ask, user=user, options=lambda pod: options)
        return self._begin(node, partial(self._kubectl, ask, then, selector, self._now() + timeout))

    def drain_once(self, node: str) -> NodeRemoval:
        """Drains as Ansible's k8s_drain does: pod by pod, with no retry and no wait for the pods.

        The drain fails at the first refusal, and leaves its cordon.
        """
        removal = self._evictions.removal(node, partial(self.uncordon, node))
        self.cordon(node)
        for pod in self._drainable(node):
            (status,) = self._evictions.ask(removal, [pod], SCRIPT_USER)
            if status not in (ACCEPTED, NOT_FOUND):
                removal.end(Ending.FAILED, f"failed to delete pod {names([pod])}: {status}")
                return removal
        removal.end(Ending.SUCCEEDED)
        return removal

    def drain_as_eks(self, node: str, then: Task) -> NodeRemoval:
        """Starts a managed group's scale-in. Calls `then` when empty, or after 15 minutes."""
        return self._begin(node, partial(self._scale_in, then))

    def upgrade(self, node: str, terminate: Task, *, force: bool = False) -> NodeRemoval:
        """Starts this node's part of a managed node group's upgrade."""
        return self._begin(node, partial(self._upgrade, terminate, force))

    def _begin(self, node: str, steps: Callable[[NodeRemoval], Steps]) -> NodeRemoval:
        removal = self._evictions.removal(node, partial(self.uncordon, node))
        self.cordon(node)
        self._evictions.play(removal, steps(removal))
        return removal

    def _kubectl(
        self,
        ask: Callable[[NodeRemoval, list[Json]], list[int]],
        then: Task | None,
        selector: str,
        end: float,
        removal: NodeRemoval,
    ) -> Steps:
        """Lists the pods once and evicts by name, so a retry can hit a new pod of the same name.

        An error ends the tries for that pod alone. The drain fails once the other pods have gone.
        """
        evictions = self._evictions
        to_evict = self._drainable(removal.node, labelSelector=selector)
        evicted = []
        failed = []
        while to_evict and self._now() < end:
            answers = list(zip(to_evict, ask(removal, to_evict), strict=True))
            to_evict = [pod for pod, status in answers if status == TRY_LATER]
            evicted += [pod for pod, status in answers if status == ACCEPTED]
            failed += [pod for pod, status in answers if _is_error(status)]
            if to_evict:
                yield evictions.pause(_KUBECTL_RETRY)
        if to_evict or not (yield from evictions.until_gone(removal.node, evicted, end)):
            removal.end(Ending.FAILED, "global timeout reached")
        elif failed:
            removal.end(Ending.FAILED, f"error when evicting {names(failed)}")
        else:
            if then is not None:
                then()
            removal.end(Ending.SUCCEEDED)

    def _scale_in(self, then: Task, removal: NodeRemoval) -> Steps:
        left = yield from self._empty_as_eks(removal)
        then()
        removal.end(Ending.GAVE_UP if left else Ending.SUCCEEDED, names(left))

    def _upgrade(self, terminate: Task, force: bool, removal: NodeRemoval) -> Steps:
        evictions = self._evictions
        label = {"metadata": {"labels": {EXCLUDE_LABEL: "true"}}}
        if self.eks_labels_first:
            evictions.patch_node(removal.node, label)
        left = yield from self._empty_as_eks(removal)
        if left and not force:
            removal.end(Ending.FAILED, f"PodEvictionFailure: {names(left)}")
            return
        for pod in left:
            evictions.admin.attempt("DELETE", pod_path(pod))
        evictions.patch_node(removal.node, label)
        yield evictions.pause(self.eks_rest)
        terminate()
        removal.end(Ending.SUCCEEDED)

    def _empty_as_eks(self, removal: NodeRemoval) -> Generator[Pause, None, list[Json]]:
        """Returns the pods that are left after 15 minutes, new pods included.

        What EKS does after an error is not documented. This takes the worse case, and does not
        ask for that pod again.
        """
        evictions = self._evictions
        end = self._now() + _EKS_PATIENCE
        answered: set[str] = set()
        while (pods := self._drainable(removal.node)) and self._now() < end:
            to_evict = [
                pod for pod in pods if uid_of(pod) not in answered and not is_terminating(pod)
            ]
            statuses = evictions.ask(removal, to_evict, EKS_USER, "v1beta1")
            answers = zip(to_evict, statuses, strict=True)
            answered |= {uid_of(pod) for pod, status in answers if status != TRY_LATER}
            next_try = min(self._now() + self.eks_retry, end)
            if TRY_LATER in statuses:
                yield Pause(next_try)
            else:
                yield from evictions.until_gone(removal.node, pods, next_try)
        return pods

    def _drainable(self, node: str, **query: str) -> list[Json]:
        pods = self._evictions.pods_on(node, **query)
        return [pod for pod in pods if not is_daemon(pod) and not is_mirror(pod)]


def _is_error(status: int) -> bool:
    return status not in (ACCEPTED, NOT_FOUND, TRY_LATER)


def evict(admin: Admin, pod: Json) -> None:
    """Tries once to evict the pod. A refusal with 429 is not raised."""
    name = pod["metadata"]["name"]
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
    try:
        admin.attempt("POST", pod_path(pod) + "/eviction", eviction)
    except RefusedError as error:
        if error.status != TRY_LATER:
            raise


def is_daemon(pod: Json) -> bool:
    return any(owner["kind"] == "DaemonSet" for owner in pod["metadata"].get("ownerReferences", []))
