"""The cordon, taint and label that close a Node, and the annotation that says which are ours."""

import json
from collections.abc import Mapping
from typing import Any

from lastcall.drain.observed import Node, Pod

EXCLUDE_LABEL = "node.kubernetes.io/exclude-from-external-load-balancers"
TAINT = {"key": "lastcall/draining", "value": "true", "effect": "NoSchedule"}
MARKS_ANNOTATION = "lastcall/marks"
MARKS_FORMAT = 1
AUTOSCALER_TAINT = "ToBeDeletedByClusterAutoscaler"

Patch = dict[str, Any]


def is_excluded(node: Node) -> bool:
    """From Kubernetes 1.34 a value that reads as false keeps the node in its balancers."""
    value = node.labels.get(EXCLUDE_LABEL)
    return value is not None and value.lower() not in ("false", "f", "0")


def is_closed(node: Node) -> bool:
    return node.unschedulable and any(_is_ours(taint) for taint in node.taints)


def excluded_at(node: Node, now: float) -> float | None:
    """When a label or the autoscaler's taint first told a controller to drop the node."""
    times = [node.label_written_at or now] if is_excluded(node) else []
    for taint in node.taints:
        if taint.get("key") == AUTOSCALER_TAINT:
            # The autoscaler's value is the Unix time at which it added the taint.
            value = str(taint.get("value", ""))
            times.append(float(value) if value.isdecimal() and len(value) == 10 else now)
    return min(now, *times) if times else None


def close_patch(node: Node, *, label: bool) -> Patch | None:
    """One merge patch for all that is missing, or None if nothing is."""
    ours = _read_marks(node)
    labels: dict[str, str] = {}
    spec: Patch = {}
    if not node.unschedulable:
        spec["unschedulable"] = True
        ours["cordon"] = True
    if not any(_is_ours(taint) for taint in node.taints):
        spec["taints"] = [*node.taints, TAINT]
    if label and not is_excluded(node):
        labels[EXCLUDE_LABEL] = "true"
        ours.setdefault("label", {"was": node.labels.get(EXCLUDE_LABEL)})
    if not spec and not labels:
        return None
    return _patch(node, labels, json.dumps({**ours, "format": MARKS_FORMAT}), spec)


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
        labels[EXCLUDE_LABEL] = ours["label"].get("was")
    return _patch(node, labels, None, spec)


def tolerates_our_taint(pod: Pod) -> bool:
    return any(_tolerates(toleration) for toleration in pod.tolerations)


def _tolerates(toleration: Mapping[str, Any]) -> bool:
    if toleration.get("effect") not in (None, "", TAINT["effect"]):
        return False
    if toleration.get("operator") == "Exists":
        return toleration.get("key") in (None, "", TAINT["key"])
    return toleration.get("key") == TAINT["key"] and toleration.get("value") == TAINT["value"]


def _is_ours(taint: Mapping[str, Any]) -> bool:
    return taint.get("key") == TAINT["key"] and taint.get("effect") == TAINT["effect"]


def _read_marks(node: Node) -> dict[str, Any]:
    try:
        marks = json.loads(node.annotations.get(MARKS_ANNOTATION, "{}"))
    except ValueError:
        return {}
    return marks if isinstance(marks, dict) else {}


def _patch(node: Node, labels: Mapping[str, str | None], marks: str | None, spec: Patch) -> Patch:
    # A merge patch replaces the whole list of taints. With the resourceVersion, a patch that is
    # based on an old list, or on another Node of the same name, is refused.
    metadata = {
        "resourceVersion": node.resource_version,
        "labels": dict(labels),
        "annotations": {MARKS_ANNOTATION: marks},
    }
    return {"metadata": metadata, "spec": spec}
