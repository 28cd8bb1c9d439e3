"""A stand-in for every node's kubelet. Pods start, become ready, and take their time to stop."""

import itertools
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from lastcall.clock import Clock, format_time
from lastcall_sandbox.cluster.admin import Admin, Json, Watch, pod_path
from lastcall_sandbox.timing import Timers, seconds

APP_LABEL = "sandbox.lastcall/app"
START = "sandbox.lastcall/start"  # How long the pod takes to become ready.
SHUTDOWN = "sandbox.lastcall/shutdown"  # How long it takes to exit after SIGTERM.


@dataclass
class Life:
    """What really happened to one pod's processes."""

    pod: Json = field(repr=False)
    name: str
    node: str
    ready_at: float | None = None
    signalled_at: float | None = None  # The kubelet saw the deletion, and began the preStop hook.
    gone_at: float | None = None
    killed: bool = False  # It did not get to exit by itself.
    address: str = ""
    app: str = ""  # From its label, which may be taken off later.

    @property
    def uid(self) -> str:
        return str(self.pod["metadata"]["uid"])

    @property
    def labels(self) -> dict[str, str]:
        return dict(self.pod["metadata"].get("labels", {}))

    @property
    def running(self) -> bool:
        return self.ready_at is not None and self.gone_at is None

    def span(self, annotation: str) -> float:
        return seconds(self.pod["metadata"].get("annotations", {}).get(annotation, "0s"))


class Kubelet:
    """Listeners get a life and one of "ready", "sigterm" and "gone"."""

    def __init__(self, admin: Admin, clock: Clock, timers: Timers, pods: Watch) -> None:
        self.lives: dict[str, Life] = {}
        self.listeners: list[Callable[[Life, str], None]] = []
        self.silent: set[str] = set()  # Nodes whose kubelet does nothing.
        self._admin = admin
        self._clock = clock
        self._timers = timers
        self._addresses = itertools.count(1)
        self._at_once: list[dict[str, str]] = []
        self._lock = threading.RLock()
        pods.listeners.append(self._on_pod)

    def on(self, node: str) -> list[Life]:
        return [each for each in list(self.lives.values()) if each.node == node]

    @contextmanager
    def starting_at_once(self, labels: dict[str, str]) -> Iterator[None]:
        """Setting a scene should not take as long as a pod does to start."""
        self._at_once.append(labels)
        try:
            yield
        finally:
            self._at_once.remove(labels)

    def power_off(self, node: str) -> None:
        self.silent.add(node)
        for life in self.on(node):
            self._end(life, killed=True)

    def exit(self, life: Life, phase: str = "Succeeded") -> None:
        """The pod's program ends by itself."""
        self._end(life, killed=False)
        self._set_status(life, {"phase": phase})

    def _on_pod(self, pod: Json, deleted: bool) -> None:
        node, metadata = pod["spec"].get("nodeName"), pod["metadata"]
        if not node or node in self.silent:
            return
        life = self.lives.get(metadata["uid"])
        if life is None:
            life = self.lives[metadata["uid"]] = Life(pod, metadata["name"], node)
            life.app = life.labels.get(APP_LABEL, "")
            at_once = any(each.items() <= life.labels.items() for each in list(self._at_once))
            self._timers.after(0 if at_once else life.span(START), lambda: self._start(life))
        life.pod = pod
        if (deleted or "deletionTimestamp" in metadata) and life.signalled_at is None:
            life.signalled_at = self._clock.now()
            self._begin_stopping(life, metadata.get("deletionGracePeriodSeconds", 0))
        if deleted:
            self._end(life, killed=True)

    def _start(self, life: Life) -> None:
        with self._lock:
            if life.signalled_at is not None or life.gone_at is not None:
                return
            life.ready_at, number = self._clock.now(), next(self._addresses)
            # EndpointSlices refuse loopback addresses. This one is a label, and is never dialled.
            life.address = f"198.18.{number // 250}.{number % 250 + 1}"
            self._tell(life, "ready")
        now, address = format_time(life.ready_at), life.address
        state = {"ready": True, "restartCount": 0, "state": {"running": {"startedAt": now}}}
        status = {
            "phase": "Running",
            "startTime": now,
            "podIP": address,
            "podIPs": [{"ip": address}],
            "conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": _LONG_AGO}],
            "containerStatuses": [
                {"name": each["name"], "image": each["image"], "imageID": "", **state}
                for each in life.pod["spec"]["containers"]
            ],
        }
        self._set_status(life, status)

    def _begin_stopping(self, life: Life, grace: float) -> None:
        pre_stop = max(
            each.get("lifecycle", {}).get("preStop", {}).get("sleep", {}).get("seconds", 0)
            for each in life.pod["spec"]["containers"]
        )
        needs = pre_stop + life.span(SHUTDOWN) if life.running else 0

        def sigterm() -> None:
            with self._lock:
                if life.running:
                    self._tell(life, "sigterm")

        def finish() -> None:
            if life.node not in self.silent:
                self._end(life, killed=needs > grace)
                self._admin.remove_now(life.pod)

        self._timers.after(min(pre_stop, grace), sigterm)
        self._timers.after(min(needs, grace), finish)

    def _end(self, life: Life, *, killed: bool) -> None:
        with self._lock:
            if life.gone_at is None:
                life.gone_at, life.killed = self._clock.now(), killed
                self._tell(life, "gone")

    def _tell(self, life: Life, what: str) -> None:
        for listener in self.listeners:
            listener(life, what)

    def _set_status(self, life: Life, status: Json) -> None:
        patch = {"metadata": {"uid": life.uid}, "status": status}
        self._admin.attempt("PATCH", pod_path(life.pod) + "/status", patch)


# The real controllers do not follow the sandbox's clock, and distrust a time in their future.
_LONG_AGO = "2020-01-01T00:00:00Z"
