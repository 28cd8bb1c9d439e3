"""Looks at the end of a play for what a drain should have undone."""

from tests.handover.history import NEVER
from tests.handover.judge.traffic import works
from tests.handover.model.objects import CORDON_TAINT, name_of, uid_of

_CORDON = {"a cordon", f"the taint {CORDON_TAINT}"}


def marks_of(node):
    metadata, spec = node["metadata"], node["spec"]
    return {
        *(f"the label {key}" for key in metadata.get("labels", {})),
        *(f"the annotation {key}" for key in metadata.get("annotations", {})),
        *(f"the taint {each['key']}" for each in spec.get("taints") or ()),
        *["a cordon"] * bool(spec.get("unschedulable")),
    }


def find(cluster, recorder, marks_before):
    """Takes the marks that each Node had at first, by its name."""
    for node in cluster.nodes.all():
        yield from _on_node(
            cluster, recorder, node, marks_before.get(name_of(node), marks_of(node))
        )


def find_under_cordon(cluster, recorder, name, marks_before):
    """What is left on one node, whose cordon is someone else's."""
    return _on_node(cluster, recorder, cluster.node(name), marks_before[name] | _CORDON)


def _on_node(cluster, recorder, node, allowed_marks):
    name, now = name_of(node), recorder.now()
    yield from (f"{name} has {mark}" for mark in sorted(marks_of(node) - allowed_marks))
    working = [pod for pod in recorder.history.pods if pod.node == name and works(pod, now)]
    for manifest in cluster.pods.all():
        pod = recorder.pods.get(uid_of(manifest))
        if pod in working and not pod.removed_by:
            yield from (f"{pod.name} {what}" for what in _on_pod(pod, manifest))
    in_use = {name, *(pod.address for pod in working)}
    for workload, series in recorder.history.targets.items():
        registered = {each.id for each in series.values[-1] if each.deregistered_at == NEVER}
        for target in sorted({each.id for each in series.values[-1]} & in_use - registered):
            yield f"{target} is not back in the balancer of {workload}"


def _on_pod(pod, manifest):
    first, last = pod.shown.values[1], pod.shown.values[-1]
    for key in manifest["metadata"]["annotations"]:
        if key.startswith("lastcall"):
            yield f"has the annotation {key}"
    if (first.labels, first.controller) != (last.labels, last.controller):
        yield "has other labels, or another controller"
    if pod.do_not_disrupt.values[-1] != pod.do_not_disrupt.at(pod.created_at):
        yield "has another do-not-disrupt"
    if not last.is_ready:
        yield "is shown unready"
