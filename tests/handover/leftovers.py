"""Looks at the end of a play for what a drain should have undone."""

from tests.handover.history import NEVER
from tests.handover.judge.traffic import works
from tests.handover.model.objects import name_of, uid_of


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
        marks = marks_of(node)
        for mark in sorted(marks - marks_before.get(name_of(node), marks)):
            yield f"{name_of(node)} has {mark}"
    for manifest in cluster.pods.all():
        pod = recorder.pods.get(uid_of(manifest))
        if pod and not pod.removed_by and works(pod, recorder.now()):
            yield from (f"{pod.name} {what}" for what in _on_pod(pod, manifest))
    for workload, series in recorder.history.targets.items():
        registered = {each.id for each in series.values[-1] if each.deregistered_at == NEVER}
        in_use = {name_of(node) for node in cluster.nodes.all()}
        in_use |= {pod.address for pod in recorder.history.pods if works(pod, recorder.now())}
        for target in sorted({each.id for each in series.values[-1]} & in_use - registered):
            yield f"{target} is not back in the balancer of {workload}"


def _on_pod(pod, manifest):
    first, last = pod.shown.values[1], pod.shown.values[-1]
    for key in manifest["metadata"]["annotations"]:
        if key.startswith("lastcall"):
            yield f"has the annotation {key}"
    if (first.labels, first.controller) != (last.labels, last.controller):
        yield "has other labels, or another controller"
    if not last.is_ready:
        yield "is shown unready"
