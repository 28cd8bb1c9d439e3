"""Simulates every node's kubelet. Pods start, become ready, and take their time to stop."""

import itertools
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, field
from functools import partial

from lastcall.clock import Clock, format_time
from lastcall_sandbox.cluster.admin import Admin, Json, Watch, pod_path
from lastcall_sandbox.cluster.events import post_event
from lastcall_sandbox.timing import Timers, seconds

APP_LABEL = "sandbox.lastcall/app"
START = "sandbox.lastcall/start"  # How long the pod takes to become ready.
BOOT = "sandbox.lastcall/boot"  # How much longer until it listens, which only a probe can see.
SHUTDOWN = "sandbox.lastcall/shutdown"  # How long it takes to exit after SIGTERM.
READINESS_GATE = "target-health.elbv2.k8s.aws/sandbox"
STATUS_TICK = 10.0  # A kubelet compares each pod's status with its own view this often.
_OWN_CONDITIONS = ("Ready", "ContainersReady")
_LONG_AGO = "2020-01-01T00:00:00Z"


@dataclass
class Life:
    """The history of one pod's processes: when they became ready, were told to stop, and ended."""

    pod: Json = field(repr=False)
    name: str
    node: str
    ready_at: float | None = None
    signalled_at: float | None = None  # The kubelet saw the deletion, and began the preStop hook.
    gone_at: float | None = None
    killed: bool = False  # It did not get to exit by itself.
    address: str = ""
    app: str = ""  # From its label, which may be taken off later.
    fails_probe: bool = False
    is_set_up: bool = False  # It was there from the start, so its readiness gates have opened.
    status: Json = field(default_factory=dict, repr=False)  # The kubelet's own view.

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
        """Returns the duration in one of the pod's annotations, in seconds, or 0."""
        return seconds(self.pod["metadata"].get("annotations", {}).get(annotation, "0s"))


class Kubelet:
    """Runs the pods of all nodes, and reports their status to the API server.

    Each of `listeners` is called with a pod's `Life` and one of "ready", "sigterm" and "gone".

    The kubelet owns a pod's status. What anyone else writes there lasts until the kubelet's next
    status tick, or until the status really changes.
    """

    def __init__(self, admin: Admin, clock: Clock, timers: Timers, pods: Watch) -> None:
        self.lives: dict[str, Life] = {}
        self.listeners: list[Callable[[Life, str], None]] = []
        self.silent: set[str] = set()  # Nodes whose kubelet does nothing.
        self.first_tick = clock.now()
        # The real controllers do not follow the sandbox's clock, and distrust a time in their
        # future. So a new pod says that it has long been ready, unless this is turned off.
        self.backdates_readiness = True
        self._admin = admin
        self._clock = clock
        self._timers = timers
        self._addresses = itertools.count(1)
        self._at_once: list[dict[str, str]] = []
        self._to_restore: set[str] = set()  # By UID, at the next tick.
        self._lock = threading.RLock()
        pods.listeners.append(self._on_pod)

    def on(self, node: str) -> list[Life]:
        return [life for life in list(self.lives.values()) if life.node == node]

    @contextmanager
    def starting_at_once(self, labels: dict[str, str]) -> Iterator[None]:
        """Makes new pods with these labels ready at once, so that setting up a test is quick."""
        self._at_once.append(labels)
        try:
            yield
        finally:
            self._at_once.remove(labels)

    def power_off(self, node: str) -> None:
        """Kills the node's pods, and stops its kubelet."""
        self.silent.add(node)
        for life in self.on(node):
            self._end(life, killed=True)

    def exit(self, life: Life, phase: str = "Succeeded") -> None:
        """Ends the pod as if its program had exited by itself."""
        self._end(life, killed=False)
        patch = {"metadata": {"uid": life.uid}, "status": {"phase": phase}}
        self._admin.attempt("PATCH", pod_path(life.pod) + "/status", patch)

    def exit_container(self, life: Life, name: str) -> None:
        """Ends one container as if its program had exited. The other containers run on."""
        ended = {"exitCode": 0, "reason": "Completed", "finishedAt": format_time(self._clock.now())}
        with self._lock:
            for container in life.status["containerStatuses"]:
                if container["name"] == name:
                    container["state"] = {"terminated": ended}
            self._note_readiness(life, format_time(self._clock.now()))
        self._set_status(life, life.status)

    def fail_probe(self, life: Life) -> None:
        """Makes the pod's readiness probe fail. A pod that has not started yet starts unready."""
        self._probe(life, fails=True)

    def pass_probe(self, life: Life) -> None:
        self._probe(life, fails=False)

    def _probe(self, life: Life, *, fails: bool) -> None:
        with self._lock:
            life.fails_probe = fails
            has_changed = life.running and self._note_readiness(
                life, format_time(self._clock.now())
            )
        if has_changed:
            self._set_status(life, life.status)

    def _on_pod(self, pod: Json, deleted: bool) -> None:
        node = pod["spec"].get("nodeName")
        metadata = pod["metadata"]
        if not node or node in self.silent:
            return
        life = self.lives.get(metadata["uid"])
        if life is None:
            life = self.lives[metadata["uid"]] = Life(pod, metadata["name"], node)
            life.app = life.labels.get(APP_LABEL, "")
            at_once = any(labels.items() <= life.labels.items() for labels in list(self._at_once))
            life.is_set_up = at_once
            delay = 0 if at_once else life.span(START)
            is_probed = any(
                "readinessProbe" in container for container in pod["spec"]["containers"]
            )
            boot = 0 if at_once else life.span(BOOT)
            if is_probed:  # The probe keeps the pod unready until its app listens.
                delay += boot
                boot = 0
            self._timers.after(
                delay, partial(self._start, life, backdated=at_once, listens_after=boot)
            )
        life.pod = pod
        if (deleted or "deletionTimestamp" in metadata) and life.signalled_at is None:
            life.signalled_at = self._clock.now()
            self._begin_stopping(life, metadata.get("deletionGracePeriodSeconds", 0))
        if deleted:
            self._end(life, killed=True)
        elif life.running and pod["spec"].get("readinessGates"):
            self._probe(life, fails=life.fails_probe)  # A kubelet follows a gate at once.
        if not deleted and _is_overwritten(life):
            self._adopt_exits(life)
            self._restore_at_next_tick(life)

    def _adopt_exits(self, life: Life) -> None:
        """Accepts the container exits that the API server shows, which it lets nobody undo."""
        shown = {
            container["name"]: container["state"]
            for container in life.pod["status"].get("containerStatuses", [])
        }
        with self._lock:
            for container in life.status["containerStatuses"]:
                if "terminated" in shown.get(container["name"], {}):
                    container["state"] = shown[container["name"]]
            self._note_readiness(life, format_time(self._clock.now()))

    def _start(self, life: Life, *, backdated: bool, listens_after: float) -> None:
        """Reports the pod as ready. Its app begins to listen `listens_after` seconds later."""
        with self._lock:
            if life.signalled_at is not None or life.gone_at is not None:
                return
            life.ready_at = self._clock.now()
            number = next(self._addresses)
            # EndpointSlices refuse loopback addresses. This one is a label, and is never dialled.
            life.address = f"198.18.{number // 250}.{number % 250 + 1}"
            now = format_time(life.ready_at)
            life.status = _running(life, now)
            is_backdated = (backdated or self.backdates_readiness) and not life.fails_probe
            self._note_readiness(life, _LONG_AGO if is_backdated else now)
            if listens_after:
                self._timers.after(listens_after, partial(self._listen, life))
            else:
                self._notify(life, "ready")
        self._set_status(life, life.status)

    def _listen(self, life: Life) -> None:
        if life.running:
            self._notify(life, "ready")

    def _note_readiness(self, life: Life, since: str) -> bool:
        """Brings the kubelet's own view up to date. Returns whether the pod's readiness changed."""
        containers = life.status["containerStatuses"]
        for container in containers:
            container["ready"] = "running" in container["state"] and not life.fails_probe
        are_ready = all(container["ready"] for container in containers)
        is_gated = are_ready and not _are_gates_open(life)
        new = {"Ready": str(are_ready and not is_gated), "ContainersReady": str(are_ready)}
        if new.items() <= _readiness(life.status).items():
            return False
        life.status["conditions"] = [
            {"type": kind, "status": status, "lastTransitionTime": since}
            | ({"reason": "ReadinessGatesNotReady"} if is_gated and kind == "Ready" else {})
            for kind, status in new.items()
        ]
        return True

    def _restore_at_next_tick(self, life: Life) -> None:
        """Writes the pod's real status back at the next status tick.

        Only a tick that has work gets a timer, because each timer slows a sandbox that skips time.
        """

        def restore() -> None:
            self._to_restore.discard(life.uid)
            if _is_overwritten(life):
                self._set_status(life, life.status)

        if life.uid not in self._to_restore:
            self._to_restore.add(life.uid)
            since_last = (self._clock.now() - self.first_tick) % STATUS_TICK
            self._timers.after(STATUS_TICK - since_last, restore)

    def _set_status(self, life: Life, own: Json) -> None:
        """Writes the pod's status, and keeps the conditions that others own.

        A merge patch replaces the whole list of conditions, so this retries after a conflict.
        """
        pod: Json | None = life.pod
        while pod and pod["metadata"]["uid"] == life.uid and life.running:
            others = [
                condition
                for condition in pod["status"].get("conditions") or []
                if condition["type"] not in _OWN_CONDITIONS
            ]
            status = own | {"conditions": [*own["conditions"], *others]}
            patch = {
                "metadata": {"resourceVersion": pod["metadata"]["resourceVersion"]},
                "status": status | {"containerStatuses": deepcopy(status["containerStatuses"])},
            }
            if self._admin.attempt("PATCH", pod_path(pod) + "/status", patch):
                return
            pod = self._admin.attempt("GET", pod_path(pod))

    def _begin_stopping(self, life: Life, grace: float) -> None:
        pre_stop = max(
            container.get("lifecycle", {}).get("preStop", {}).get("sleep", {}).get("seconds", 0)
            for container in life.pod["spec"]["containers"]
        )
        needs = pre_stop + life.span(SHUTDOWN) if life.running else 0

        def sigterm() -> None:
            with self._lock:
                if life.running:
                    self._notify(life, "sigterm")

        def finish() -> None:
            if life.node not in self.silent:
                self._end(life, killed=needs > grace)
                self._admin.remove_now(life.pod)

        if life.running:
            self._timers.after(0, lambda: self._report_killing(life))
        if _is_overwritten(life):  # A deletion makes a kubelet report at once.
            self._timers.after(0, lambda: self._set_status(life, life.status))
        self._timers.after(min(pre_stop, grace), sigterm)
        self._timers.after(min(needs, grace), finish)

    def _report_killing(self, life: Life) -> None:
        namespace = life.pod["metadata"]["namespace"]
        now = self._clock.now()
        pod = {"kind": "Pod", "namespace": namespace, "name": life.name, "uid": life.uid}
        source = {"component": "kubelet", "host": life.node}
        for name in (container["name"] for container in life.pod["spec"]["containers"]):
            about = pod | {"fieldPath": f"spec.containers{{{name}}}"}
            post_event(self._admin, about, source, "Killing", f"Stopping container {name}", now)

    def _end(self, life: Life, *, killed: bool) -> None:
        with self._lock:
            if life.gone_at is None:
                life.gone_at = self._clock.now()
                life.killed = killed
                self._notify(life, "gone")

    def _notify(self, life: Life, what: str) -> None:
        for listener in self.listeners:
            listener(life, what)


def _are_gates_open(life: Life) -> bool:
    shown = {
        condition["type"]: condition["status"]
        for condition in life.pod["status"].get("conditions") or []
    }
    gates = (gate["conditionType"] for gate in life.pod["spec"].get("readinessGates") or [])
    return all(shown.get(gate, str(life.is_set_up)) == "True" for gate in gates)


def _running(life: Life, now: str) -> Json:
    state = {"imageID": "", "restartCount": 0, "state": {"running": {"startedAt": now}}}
    return {
        "phase": "Running",
        "startTime": now,
        "podIP": life.address,
        "podIPs": [{"ip": life.address}],
        "containerStatuses": [
            {"name": container["name"], "image": container["image"], **state}
            for container in life.pod["spec"]["containers"]
        ],
    }


def _readiness(status: Json) -> dict[str, object]:
    """Returns the readiness of the pod and of each container, as a status shows it."""
    conditions = {
        condition["type"]: condition["status"]
        for condition in status.get("conditions") or []
        if condition["type"] in _OWN_CONDITIONS
    }
    return conditions | {
        container["name"]: container["ready"] for container in status.get("containerStatuses", [])
    }


def _is_overwritten(life: Life) -> bool:
    """Whether the API server shows a running pod's readiness differently from the kubelet."""
    shown = life.pod["status"]
    return (
        life.running
        and shown.get("phase") == "Running"
        and _readiness(shown) != _readiness(life.status)
    )
