"""Detaching a pod from its ReplicaSet, which then starts a successor while the pod still serves.

lastcall makes the Deployment or Rollout the pod's controller, and keeps what it changed in an
annotation on the pod, so that any pass can go on or undo it. This module says which pods may be
detached, and builds and reads those changes.
"""

import json
from collections.abc import Iterable
from dataclasses import asdict, replace

from pydantic import TypeAdapter, ValidationError

from lastcall.drain.model.migration import OLD_POD_ANNOTATIONS, OLD_POD_LABELS
from lastcall.drain.model.observed import CHANGED, HASH, ROLLOUT_HASH, Detachment, Pod
from lastcall.drain.pods.verdicts import (
    DO_NOT_DISRUPT,
    REPLACE,
    SAFE_TO_EVICT,
    SCALE_UP_DELAY,
    sparing_for,
)
from lastcall.settings import Settings
from lastcall.type_aliases import Json

NO_OWNER = "only a pod of a Deployment or a Rollout can have a successor"
DETACHED = "lastcall/detached"
FORMAT = 1

# cluster-autoscaler would refuse the node of a pod with such a controller, and would add a node
# to make room for it beside its successor.
_FOR_AUTOSCALER = {SAFE_TO_EVICT: "true", SCALE_UP_DELAY: "87600h"}
_OURS = _FOR_AUTOSCALER | OLD_POD_ANNOTATIONS
_LATEST = 1e10
_STORED = TypeAdapter(Detachment)


def may_have_a_surging_owner(pod: Pod) -> bool:
    """Whether the pod's ReplicaSet seems to belong to a Deployment or an Argo Rollout."""
    return pod.owner_kind == "ReplicaSet" and (HASH in pod.labels or ROLLOUT_HASH in pod.labels)


def reason_in_pod(pod: Pod, settings: Settings) -> str | None:
    """Why the pod cannot be replaced before it stops, by the pod and settings alone, or None."""
    asked = pod.annotations.get(REPLACE, "true").strip().lower()
    if not may_have_a_surging_owner(pod):
        return NO_OWNER
    if not settings.replace_pods:
        return "LASTCALL_REPLACE_PODS is false"
    return None if asked == "true" else f"it is annotated {REPLACE}: {asked[:20]}"


def begin(pod: Pod, owner: str, ready: int, now: float, labels: Iterable[str]) -> Detachment:
    """The note to store on a pod that is taken out of its ReplicaSet by changing these labels."""
    before = {key: pod.annotations.get(key) for key in _FOR_AUTOSCALER}
    changed = {key: pod.labels[key] for key in labels}
    return Detachment(owner, pod.owner_uid or "", now, ready, changed, before)


def relabelled(pod: Pod, labels: Iterable[str], lag: float) -> Detachment:
    """A detached pod's `Detachment`, with more labels changed to take it out of its Services."""
    assert pod.detached is not None
    changed = {key: pod.labels[key] for key in labels}
    return replace(pod.detached, labels={**pod.detached.labels, **changed}, lag=lag)


def relisted(detached: Detachment) -> Detachment:
    """Returns the `Detachment` without the label changes that took the pod out of its Services."""
    kept = {key: value for key, value in detached.labels.items() if key == HASH}
    return replace(detached, labels=kept, lag=None)


def patch_for(
    pod: Pod,
    to: Detachment | None,
    controller: Json | None = None,
    spared_until: float | None = None,
) -> Json:
    """Returns the merge patch that brings the pod to the state `to`.

    If `to` is None, the patch gives the pod back to its ReplicaSet.
    """
    was = pod.detached
    labels: Json = {key: pod.labels[key] for key in was.labels} if was else {}
    annotations: Json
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
    return {
        "metadata": {
            "uid": pod.uid,
            "resourceVersion": pod.resource_version,
            "labels": labels,
            "annotations": annotations,
            "ownerReferences": owners,
        }
    }


def as_it_was(pod: Pod, stored: str | None) -> Pod:
    """Returns the pod as it was before lastcall detached it, by its annotation `stored`.

    What someone else has changed since then stays. A pod whose annotation cannot be read counts as
    not detached, and is simply evicted.
    """
    if stored is None or pod.owner_kind not in (None, "Deployment", "Rollout"):
        return pod
    try:
        detached = _STORED.validate_json(stored)
    except ValidationError:
        return pod
    if not (0 <= detached.at < _LATEST and 0 <= (detached.lag or 0) < _LATEST):
        return pod
    names = (owner.get("name") for owner in pod.owners if owner.get("uid") == detached.owner_uid)
    annotations: Json = dict(pod.annotations)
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
        owner_name=next(names, None),
        detached=replace(
            detached, labels=changed, lag=detached.lag if changed.keys() - {HASH} else None
        ),
    )
