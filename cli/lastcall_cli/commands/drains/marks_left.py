"""Finds lastcall's marks on Nodes and pods with no journal, each with the write that undoes it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

from lastcall.drain.model import marks
from lastcall.drain.model.observed import Node, Pod
from lastcall.drain.pods import detachment
from lastcall.drain.pods.verdicts import STOP_AT
from lastcall.errors import ConflictError, LastcallError
from lastcall.kube import nodes, pods
from lastcall.kube.client import Json, Kube
from lastcall.kube.pod_manifests import parse_pod

T = TypeVar("T")

_ATTEMPTS = 5


@dataclass(frozen=True)
class MarkLeft:
    kind: str
    name: str
    change: str
    undo: Callable[[], None]  # Raises LastcallError if the mark stays.


def find_marks(kube: Kube, names: Sequence[str]) -> list[MarkLeft]:
    """The marks on the named nodes and their pods. With no name, those of the whole cluster."""
    listed = kube.collect(nodes.NODES, nodes.parse_node)
    chosen = {node.name: node for name in names for node in _named(listed, name)}
    found = [mark for node in chosen.values() or listed for mark in _on_node(kube, node)]
    for query in [{"fieldSelector": f"spec.nodeName={name}"} for name in chosen] or [{}]:
        for manifest in kube.list(pods.PODS, **query):
            found += _on_pod(kube, manifest)
    return found


def _named(listed: Sequence[Node], name: str) -> list[Node]:
    name = name.removeprefix("node/")
    found = [one for one in listed if name in (one.name, one.name.split(".")[0], one.instance_id)]
    if not found:
        raise LastcallError(f"The cluster has no Node {name!r}. See `kubectl get nodes`.")
    return found


def _on_node(kube: Kube, node: Node) -> Iterator[MarkLeft]:
    def mark(change: str, make_patch: Callable[[Node], marks.Patch | None]) -> MarkLeft:
        def write(fresh: Node) -> None:
            nodes.patch_node(kube, node.name, make_patch(fresh) or {})

        read = partial(nodes.get_node, kube, node.name)
        return MarkLeft("Node", node.name, change, partial(_undo, read, make_patch, write))

    if patch := _reopen_patch(node):
        keys = [*patch["metadata"]["labels"], *patch["metadata"]["annotations"]]
        if len(patch["spec"]["taints"]) < len(node.taints):
            keys.insert(0, marks.TAINT["key"])
        cordon = "uncordon, and " if "unschedulable" in patch["spec"] else ""
        kept = ". It stays cordoned, as nothing shows that lastcall did that"
        change = f"{cordon}undo {', '.join(keys)}"
        yield mark(change + kept if marks.is_cordoned_by_others(node) else change, _reopen_patch)
    if marks.is_steered(node):
        change = f"undo {marks.STEERING_TAINT['key']}"
        yield mark(change, partial(marks.steering_patch, steered=False))


def _reopen_patch(node: Node) -> marks.Patch | None:
    """The patch that reopens the Node. Our taint is ours even if the annotation has been lost."""
    if marks.Mark.SOFT_TAINT in marks.marks_on(node):
        node = replace(node, annotations={marks.MARKS_ANNOTATION: "{}", **node.annotations})
    return marks.reopen_patch(node)


def _on_pod(kube: Kube, manifest: Json) -> Iterator[MarkLeft]:
    """The pod's marks. It is set ready first, so that its ReplicaSet knows that it can serve."""
    pod = parse_pod(manifest)

    def mark(change: str, has: Callable[[Pod], object], write: Callable[[Pod], object]) -> MarkLeft:
        read = partial(pods.get, kube, pod)
        undo = partial(_undo, read, lambda fresh: fresh.is_live and has(fresh), write)
        return MarkLeft("Pod", pod.title, change, undo)

    if not pod.is_live:
        return
    if pod.set_unready:
        set_ready = partial(pods.set_readiness, kube, ready=True)
        yield mark("set it ready", lambda fresh: fresh.set_unready, set_ready)
    if pod.detached:
        yield mark(
            "give it back to its ReplicaSet, with its labels",
            lambda fresh: fresh.detached,
            lambda fresh: pods.patch(kube, fresh, detachment.patch_for(fresh, None)),
        )
    elif detachment.DETACHED in manifest["metadata"].get("annotations", {}):
        yield MarkLeft("Pod", pod.title, "none is possible", _refuse_unreadable)
    if STOP_AT in pod.annotations:
        yield mark(
            f"undo {STOP_AT}",
            lambda fresh: STOP_AT in fresh.annotations,
            lambda fresh: pods.set_stop_time(kube, fresh, None),
        )


def _refuse_unreadable() -> None:
    raise LastcallError(
        f"its annotation {detachment.DETACHED} is broken, or does not fit its owner. "
        "Delete the pod once its workload has enough others"
    )


def _undo(
    read: Callable[[], T | None], has_mark: Callable[[T], object], write: Callable[[T], object]
) -> None:
    """Writes until a fresh read shows no mark, as a kubelet or a webhook may come between."""
    for _ in range(_ATTEMPTS):
        fresh = read()
        if fresh is None or not has_mark(fresh):
            return
        with suppress(ConflictError):
            write(fresh)
    raise LastcallError("the mark keeps coming back. A stack may still run, or a webhook undoes it")
