"""The cordon, taint and label that close a Node, and the annotation that says which are ours."""

import json
import re
from collections.abc import Mapping, Set
from dataclasses import replace
from enum import StrEnum
from typing import Any

from pydantic import TypeAdapter, ValidationError

from lastcall.clock import parse_time
from lastcall.drain.model.observed import Node, Pod
from lastcall.evictors import Sign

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

_CORDON_TAINT = {"key": "node.kubernetes.io/unschedulable", "value": "", "effect": "NoSchedule"}
_LONGEST_MARKS = 4096
_LABEL_VALUE = re.compile(r"([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?")
_STORED = TypeAdapter(dict[str, Any])

Patch = dict[str, Any]


class Mark(StrEnum):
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
ANNOTATIONS_READ = (MARKS_ANNOTATION, NO_SCALE_DOWN, AUTOSCALER_ENABLED)


def marks_on(node: Node) -> set[Mark]:
    """Those that are in effect, whoever set them."""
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
    """Whether the label is on. From Kubernetes 1.34 a value that reads as false does not count."""
    value = node.labels.get(EXCLUDE_LABEL)
    return value is not None and value.lower() not in ("false", "f", "0")


def is_autoscalers(node: Node) -> bool:
    """Whether cluster-autoscaler means to remove it."""
    return any(taint.get("key") == AUTOSCALER_TAINT for taint in node.taints)


def signs_on(node: Node) -> set[Sign]:
    """The signs of an evictor that the Node itself shows."""
    shown = {
        Sign.DELETED_CLAIM: node.is_deleted and NODE_POOL_LABEL in node.labels,
        Sign.AUTOSCALER_TAINT: is_autoscalers(node),
        Sign.CORDON: node.unschedulable,
    }
    return {sign for sign, is_there in shown.items() if is_there}


def marked_at(node: Node) -> float | None:
    """When an evictor first cordoned or tainted it, if the Node tells."""
    keys = _CORDON_TAINT["key"], KARPENTER_TAINT["key"], AUTOSCALER_TAINT
    return min(
        filter(None, (_added_at(taint) for taint in node.taints if taint.get("key") in keys)),
        default=None,
    )


def is_steered(node: Node) -> bool:
    return any(taint.get("key") == STEERING_TAINT["key"] for taint in node.taints)


def steering_patch(node: Node, *, steered: bool) -> Patch | None:
    if is_steered(node) == steered:
        return None
    others = [taint for taint in node.taints if taint.get("key") != STEERING_TAINT["key"]]
    return _patch(node, {}, {}, {"taints": others + [STEERING_TAINT] * steered})


def excluded_at(node: Node, now: float) -> float | None:
    """When a label, or an autoscaler's taint, first told a controller to drop the node."""
    times = [node.label_written_at or now] if is_excluded(node) else []
    for taint in node.taints:
        if taint.get("key") in (AUTOSCALER_TAINT, KARPENTER_TAINT["key"]):
            times.append(_added_at(taint) or now)
    return min(now, *times) if times else None


def marking_patch(node: Node, wanted: Set[Mark]) -> Patch | None:
    """One merge patch for those that are missing, or None if none is."""
    missing, ours = wanted - marks_on(node), _read_marks(node)
    labels: dict[str, str | None] = {}
    spec: Patch = {}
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
    annotations: dict[str, str | None] = {}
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
    """The Node as it would be with these marks."""
    patch = marking_patch(node, marks)
    if patch is None:
        return node
    return replace(
        node,
        unschedulable=patch["spec"].get("unschedulable", node.unschedulable),
        taints=tuple(patch["spec"].get("taints", node.taints)),
        labels={**node.labels, **patch["metadata"]["labels"]},
        annotations={**node.annotations, **patch["metadata"]["annotations"]},
    )


def reopen_patch(node: Node) -> Patch | None:
    """Takes off the marks that we set, and no others."""
    if MARKS_ANNOTATION not in node.annotations:
        return None
    ours = _read_marks(node)
    spec: Patch = {"taints": [taint for taint in node.taints if not _is_ours(taint)]}
    if ours.get("cordon"):
        spec["unschedulable"] = False
    labels = {}
    if isinstance(ours.get("label"), dict) and node.labels.get(EXCLUDE_LABEL) == "true":
        labels[EXCLUDE_LABEL] = _earlier_value(ours["label"])
    annotations: dict[str, str | None] = {MARKS_ANNOTATION: None}
    for key, value, kept_as in _ANNOTATIONS.values():
        if isinstance(ours.get(kept_as), dict) and node.annotations.get(key) == value:
            annotations[key] = _earlier_value(ours[kept_as])
    return _patch(node, labels, annotations, spec)


def is_cordoned_by_others(node: Node) -> bool:
    return node.unschedulable and not _read_marks(node).get("cordon")


def tolerates_our_taint(pod: Pod) -> bool:
    return any(_tolerates(toleration, TAINT) for toleration in pod.tolerations)


def tolerates_cordon(pod: Pod) -> bool:
    return any(_tolerates(toleration, _CORDON_TAINT) for toleration in pod.tolerations)


def tolerates_karpenter(pod: Pod) -> bool:
    """Whether Karpenter neither evicts it nor waits for it."""
    return any(_tolerates(toleration, KARPENTER_TAINT) for toleration in pod.tolerations)


def _added_at(taint: Mapping[str, Any]) -> float | None:
    value = str(taint.get("value", ""))  # The autoscaler's is a Unix time.
    is_a_time = value.isdecimal() and len(value) == 10
    return float(value) if is_a_time else parse_time(taint.get("timeAdded"))


def _tolerates(toleration: Mapping[str, Any], taint: Mapping[str, str]) -> bool:
    if toleration.get("effect") not in (None, "", taint["effect"]):
        return False
    if toleration.get("operator") == "Exists":
        return toleration.get("key") in (None, "", taint["key"])
    return (toleration.get("key"), toleration.get("value", "")) == (taint["key"], taint["value"])


def _is_ours(taint: Mapping[str, Any]) -> bool:
    return taint.get("key") == TAINT["key"] and taint.get("effect") != "NoExecute"


def _read_marks(node: Node) -> dict[str, Any]:
    """What our annotation says. Text that we cannot have written counts as no marks."""
    text = node.annotations.get(MARKS_ANNOTATION, "{}")
    try:
        return _STORED.validate_json(text) if len(text) <= _LONGEST_MARKS else {}
    except ValidationError:
        return {}


def _earlier_value(mark: Mapping[str, Any]) -> str | None:
    """The value to put back. One that the API server would refuse must not keep a node closed."""
    value = mark.get("was")
    return value if isinstance(value, str) and _LABEL_VALUE.fullmatch(value) else None


def _patch(
    node: Node, labels: Mapping[str, str | None], annotations: Mapping[str, str | None], spec: Patch
) -> Patch:
    # A merge patch replaces the whole list of taints. With the resourceVersion, a patch that is
    # based on an old list, or on another Node of the same name, is refused.
    metadata = {
        "resourceVersion": node.resource_version,
        "labels": dict(labels),
        "annotations": dict(annotations),
    }
    return {"metadata": metadata, "spec": spec}
