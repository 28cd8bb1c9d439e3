"""The marks on a pod that is being replaced. They are all that any pass needs to go on or undo."""

import json
from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

from pydantic import TypeAdapter, ValidationError

from lastcall.drain.marks import Patch
from lastcall.drain.observed import Detachment, Pod
from lastcall.drain.verdicts import OVERRIDE, SAFE_TO_EVICT

HASH = "pod-template-hash"
DETACHED = "lastcall/detached"  # A label to find such pods by, and an annotation with the details.
RECOUNT = "lastcall/recount"
FORMAT = 1
# Without these, an earlier release would wait for the pod as an ownerless one, and
# cluster-autoscaler would refuse its node.
_EVICTABLE = {OVERRIDE: "evict", SAFE_TO_EVICT: "true"}
_LATEST = 1e10
_STORED = TypeAdapter(Detachment)


def begin(pod: Pod, deployment: str, ready: int, now: float) -> Detachment:
    before = {key: pod.annotations.get(key) for key in _EVICTABLE}
    return Detachment(deployment, pod.owner_uid or "", now, ready, {HASH: pod.labels[HASH]}, before)


def patch_for(pod: Pod, to: Detachment | None) -> Patch:
    """One merge patch that detaches, unlists or, with None, reattaches the pod."""
    labels: dict[str, str | None]
    annotations: dict[str, str | None]
    if to is None:
        assert pod.detached is not None
        labels = {key: pod.labels[key] for key in pod.detached.labels} | {DETACHED: None}
        annotations = {key: pod.annotations.get(key) for key in _EVICTABLE} | {DETACHED: None}
    else:
        labels = dict.fromkeys(to.labels) | {DETACHED: "true"}
        annotations = {**_EVICTABLE, DETACHED: json.dumps({"format": FORMAT, **asdict(to)})}
    # The reference stays, as a GitOps tool may prune a pod that has none.
    owners = [
        {**owner, "controller": to is None} if owner.get("uid") == pod.owner_uid else owner
        for owner in pod.owners
    ]
    # The list is replaced whole, so the patch is refused if the pod has changed.
    guard = {"uid": pod.uid, "resourceVersion": pod.resource_version}
    metadata = {**guard, "labels": labels, "annotations": annotations, "ownerReferences": owners}
    return {"metadata": metadata}


def as_it_was(pod: Pod, stored: str | None) -> Pod:
    """Puts back what `stored` says was taken off. A mark that a user has changed since stays."""
    detached = _read(stored)
    if detached is None or pod.owner_kind is not None:
        return pod
    owner: Mapping[str, Any] = next(
        (one for one in pod.owners if one.get("uid") == detached.owner_uid), {}
    )
    annotations: dict[str, str | None] = dict(pod.annotations)
    for key, ours in _EVICTABLE.items():
        if annotations.get(key) == ours:
            annotations[key] = detached.annotations.get(key)
    return replace(
        pod,
        labels={**detached.labels, **pod.labels},
        annotations={key: value for key, value in annotations.items() if value is not None},
        owner_kind="ReplicaSet",
        owner_uid=detached.owner_uid,
        owner_name=owner.get("name"),
        detached=detached,
    )


def _read(stored: str | None) -> Detachment | None:
    """A pod whose details cannot be read is simply evicted, as its other annotation says."""
    try:
        found = None if stored is None else _STORED.validate_json(stored)
    except ValidationError:
        return None
    is_sound = found and 0 <= found.at < _LATEST and 0 <= (found.lag or 0) < _LATEST
    return found if is_sound else None
