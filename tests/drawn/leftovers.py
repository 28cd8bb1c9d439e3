"""Looks at the end of a play for what a drain should have undone."""

from tests.drawn.history import NEVER
from tests.drawn.judge.traffic import works
from tests.fakes.kubernetes.objects import CORDON_TAINT, name_of, uid_of

_CORDON = {"a cordon", f"the taint {CORDON_TAINT}"}


def marks_of(node):
    """Names each label, annotation, taint and cordon of the Node."""
    metadata = node["metadata"]
    marks = {
        *(f"the label {key}" for key in metadata.get("labels", {})),
        *(f"the annotation {key}" for key in metadata.get("annotations", {})),
        *(f"the taint {taint['key']}" for taint in node["spec"].get("taints") or ()),
    }
    if node["spec"].get("unschedulable"):
        marks.add("a cordon")
    return marks


def find(cluster, recorder, marks_before):
    """Describes each change that is left. `marks_before` has each Node's first marks, by name."""
    for node in cluster.nodes.all():
        yield from _on_node(
            cluster, recorder, node, marks_before.get(name_of(node), marks_of(node))
        )


def find_under_cordon(cluster, recorder, name, marks_before):
    """Describes each change that is left on one node, apart from someone else's cordon."""
    return _on_node(cluster, recorder, cluster.node(name), marks_before[name] | _CORDON)


def _on_node(cluster, recorder, node, allowed_marks):
    name = name_of(node)
    now = recorder.now()
    yield from (f"{name} has {mark}" for mark in sorted(marks_of(node) - allowed_marks))
    working = [pod for pod in recorder.history.pods if pod.node == name and works(pod, now)]
    for manifest in cluster.pods.all():
        pod = recorder.pods.get(uid_of(manifest))
        if pod in working and not pod.removed_by:
            yield from (f"{pod.name} {what}" for what in _on_pod(pod, manifest))
    in_use = {name, *(pod.address for pod in working)}
    for workload, series in recorder.history.targets.items():
        targets = series.values[-1]
        registered = {target.id for target in targets if target.deregistered_at == NEVER}
        for missing in sorted({target.id for target in targets} & in_use - registered):
            yield f"{missing} is not back in the balancer of {workload}"


def _on_pod(pod, manifest):
    first = pod.shown.values[1]
    last = pod.shown.values[-1]
    for key in manifest["metadata"]["annotations"]:
        if key.startswith("lastcall"):
            yield f"has the annotation {key}"
    if (first.labels, first.controller) != (last.labels, last.controller):
        yield "has other labels, or another controller"
    if pod.do_not_disrupt.values[-1] != pod.do_not_disrupt.at(pod.created_at):
        yield "has another do-not-disrupt"
    if not last.is_ready:
        yield "is shown unready"
