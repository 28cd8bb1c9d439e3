"""The marks that lastcall puts on a leaving Node: a cordon, a taint, a label and annotations.

The annotation `lastcall/marks` says which of them lastcall set, and what was there before, so that
reopening the Node undoes nobody else's change.
"""

import json
import re
from collections.abc import Mapping, Set
from dataclasses import replace
from enum import StrEnum

from pydantic import TypeAdapter, ValidationError

from lastcall.clock import parse_time
from lastcall.drain.model.observed import Node, Pod
from lastcall.evictors import Sign
from lastcall.type_aliases import Json

EXCLUDE_LABEL = "node.kubernetes.io/exclude-from-external-load-balancers"
TAINT = {"key": "lastcall/draining", "value": "true", "effect": "NoSchedule"}
MARKS_ANNOTATION = "lastcall/marks"
MARKS_FORMAT = 1
NO_SCALE_DOWN = "cluster-autoscaler.kubernetes.io/scale-down-disabled"
AUTOSCALER_ENABLED = "k8s.io/cluster-autoscaler-enabled"
AUTOSCALER_TAINT = "ToBeDeletedByClusterAutoscaler"
KARPENTER_TAINT = {"key": "karpenter.sh/disrupted", "value": "", "effect": "NoSchedule"}
NODE_POOL_LABEL = "karpenter.sh/nodepool"
STEERING_TAINT = {"key": "lastcall/refresh", "value": "true", "effect": "PreferNoSchedule"}
ANNOTATIONS_READ = (MARKS_ANNOTATION, NO_SCALE_DOWN, AUTOSCALER_ENABLED)

CORDON_TAINT = {"key": "node.kubernetes.io/unschedulable", "value": "", "effect": "NoSchedule"}
_LONGEST_MARKS = 4096
_LABEL_VALUE = re.compile(r"([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?")
_STORED = TypeAdapter(Json)


class Mark(StrEnum):
    """A cordon, taint, label or annotation that lastcall sets on a Node. Messages use its value."""

    CORDON = "cordon"
    SOFT_TAINT = "soft taint"  # Our taint, as PreferNoSchedule.
    TAINT = "taint"  # As NoSchedule, which also keeps DaemonSets' pods away.
    LABEL = "exclusion label"
    NO_LABEL = "removal of the exclusion label"  # If lastcall had set that label.
    NO_SCALE_DOWN = "annotation for cluster-autoscaler"  # Or it would evict what we wait for.
    # Or cluster-autoscaler takes it for the node that it has asked for, and asks for another.
    NO_CAPACITY = "annotation that keeps it out of cluster-autoscaler's count"
    EVICTORS_CORDON = "note that the cordon is the evictor's"  # So that we never lift it.
    MAY_BE_DELETED = "write to the Node that has its deletion tried again"


# Each annotation's key and value, and the key under which its earlier value is kept.
_ANNOTATIONS = {
    Mark.NO_SCALE_DOWN: (NO_SCALE_DOWN, "true", "scale-down"),
    Mark.NO_CAPACITY: (AUTOSCALER_ENABLED, "false", "capacity"),
}


def marks_on(node: Node) -> set[Mark]:
    """Which of the cordon, taints, label and annotations the Node has, whoever set them."""
    effects = {taint.get("effect") for taint in node.taints if _is_ours(taint)}
    ours = _read_marks(node)
    present = {
        Mark.CORDON: node.unschedulable,
        Mark.SOFT_TAINT: bool(effects),
        Mark.TAINT: TAINT["effect"] in effects,
        Mark.LABEL: is_excluded(node),
        Mark.NO_LABEL: not isinstance(ours.get("label"), dict),
        **{
            mark: node.annotations.get(key) == value
            for mark, (key, value, _) in _ANNOTATIONS.items()
        },
        Mark.EVICTORS_CORDON: not ours.get("cordon"),
        Mark.MAY_BE_DELETED: "may-be-deleted" in ours,
    }
    return {mark for mark, is_there in present.items() if is_there}


def is_excluded(node: Node) -> bool:
    """Whether the Node has the label that excludes it from load balancers.

    From Kubernetes 1.34, a value that reads as false does not count.
    """
    value = node.labels.get(EXCLUDE_LABEL)
    return value is not None and value.lower() not in ("false", "f", "0")


def is_autoscalers(node: Node) -> bool:
    """Whether cluster-autoscaler has tainted the Node in order to remove it."""
    return bool(_taints(node, AUTOSCALER_TAINT))


def signs_on(node: Node) -> set[Sign]:
    """The signs on the Node, such as a cordon or a taint, that another tool is draining it."""
    shown = {
        Sign.DELETED_CLAIM: node.is_deleted and NODE_POOL_LABEL in node.labels,
        Sign.AUTOSCALER_TAINT: is_autoscalers(node),
        Sign.CORDON: node.unschedulable,
    }
    return {sign for sign, is_there in shown.items() if is_there}


def marked_at(node: Node) -> float | None:
    """When an evictor first cordoned or tainted the Node, or None if its taints have no time."""
    taints = _taints(node, CORDON_TAINT["key"], KARPENTER_TAINT["key"], AUTOSCALER_TAINT)
    return min(filter(None, map(_added_at, taints)), default=None)


def is_steered(node: Node) -> bool:
    """Whether the Node has the taint that keeps pods off the old nodes of an instance refresh."""
    return bool(_taints(node, STEERING_TAINT["key"]))


def steering_patch(node: Node, *, steered: bool) -> Json | None:
    """The patch that adds or removes the instance refresh's taint, or None if none is needed."""
    if is_steered(node) == steered:
        return None
    others = [taint for taint in node.taints if taint.get("key") != STEERING_TAINT["key"]]
    return _patch(node, {}, {}, {"taints": [*others, STEERING_TAINT] if steered else others})


def excluded_at(node: Node, now: float) -> float | None:
    """When a label, or an autoscaler's taint, first told a controller to drop the node."""
    times = [node.label_written_at or now] if is_excluded(node) else []
    times += [
        _added_at(taint) or now for taint in _taints(node, AUTOSCALER_TAINT, KARPENTER_TAINT["key"])
    ]
    return min(now, *times) if times else None


def marking_patch(node: Node, wanted: Set[Mark]) -> Json | None:
    """One merge patch that adds the cordon, taint, label or annotations that the Node lacks.

    None if the Node has them all.
    """
    missing = wanted - marks_on(node)
    ours = _read_marks(node)
    labels: Json = {}
    spec: Json = {}
    if Mark.CORDON in missing:
        spec["unschedulable"] = True
        ours["cordon"] = True
    if missing & {Mark.TAINT, Mark.SOFT_TAINT}:
        taint = TAINT if Mark.TAINT in missing else TAINT | {"effect": "PreferNoSchedule"}
        spec["taints"] = [*(other for other in node.taints if not _is_ours(other)), taint]
    if Mark.LABEL in missing:
        labels[EXCLUDE_LABEL] = "true"
        ours.setdefault("label", {"was": node.labels.get(EXCLUDE_LABEL)})
    if Mark.NO_LABEL in missing:
        labels[EXCLUDE_LABEL] = _earlier_value(ours.pop("label"))
    annotations: Json = {}
    for mark in sorted(missing & _ANNOTATIONS.keys()):
        key, value, kept_as = _ANNOTATIONS[mark]
        annotations[key] = value
        ours.setdefault(kept_as, {"was": node.annotations.get(key)})
    if Mark.EVICTORS_CORDON in missing:
        del ours["cordon"]
    if Mark.MAY_BE_DELETED in missing:
        ours["may-be-deleted"] = True
    if not missing:
        return None
    annotations[MARKS_ANNOTATION] = json.dumps({**ours, "format": MARKS_FORMAT})
    return _patch(node, labels, annotations, spec)


def with_marks(node: Node, marks: Set[Mark]) -> Node:
    """A copy of the Node as it would be with this cordon, taint, label or annotations."""
    patch = marking_patch(node, marks)
    if not patch:
        return node
    return replace(
        node,
        unschedulable=patch["spec"].get("unschedulable", node.unschedulable),
        taints=tuple(patch["spec"].get("taints", node.taints)),
        labels={**node.labels, **patch["metadata"]["labels"]},
        annotations={**node.annotations, **patch["metadata"]["annotations"]},
    )


def reopen_patch(node: Node) -> Json | None:
    """The patch that removes the cordon, taint and label that lastcall set. None if it set none."""
    if MARKS_ANNOTATION not in node.annotations:
        return None
    ours = _read_marks(node)
    spec: Json = {"taints": [taint for taint in node.taints if not _is_ours(taint)]}
    if ours.get("cordon"):
        spec["unschedulable"] = False
    labels = {}
    if isinstance(ours.get("label"), dict) and node.labels.get(EXCLUDE_LABEL) == "true":
        labels[EXCLUDE_LABEL] = _earlier_value(ours["label"])
    annotations: Json = {MARKS_ANNOTATION: None}
    for key, value, kept_as in _ANNOTATIONS.values():
        if isinstance(ours.get(kept_as), dict) and node.annotations.get(key) == value:
            annotations[key] = _earlier_value(ours[kept_as])
    return _patch(node, labels, annotations, spec)


def is_cordoned_by_others(node: Node) -> bool:
    return node.unschedulable and not _read_marks(node).get("cordon")


def _added_at(taint: Json) -> float | None:
    value = str(taint.get("value", ""))  # The autoscaler's is a Unix time.
    is_a_time = value.isdecimal() and len(value) == 10
    return float(value) if is_a_time else parse_time(taint.get("timeAdded"))


def tolerates(pod: Pod, taint: Mapping[str, str]) -> bool:
    """Whether the pod has a toleration for the taint, as the scheduler would judge it."""
    return any(
        toleration.get("key") in (None, "", taint["key"])
        if toleration.get("operator") == "Exists"
        else toleration.get("key") == taint["key"] and toleration.get("value", "") == taint["value"]
        for toleration in pod.tolerations
        if toleration.get("effect") in (None, "", taint["effect"])
    )


def _taints(node: Node, *keys: str) -> list[Json]:
    return [taint for taint in node.taints if taint.get("key") in keys]


def _is_ours(taint: Json) -> bool:
    return taint.get("key") == TAINT["key"] and taint.get("effect") != "NoExecute"


def _read_marks(node: Node) -> Json:
    """Parses the annotation `lastcall/marks`. Text that lastcall cannot have written is ignored."""
    text = node.annotations.get(MARKS_ANNOTATION, "{}")
    try:
        return _STORED.validate_json(text) if len(text) <= _LONGEST_MARKS else {}
    except ValidationError:
        return {}


def _earlier_value(mark: Json) -> str | None:
    """The value that a label or annotation had before lastcall changed it, or None to remove it.

    A value that the API server would refuse is dropped, so that it cannot keep a node closed.
    """
    value = mark.get("was")
    return value if isinstance(value, str) and _LABEL_VALUE.fullmatch(value) else None


def _patch(node: Node, labels: Json, annotations: Json, spec: Json) -> Json:
    # A merge patch replaces the whole list of taints. With the resourceVersion, a patch that is
    # based on an old list, or on another Node of the same name, is refused.
    metadata = {
        "resourceVersion": node.resource_version,
        "labels": labels,
        "annotations": annotations,
    }
    return {"metadata": metadata, "spec": spec}
