"""Pods: listing, evicting, deleting and patching."""

from lastcall.drain import shinyproxy
from lastcall.drain.observed import Pod
from lastcall.errors import ApiError
from lastcall.kube.client import Json, Kube, path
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
    found = kube.get(_path(pod))
    return parse_pod(found) if found and found["metadata"]["uid"] == pod.uid else None


def evict(kube: Kube, pod: Pod, *, dry_run: bool = False, if_unchanged: bool = False) -> None:
    """Raises ApiError if refused. Returning does not mean that the pod is gone."""
    guard = {"resourceVersion": pod.resource_version} if if_unchanged else {}
    eviction = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": pod.name, "namespace": pod.namespace},
        "deleteOptions": {"preconditions": {"uid": pod.uid, **guard}},
    }
    _stop(kube, "POST", _path(pod) + "/eviction", eviction, {"dryRun": "All"} if dry_run else None)


def delete(kube: Kube, pod: Pod) -> None:
    """Bypasses disruption budgets. The pod still gets its own grace period."""
    options = {"apiVersion": "v1", "kind": "DeleteOptions", "preconditions": {"uid": pod.uid}}
    _stop(kube, "DELETE", _path(pod), options)


def annotate(kube: Kube, pod: Pod, key: str, value: str | None) -> None:
    # The UID cannot change, so the patch fails on a new pod of the same name.
    kube.request("PATCH", _path(pod), {"metadata": {"uid": pod.uid, "annotations": {key: value}}})


def patch(kube: Kube, pod: Pod, merge_patch: Json) -> Pod:
    """Returns the pod as it was stored. A webhook may have undone the patch."""
    return parse_pod(kube.request("PATCH", _path(pod), merge_patch))


def set_readiness(kube: Kube, pod: Pod, *, ready: bool) -> Pod:
    """Overwrites what its kubelet has reported, until that reports again."""
    why = {"reason": UNLISTED, "message": "lastcall is about to stop it, as its node is leaving"}
    conditions = [
        {"type": "Ready", "status": str(ready), "lastTransitionTime": one.get("lastTransitionTime")}
        | ({} if ready else why)
        if one.get("type") == "Ready"
        else one
        for one in pod.conditions
    ]
    # The list is replaced whole, so the patch is refused if the pod has changed.
    guard = {"uid": pod.uid, "resourceVersion": pod.resource_version}
    body = {"metadata": guard, "status": {"conditions": conditions}}
    return parse_pod(kube.request("PATCH", _path(pod) + "/status", body))


def _path(pod: Pod) -> str:
    return path("/api/v1/namespaces", pod.namespace, "pods", pod.name)


def _stop(
    kube: Kube, method: str, url: str, body: Json, query: dict[str, str] | None = None
) -> None:
    try:
        kube.request(method, url, body, query)
    except ApiError as error:
        # The pod is gone, or its name has a new UID. The next list confirms that.
        gone = error.code == "NotFound" or (error.code == "Conflict" and "UID" in error.cause)
        if not gone:
            raise
