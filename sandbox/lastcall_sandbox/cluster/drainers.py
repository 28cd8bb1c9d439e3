"""Stand-ins for those who cordon a node and empty it: `kubectl drain`, a script, and EKS."""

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
    Pause,
    Removal,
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
    def __init__(self, evictions: Evictions) -> None:
        self.eks_retry = 45.0
        self.eks_rest = 60.0  # In an upgrade, from the last pod to the termination.
        self.eks_labels_first = False  # As its guide says. Users saw the label come last.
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
    ) -> Removal:
        """With --ignore-daemonsets and --force. `then` follows only a success."""
        options = {} if grace_period is None else {"gracePeriodSeconds": grace_period}
        ask = partial(self._evictions.ask, user=user, options=lambda pod: options)
        return self._begin(node, partial(self._kubectl, ask, then, selector, self._now() + timeout))

    def drain_once(self, node: str) -> Removal:
        """As Ansible's k8s_drain: one pod after another, with no retry and no wait for the pods.

        It fails at the first refusal, and leaves its cordon.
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

    def drain_as_eks(self, node: str, then: Task) -> Removal:
        """A managed group's scale-in. After 15 minutes `then` follows, whatever is left."""
        return self._begin(node, partial(self._scale_in, then))

    def upgrade(self, node: str, terminate: Task, *, force: bool = False) -> Removal:
        """A managed group's upgrade, once this node's turn has come."""
        return self._begin(node, partial(self._upgrade, terminate, force))

    def _begin(self, node: str, steps: Callable[[Removal], Steps]) -> Removal:
        removal = self._evictions.removal(node, partial(self.uncordon, node))
        self.cordon(node)
        self._evictions.play(removal, steps(removal))
        return removal

    def _kubectl(
        self,
        ask: Callable[[Removal, list[Json]], list[int]],
        then: Task | None,
        selector: str,
        end: float,
        removal: Removal,
    ) -> Steps:
        """Lists once, and asks by name, so a retry can hit a new pod that has the same name.

        An error ends the tries for that pod alone. The drain fails once the others have gone.
        """
        evictions = self._evictions
        untold, told, lost = self._drainable(removal.node, labelSelector=selector), [], []
        while untold and self._now() < end:
            answers = list(zip(untold, ask(removal, untold), strict=True))
            untold = [pod for pod, status in answers if status == TRY_LATER]
            told += [pod for pod, status in answers if status == ACCEPTED]
            lost += [pod for pod, status in answers if _is_error(status)]
            if untold:
                yield evictions.pause(_KUBECTL_RETRY)
        if untold or not (yield from evictions.until_gone(removal.node, told, end)):
            removal.end(Ending.FAILED, "global timeout reached")
        elif lost:
            removal.end(Ending.FAILED, f"error when evicting {names(lost)}")
        else:
            if then is not None:
                then()
            removal.end(Ending.SUCCEEDED)

    def _scale_in(self, then: Task, removal: Removal) -> Steps:
        left = yield from self._empty_as_eks(removal)
        then()
        removal.end(Ending.GAVE_UP if left else Ending.SUCCEEDED, names(left))

    def _upgrade(self, terminate: Task, force: bool, removal: Removal) -> Steps:
        evictions, label = self._evictions, {"metadata": {"labels": {EXCLUDE_LABEL: "true"}}}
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

    def _empty_as_eks(self, removal: Removal) -> Generator[Pause, None, list[Json]]:
        """Returns the pods that are left after 15 minutes, newcomers among them.

        What EKS does after an error is not documented. This takes the worse case, and does not
        ask for that pod again.
        """
        evictions, end = self._evictions, self._now() + _EKS_PATIENCE
        answered: set[str] = set()
        while (pods := self._drainable(removal.node)) and self._now() < end:
            untold = [
                pod for pod in pods if uid_of(pod) not in answered and not is_terminating(pod)
            ]
            statuses = evictions.ask(removal, untold, EKS_USER, "v1beta1")
            answers = zip(untold, statuses, strict=True)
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
    """One try, as the descheduler makes. A refusal with 429 is no error."""
    name = pod["metadata"]["name"]
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
    try:
        admin.attempt("POST", pod_path(pod) + "/eviction", eviction)
    except RefusedError as error:
        if error.status != TRY_LATER:
            raise


def is_daemon(pod: Json) -> bool:
    return any(each["kind"] == "DaemonSet" for each in pod["metadata"].get("ownerReferences", []))
