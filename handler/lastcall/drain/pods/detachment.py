"""The marks on a pod that is being replaced. They are all that any pass needs to go on or undo."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import asdict, replace
from typing import Any

from pydantic import TypeAdapter, ValidationError

from lastcall.drain.model.marks import Patch
from lastcall.drain.model.migration import OLD_POD_ANNOTATIONS, OLD_POD_LABELS
from lastcall.drain.model.observed import CHANGED, HASH, Detachment, Pod
from lastcall.drain.pods.verdicts import DO_NOT_DISRUPT, SAFE_TO_EVICT, SCALE_UP_DELAY, sparing_for

DETACHED = "lastcall/detached"
FORMAT = 1
# cluster-autoscaler would refuse the node of a pod with such a controller, and would add a node
# to make room for it beside its successor.
_FOR_AUTOSCALER = {SAFE_TO_EVICT: "true", SCALE_UP_DELAY: "87600h"}
_OURS = _FOR_AUTOSCALER | OLD_POD_ANNOTATIONS
_LATEST = 1e10
_STORED = TypeAdapter(Detachment)


def begin(pod: Pod, owner: str, ready: int, now: float, labels: Iterable[str]) -> Detachment:
    """The marks of a pod that is to be detached, with these labels changed."""
    before = {key: pod.annotations.get(key) for key in _FOR_AUTOSCALER}
    changed = {key: pod.labels[key] for key in labels}
    return Detachment(owner, pod.owner_uid or "", now, ready, changed, before)


def relabelled(pod: Pod, labels: Iterable[str], lag: float) -> Detachment:
    assert pod.detached is not None
    changed = {key: pod.labels[key] for key in labels}
    return replace(pod.detached, labels={**pod.detached.labels, **changed}, lag=lag)


def relisted(detached: Detachment) -> Detachment:
    """The same marks, with its Services' labels as they were."""
    kept = {key: value for key, value in detached.labels.items() if key == HASH}
    return replace(detached, labels=kept, lag=None)


def patch_for(
    pod: Pod,
    to: Detachment | None,
    controller: Mapping[str, Any] | None = None,
    spared_until: float | None = None,
) -> Patch:
    """One merge patch that brings the pod to that state. None gives it back to its ReplicaSet."""
    was = pod.detached
    labels: dict[str, str | None] = {key: pod.labels[key] for key in (was.labels if was else ())}
    annotations: dict[str, str | None]
    owners = list(pod.owners)
    if to is None:
        assert was is not None
        labels |= dict.fromkeys(OLD_POD_LABELS)
        annotations = {key: pod.annotations.get(key) for key in _OURS if key in was.annotations}
        annotations[DETACHED] = None
        owners = [
            {**owner, "controller": True} if owner.get("uid") == pod.owner_uid else owner
            for owner in owners
            if owner.get("uid") == pod.owner_uid or not owner.get("controller")
        ]
    else:
        labels |= dict.fromkeys(to.labels, CHANGED)
        annotations = {DETACHED: json.dumps({"format": FORMAT, **asdict(to)})}
    if spared_until or (to is None and pod.spared_by_us_until):
        annotations[DO_NOT_DISRUPT] = sparing_for(spared_until, pod.started_at)
    if controller is not None:
        annotations |= _FOR_AUTOSCALER
        # The ReplicaSet stays an owner, so that the pod can be given back to it.
        owners = [
            *(
                {**owner, "controller": False} if owner.get("controller") else owner
                for owner in owners
            ),
            {key: controller[key] for key in ("apiVersion", "kind", "name", "uid")}
            | {"controller": True},
        ]
    # The list is replaced whole, so the patch is refused if the pod has changed.
    guard = {"uid": pod.uid, "resourceVersion": pod.resource_version}
    metadata = {**guard, "labels": labels, "annotations": annotations, "ownerReferences": owners}
    return {"metadata": metadata}


def as_it_was(pod: Pod, stored: str | None) -> Pod:
    """Puts back what `stored` says was changed. What someone else has changed since stays."""
    detached = _read(stored)
    if detached is None or pod.owner_kind not in (None, "Deployment", "Rollout"):
        return pod
    owner: Mapping[str, Any] = next(
        (owner for owner in pod.owners if owner.get("uid") == detached.owner_uid), {}
    )
    annotations: dict[str, str | None] = dict(pod.annotations)
    for key, ours in _OURS.items():
        if key in detached.annotations and annotations.get(key) == ours:
            annotations[key] = detached.annotations[key]
    if_absent = CHANGED if pod.labels.keys() & OLD_POD_LABELS else None
    changed = {
        key: value
        for key, value in detached.labels.items()
        if pod.labels.get(key, if_absent) == CHANGED
    }
    return replace(
        pod,
        labels={**pod.labels, **changed},
        annotations={key: value for key, value in annotations.items() if value is not None},
        owner_kind="ReplicaSet",
        owner_uid=detached.owner_uid,
        owner_name=owner.get("name"),
        detached=replace(
            detached, labels=changed, lag=detached.lag if changed.keys() - {HASH} else None
        ),
    )


def _read(stored: str | None) -> Detachment | None:
    """Parses the annotation. A pod whose details cannot be read is simply evicted."""
    try:
        found = None if stored is None else _STORED.validate_json(stored)
    except ValidationError:
        return None
    is_sound = found and 0 <= found.at < _LATEST and 0 <= (found.lag or 0) < _LATEST
    return found if is_sound else None
