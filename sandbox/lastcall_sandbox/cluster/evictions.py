"""What the simulated evictors share: requesting evictions, waiting, and recording the result.

Each evictor is a generator that yields its pauses, so that it reads from top to bottom.
"""

import math
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from lastcall.clock import Clock
from lastcall_sandbox.cluster.admin import Admin, Json, RefusedError, Watch, pod_path
from lastcall_sandbox.errors import SandboxError
from lastcall_sandbox.timing import Task, Timers

ACCEPTED = 201
NOT_FOUND = 404
CONFLICT = 409
TRY_LATER = 429
_NOTICE = 0.5  # Until an evictor that polls its pods sees a change.


class Ending(StrEnum):
    """How an evictor's attempt to empty a node ended."""

    SUCCEEDED = "succeeded"
    FAILED = "failed"
    GAVE_UP = "gave up"
    STOPPED = "stopped"
    CALLED_OFF = "called off"


class RefusedRequest(NamedTuple):
    """An eviction or a Node deletion that the API server refused."""

    at: float
    name: str  # Of the pod, or of the Node.
    status: int
    message: str


@dataclass
class NodeRemoval:
    """One evictor's attempt to empty one node. `ending` is None while it goes on."""

    node: str
    clock: Clock = field(repr=False)
    undo: Callable[[], object] = field(repr=False)
    began_at: float
    ending: Ending | None = None
    ended_at: float | None = None
    reason: str = ""
    refusals: list[RefusedRequest] = field(default_factory=list, repr=False)
    accepted: dict[str, float] = field(default_factory=dict)  # When, by the pod's name.
    gave_up_at: list[float] = field(default_factory=list)  # Each time, if it tries again.

    def end(self, ending: Ending, reason: str = "") -> None:
        if self.ending is None:
            self.ended_at = self.clock.now()
            self.reason = reason
            self.ending = ending

    def stop(self) -> None:
        """Ends the removal as if the evictor had crashed, so its marks stay on the Node."""
        self.end(Ending.STOPPED)

    def call_off(self) -> None:
        """Ends the removal, and takes the evictor's marks off the Node."""
        self.undo()
        self.end(Ending.CALLED_OFF)


class Pause(NamedTuple):
    """What an evictor waits for before its next step: a time, or else a change."""

    until: float
    or_a_change: bool = False  # To any pod of the node.
    or_a_node_change: bool = False  # To the Node itself.


Steps = Iterator[Pause]


class _Changes:
    """Counts the changes on each node, and resumes the evictors that wait for one."""

    def __init__(self, timers: Timers, notice: float) -> None:
        self.counts: Counter[str] = Counter()
        self._timers = timers
        self._notice = notice
        self._waiting: defaultdict[str, list[Task]] = defaultdict(list)
        self._lock = threading.Lock()

    def note(self, node: str) -> None:
        with self._lock:
            self.counts[node] += 1
            for resume in self._waiting.pop(node, []):
                self._timers.after(self._notice, resume)

    def wait(self, node: str, seen: int, resume: Task) -> None:
        """Resumes once the node has had more than `seen` changes."""
        with self._lock:
            if self.counts[node] == seen:
                self._waiting[node].append(resume)
            else:
                self._timers.after(self._notice, resume)


class Evictions:
    """Makes the API calls of the simulated evictors, and runs their steps on timers."""

    def __init__(self, admin: Admin, clock: Clock, timers: Timers, pods: Watch) -> None:
        self.admin = admin
        self.clock = clock
        self._timers = timers
        self._pod_changes = _Changes(timers, _NOTICE)
        self.node_changes = _Changes(timers, 0)  # Fed by the evictor that watches Nodes.
        pods.listeners.append(self._on_pod)

    def removal(self, node: str, undo: Callable[[], object]) -> NodeRemoval:
        return NodeRemoval(node, self.clock, undo, self.clock.now())

    def play(self, removal: NodeRemoval, steps: Steps) -> None:
        """Takes the next step now, and each later step from a timer, until the removal ends.

        Nothing polls, because each timer slows a sandbox that skips time.
        """
        pod_changes = self._pod_changes.counts[removal.node]
        node_changes = self.node_changes.counts[removal.node]
        once = threading.Lock()
        pause = None if removal.ending else next(steps, None)
        if pause is None:
            return

        def resume() -> None:
            if once.acquire(blocking=False):
                self.play(removal, steps)

        if pause.until < math.inf:
            self._timers.after(pause.until - self.clock.now(), resume)
        if pause.or_a_change:
            self._pod_changes.wait(removal.node, pod_changes, resume)
        if pause.or_a_node_change:
            self.node_changes.wait(removal.node, node_changes, resume)

    def pause(self, span: float) -> Pause:
        return Pause(self.clock.now() + span)

    def until_gone(
        self, node: str, pods: Sequence[Json], deadline: float = math.inf
    ) -> Generator[Pause, None, bool]:
        """Waits until these pods, by UID, are gone. Returns whether they went by the deadline."""
        uids = set(map(uid_of, pods))
        while uids & set(map(uid_of, self.pods_on(node))):
            if self.clock.now() >= deadline:
                return False
            yield Pause(deadline, or_a_change=True)
        return True

    def pods_on(self, node: str, **query: str) -> list[Json]:
        return self.admin.items("/api/v1/pods", fieldSelector=f"spec.nodeName={node}", **query)

    def ask(
        self,
        removal: NodeRemoval,
        pods: Sequence[Json],
        user: str,
        version: str = "v1",
        options: Callable[[Json], Json] = lambda pod: {},
    ) -> list[int]:
        """Requests all of the evictions at once. Returns the HTTP status of each."""
        caller = self.admin.as_user(user)

        def ask_one(pod: Json) -> int:
            name = pod["metadata"]["name"]
            namespace = pod["metadata"]["namespace"]
            eviction = {
                "apiVersion": f"policy/{version}",
                "kind": "Eviction",
                "metadata": {"name": name, "namespace": namespace},
                "deleteOptions": options(pod),
            }
            try:
                caller.request("POST", f"{pod_path(pod)}/eviction", eviction)
            except RefusedError as error:
                if error.status != NOT_FOUND:
                    self.note_refusal(removal, name, error)
                return error.status
            removal.accepted.setdefault(name, self.clock.now())
            return ACCEPTED

        with ThreadPoolExecutor(max(len(pods), 1), "evictor") as pool:
            return list(pool.map(ask_one, pods))

    def note_refusal(self, removal: NodeRemoval, name: str, error: RefusedError) -> None:
        removal.refusals.append(RefusedRequest(self.clock.now(), name, error.status, error.message))

    def patch_node(self, node: str, patch: Json) -> None:
        self.admin.attempt("PATCH", f"/api/v1/nodes/{node}", patch)

    def set_taint(self, node: str, taint: Json, *, present: bool, spec: Json | None = None) -> None:
        """Adds or removes one taint. Keeps the other taints, even if they change meanwhile."""
        path = f"/api/v1/nodes/{node}"
        for _ in range(10):
            manifest = self.admin.attempt("GET", path)
            if manifest is None:
                return
            others = [
                other
                for other in manifest["spec"].get("taints", [])
                if other["key"] != taint["key"]
            ]
            patch = {
                "metadata": {"resourceVersion": manifest["metadata"]["resourceVersion"]},
                "spec": {"taints": [*others, taint] if present else others, **(spec or {})},
            }
            if self.admin.attempt("PATCH", path, patch):
                return
        raise SandboxError(f"The taints of {node} kept changing, so {taint['key']} was not set")

    def _on_pod(self, pod: Json, deleted: bool) -> None:
        self._pod_changes.note(pod["spec"].get("nodeName", ""))


def uid_of(pod: Json) -> str:
    return str(pod["metadata"]["uid"])


def controller_kind(pod: Json) -> str | None:
    owners = pod["metadata"].get("ownerReferences", [])
    return next((owner["kind"] for owner in owners if owner.get("controller")), None)


def annotation(pod: Json, key: str) -> str | None:
    value: str | None = pod["metadata"].get("annotations", {}).get(key)
    return value


def is_mirror(pod: Json) -> bool:
    return annotation(pod, "kubernetes.io/config.mirror") is not None


def is_terminating(pod: Json) -> bool:
    return "deletionTimestamp" in pod["metadata"]


def has_finished(pod: Json) -> bool:
    return pod["status"]["phase"] in ("Succeeded", "Failed")


def names(pods: Sequence[Json]) -> str:
    return ", ".join(pod["metadata"]["name"] for pod in pods)
