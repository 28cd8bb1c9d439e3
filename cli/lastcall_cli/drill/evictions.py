"""Empties the node as `kubectl drain` would, and notes which evictions the gate held."""

import time
from concurrent.futures import ThreadPoolExecutor

from lastcall.drain.model.observed import Pod
from lastcall.drain.pods.wanted import would_be_drained
from lastcall.errors import ApiError, LastcallError
from lastcall.kube import nodes, pods
from lastcall.kube.client import Kube, path
from lastcall.kube.refusals import refuser_of
from lastcall_cli.drill.measures import FirstEviction

_RETRY = 5.0
_AT_ONCE = 32
_THE_GATE = "webhook evictions.gate.lastcall"
_GONE, _TRY_AGAIN = (404, 409), 429


class Evictions:
    """Unlike kubectl it names each pod's UID, so a gate that fails costs no successor."""

    def __init__(self, kube: Kube, node: str, canary_pod: str) -> None:
        self.first: dict[str, FirstEviction] = {}  # By the pod's title.
        self.is_over = False
        self.has_emptied = False
        self._kube = kube
        self._node = node
        self._canary_pod = canary_pod  # Its title.
        self._asked_at = -_RETRY

    def ask(self) -> None:
        """Asks for the pods that are left, if that is due.

        The canary's goes first. If the gate lets that through, no other pod is put at risk.
        """
        if time.monotonic() < self._asked_at + _RETRY:
            return
        self._kube.begin_pass(None)  # Forgets an outage.
        node = nodes.get_node(self._kube, self._node)
        if node is None or not node.unschedulable:
            self.is_over = True  # Someone has called it off, and the gate would hold no more.
            return
        left = [pod for pod in pods.pods_on(self._kube, self._node) if would_be_drained(pod)]
        live = [pod for pod in left if pod.is_live]
        if self._canary_pod not in self.first:
            live = self._ask_for_canary(live)
        self.has_emptied = all(pod.finished for pod in left)
        self.is_over |= self.has_emptied
        if live and not self.is_over:
            self._asked_at = time.monotonic()
            with ThreadPoolExecutor(_AT_ONCE, "drill") as pool:
                list(pool.map(self._ask_for, live))

    def _ask_for_canary(self, live: list[Pod]) -> list[Pod]:
        """Returns the other pods."""
        for pod in live:
            if pod.title == self._canary_pod:
                self._ask_for(pod)
        if self._canary_pod not in self.first:
            raise LastcallError(f"Pod {self._canary_pod} stopped before its eviction. Try again.")
        self.is_over = not self.first[self._canary_pod].was_held
        return [pod for pod in live if pod.title != self._canary_pod]

    def _ask_for(self, pod: Pod) -> None:
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": pod.name, "namespace": pod.namespace},
            "deleteOptions": {"preconditions": {"uid": pod.uid}},
        }
        url = path("/api/v1/namespaces", pod.namespace, "pods", pod.name, "eviction")
        asked_at, was_held = time.monotonic(), False
        try:
            self._kube.request("POST", url, eviction)
        except ApiError as error:
            if error.status in _GONE:
                return
            if error.status != _TRY_AGAIN:
                raise
            refuser = refuser_of(error, pod.namespace)
            if not (refuser.is_webhook or refuser.is_budget):
                raise  # The API server is busy, and has asked nobody.
            was_held = refuser.title == _THE_GATE
        self.first.setdefault(pod.title, FirstEviction(was_held, time.monotonic() - asked_at))
