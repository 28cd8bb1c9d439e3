"""Pods: listing, evicting, deleting and patching."""

from contextlib import suppress

from lastcall.clock import parse_time
from lastcall.drain.model.observed import Pod
from lastcall.drain.pods import shinyproxy
from lastcall.drain.pods.verdicts import DO_NOT_DISRUPT, STOP_AT, sparing_for
from lastcall.errors import ApiError, ConflictError
from lastcall.kube.client import Json, Kube, path
from lastcall.kube.objects import delete_if_there
from lastcall.kube.pod_manifests import UNLISTED, parse_pod

PODS = "/api/v1/pods"
MAX_PODS_PER_NODE = 2000  # The largest EC2 instance types allow 737.


def pods_on(kube: Kube, node: str) -> tuple[Pod, ...]:
    pods = kube.collect(PODS, parse_pod, fieldSelector=f"spec.nodeName={node}")
    # Jobs can leave thousands of finished ones behind.
    if sum(not pod.finished for pod in pods) > MAX_PODS_PER_NODE:
        limit = f"it has more than {MAX_PODS_PER_NODE} unfinished pods, which is the limit"
        raise ApiError(f"listing the pods of {node}", limit)
    return pods


def pods_matching(kube: Kube, label_selector: str) -> list[Pod]:
    return list(kube.collect(PODS, parse_pod, labelSelector=label_selector))


def pods_in(kube: Kube, namespace: str, label_selector: str) -> tuple[Pod, ...]:
    url = path("/api/v1/namespaces", namespace, "pods")
    return kube.collect(url, parse_pod, labelSelector=label_selector)


def shinyproxy_apps(kube: Kube) -> tuple[Pod, ...]:
    # A selector cannot say "or".
    found = (pod for label in shinyproxy.APP_LABELS for pod in pods_matching(kube, f"{label}=true"))
    return tuple({pod.uid: pod for pod in found}.values())


def get(kube: Kube, pod: Pod) -> Pod | None:
    """The pod as it is now. None if it is gone."""
    found = get_named(kube, pod.namespace, pod.name)
    return found if found and found.uid == pod.uid else None


def get_named(kube: Kube, namespace: str, name: str) -> Pod | None:
    found = kube.get(path("/api/v1/namespaces", namespace, "pods", name))
    return None if found is None else parse_pod(found)


def evict(kube: Kube, pod: Pod, *, dry_run: bool = False, if_unchanged: bool = False) -> None:
    """Asks for the pod's eviction, and raises ApiError if refused. It may take time to stop."""
    guard = {"resourceVersion": pod.resource_version} if if_unchanged else {}
    grace = {} if pod.eviction_grace is None else {"gracePeriodSeconds": pod.eviction_grace}
    eviction = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": pod.name, "namespace": pod.namespace},
        "deleteOptions": {"preconditions": {"uid": pod.uid, **guard}, **grace},
    }
    query = {"dryRun": "All"} if dry_run else None
    try:
        kube.request("POST", _path(pod) + "/eviction", eviction, query)
    except ConflictError:
        if get(kube, pod) is not None:  # Otherwise a new pod has its name.
            raise
    except ApiError as error:
        if error.code != "NotFound":
            raise


def delete(kube: Kube, pod: Pod) -> None:
    """Deletes the pod, past any disruption budget. It still gets its own grace period."""
    options = {"apiVersion": "v1", "kind": "DeleteOptions", "preconditions": {"uid": pod.uid}}
    with suppress(ConflictError):  # The only precondition has failed: a new pod has its name.
        delete_if_there(kube, _path(pod), options)


def set_stop_time(kube: Kube, pod: Pod, stop_at: str | None, *, spares: bool = False) -> None:
    """Sets or removes the annotation, with the do-not-disrupt of ours that ends at that time."""
    annotations = {STOP_AT: stop_at}
    if spares or pod.spared_by_us_until:
        annotations[DO_NOT_DISRUPT] = sparing_for(parse_time(stop_at), pod.started_at)
    _annotate(kube, pod, annotations)


def spare(kube: Kube, pod: Pod, until: float | None) -> None:
    """Keeps Karpenter from evicting the pod until that time."""
    _annotate(kube, pod, {DO_NOT_DISRUPT: sparing_for(until, pod.started_at)})


def have_removed_first(kube: Kube, pod: Pod) -> None:
    """Makes the pod the first ready one that its ReplicaSet removes."""
    _annotate(kube, pod, {"controller.kubernetes.io/pod-deletion-cost": str(-(2**31))})


def patch(kube: Kube, pod: Pod, merge_patch: Json) -> Pod:
    """Patches the pod, and returns it as it was stored. A webhook may have undone the patch."""
    return parse_pod(kube.request("PATCH", _path(pod), merge_patch))


def set_readiness(kube: Kube, pod: Pod, *, ready: bool) -> Pod:
    """Sets the pod's Ready condition, which holds until its kubelet reports again."""
    why = {"reason": UNLISTED, "message": "lastcall is about to stop it, as its node is leaving"}
    conditions = [
        {
            "type": "Ready",
            "status": str(ready),
            "lastTransitionTime": condition.get("lastTransitionTime"),
        }
        | ({} if ready else why)
        if condition.get("type") == "Ready"
        else condition
        for condition in pod.conditions
    ]
    # The list is replaced whole, so the patch is refused if the pod has changed.
    guard = {"uid": pod.uid, "resourceVersion": pod.resource_version}
    body = {"metadata": guard, "status": {"conditions": conditions}}
    return parse_pod(kube.request("PATCH", _path(pod) + "/status", body))


def _annotate(kube: Kube, pod: Pod, annotations: dict[str, str | None]) -> None:
    # The UID cannot change, so the patch fails on a new pod of the same name.
    kube.request("PATCH", _path(pod), {"metadata": {"uid": pod.uid, "annotations": annotations}})


def _path(pod: Pod) -> str:
    return path("/api/v1/namespaces", pod.namespace, "pods", pod.name)
