"""`lastcall undo`: lists lastcall's marks on Nodes and pods, asks, and removes them.

A mark is anything that a drain changes on an object: a cordon, taint, label or annotation, or a
pod's readiness. The objects themselves show their marks, so neither AWS nor the journal is needed.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from lastcall.drain.model import marks
from lastcall.drain.model.observed import Node, Pod
from lastcall.drain.pods.detachment import DETACHED, patch_for
from lastcall.drain.pods.verdicts import STOP_AT
from lastcall.errors import ApiError, ConflictError, LastcallError
from lastcall.kube import gate, nodes, pods
from lastcall.kube.client import Kube
from lastcall.kube.pod_manifests import parse_pod
from lastcall.text import counted, first_label
from lastcall_cli.commands.drains.naming import normalised
from lastcall_cli.kube.kubeconfig import open_cluster
from lastcall_cli.options import Exit, Format
from lastcall_cli.output import confirm, say, show_json, show_table, text_on_stderr_for_json, warn

_ATTEMPTS = 5
_LIMITS = (
    "If lastcall's stack still runs, it will make its changes again. In that case, use "
    "`lastcall reopen` instead.",
    "Load balancer targets that lastcall deregistered are not registered again. A controller does "
    "that for its own load balancers. In one that was made by hand, register them yourself.",
    "A ReplicaSet that gets a detached pod back has one pod too many, and stops one without "
    "waiting for its traffic to end.",
)


@dataclass(frozen=True)
class _Undo:
    """The removal of one mark from a Node or a pod."""

    marked: Node | Pod
    key: str  # Identifies the mark when the object is read again.
    text: str
    write: Callable[[], object] | None  # None if the mark cannot be removed.

    @property
    def row(self) -> tuple[str, str, str]:
        """The object's kind and name, and the change, as they are shown to the user."""
        if isinstance(self.marked, Node):
            return "Node", self.marked.name, self.text
        return "Pod", self.marked.title, self.text


def undo_marks(
    names: Sequence[str], context: str | None, output: Format, *, dry_run: bool, yes: bool
) -> Exit:
    """Removes the marks from the named nodes and their pods, or else from the whole cluster."""
    kube = open_cluster(context)
    undos = list(_find_marks(kube, names))
    warnings = [*(_LIMITS if undos else ()), *_gate_warning(kube)]
    with text_on_stderr_for_json(output):  # Whoever is asked must see the list.
        rows = [undo.row for undo in undos]
        show_table(
            ["KIND", "NAME", "CHANGE"],
            rows,
            if_empty="No cordon, taint, label or annotation of lastcall was found.",
        )
    for warning in warnings:
        warn(warning)
    all_changes = counted(len(undos), "change")
    if undos and not dry_run:
        confirm(f"Make {all_changes}?", yes=yes)

    changes = []
    made = 0
    for undo in undos:
        kind, name, text = undo.row
        error = None if dry_run else _remove(kube, undo)
        if error:
            say(f"{kind} {name}: {error}", "red", stderr=True)
        applied = not (dry_run or error)
        made += applied
        changes.append(
            {"kind": kind, "name": name, "change": text, "applied": applied, "error": error}
        )
    if output == "json":
        show_json({"changes": changes, "warnings": warnings})
    elif undos:
        say(f"Made {made} of {all_changes}.")
    return Exit.OK if dry_run or made == len(undos) else Exit.NO


def _find_marks(kube: Kube, names: Sequence[str]) -> Iterator[_Undo]:
    all_nodes = nodes.list_nodes(kube)
    chosen = {node.name: node for name in names for node in _nodes_named(all_nodes, name)}
    for node in chosen.values() or all_nodes:
        yield from _marks_on_node(kube, node)
    for query in [{"fieldSelector": f"spec.nodeName={name}"} for name in chosen] or [{}]:
        for manifest in kube.list(pods.PODS, **query):
            pod = parse_pod(manifest)
            yield from _marks_on_pod(kube, pod)
            has_annotation = DETACHED in manifest["metadata"].get("annotations", {})
            if pod.is_live and has_annotation and not pod.detached:
                yield _Undo(pod, "unreadable", f"none, because {DETACHED} cannot be read", None)


def _nodes_named(all_nodes: Sequence[Node], name: str) -> list[Node]:
    name = normalised(name)
    if named := [
        node for node in all_nodes if name in (node.name, first_label(node.name), node.instance_id)
    ]:
        return named
    raise LastcallError(f"The cluster has no Node {name!r}. See `kubectl get nodes`.")


def _marks_on_node(kube: Kube, node: Node | None) -> Iterator[_Undo]:
    if node is None:
        return
    patch_node = partial(nodes.patch_node, kube, node.name)
    annotated = node
    if marks.Mark.SOFT_TAINT in marks.marks_on(node):  # It is ours even if the annotation is lost.
        annotated = replace(node, annotations={marks.MARKS_ANNOTATION: "{}", **node.annotations})
    if patch := marks.reopen_patch(annotated):
        keys = [*patch["metadata"]["labels"], *patch["metadata"]["annotations"]]
        if len(patch["spec"]["taints"]) < len(node.taints):
            keys.insert(0, marks.TAINT["key"])
        text = f"undo {', '.join(keys)}"
        if "unschedulable" in patch["spec"]:
            text = f"uncordon, and {text}"
        if marks.is_cordoned_by_others(node):
            text += ". The Node stays cordoned, because nothing shows that lastcall cordoned it"
        yield _Undo(node, "drain", text, partial(patch_node, patch))
    if patch := marks.steering_patch(node, steered=False):
        text = f"undo {marks.STEERING_TAINT['key']}"
        yield _Undo(node, "refresh", text, partial(patch_node, patch))


def _marks_on_pod(kube: Kube, pod: Pod | None) -> Iterator[_Undo]:
    """Yields a pod's marks. Readiness is first, so that its ReplicaSet takes it back as ready."""
    if pod is None or not pod.is_live:
        return
    if pod.set_unready:
        write = partial(pods.set_readiness, kube, pod, ready=True)
        yield _Undo(pod, "unready", "set it ready", write)
    if pod.detached:
        text = "give it back to its ReplicaSet, with its labels"
        yield _Undo(pod, "detached", text, partial(pods.patch, kube, pod, patch_for(pod, None)))
    if STOP_AT in pod.annotations:
        yield _Undo(pod, "stop", f"undo {STOP_AT}", partial(pods.set_stop_time, kube, pod, None))


def _remove(kube: Kube, undo: _Undo) -> str | None:
    """Removes one mark. Returns None if the mark is gone, or else why it is still there.

    It writes until a fresh read shows no mark, because a kubelet or a webhook may undo a write.
    """
    if undo.write is None:
        return (
            f"its annotation {DETACHED} is broken, or does not match its owner, so the pod cannot "
            "be given back to its ReplicaSet. Delete the pod once its workload has enough others"
        )
    for _ in range(_ATTEMPTS):
        try:
            if isinstance(undo.marked, Node):
                left = _marks_on_node(kube, nodes.get_node(kube, undo.marked.name))
            else:
                left = _marks_on_pod(kube, pods.get(kube, undo.marked))
            write = {mark.key: mark.write for mark in left}.get(undo.key)
            if write is None:
                return None
            write()
        except ConflictError:
            continue
        except LastcallError as error:
            return str(error)
    return (
        "lastcall's change keeps coming back after it is undone. lastcall's stack may still be "
        "running, or an admission webhook may be restoring the change"
    )


def _gate_warning(kube: Kube) -> Iterator[str]:
    """Yields a warning unless the gate's webhook configuration is known to be gone."""
    how = f"To remove it: kubectl delete mutatingwebhookconfiguration {gate.CONFIGURATION}"
    try:
        if gate.is_configured(kube):
            yield f"The gate's webhook configuration is still there. {how}"
    except ApiError as error:
        yield f"The gate's webhook configuration may still be there ({error}). {how}"
