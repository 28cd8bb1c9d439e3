"""Pods: listing, evicting, deleting and patching."""

import re
from contextlib import suppress

from lastcall.clock import parse_time
from lastcall.drain.model.observed import Pod, Pods
from lastcall.drain.model.pod_state import Refuser
from lastcall.drain.pods import shinyproxy
from lastcall.drain.pods.verdicts import DO_NOT_DISRUPT, STOP_AT, sparing_for
from lastcall.errors import ApiError, ConflictError, suppress_codes
from lastcall.kube.client import Kube, path
from lastcall.kube.pod_manifests import UNLISTED, parse_pod
from lastcall.type_aliases import Json

PODS = "/api/v1/pods"
MAX_PODS_PER_NODE = 2000  # The largest EC2 instance types allow 737.

# No field of a refusal names the webhook or the budget, so only these patterns read its words.
_WEBHOOK = re.compile(r'(admission )?webhook "([a-z0-9][-a-z0-9.]*)"')
_BUDGET = re.compile(r"The disruption budget ([a-z0-9][-a-z0-9.]*) ")
_ANY_BUDGET = re.compile("disruption ?budget", re.IGNORECASE)  # As for a pod that has several.


def pods_on(kube: Kube, node: str) -> Pods:
    """The pods that are bound to a node, including finished pods."""
    pods = kube.collect(PODS, parse_pod, fieldSelector=f"spec.nodeName={node}")
    # Jobs can leave thousands of finished ones behind.
    if sum(not pod.finished for pod in pods) > MAX_PODS_PER_NODE:
        limit = f"it has more than {MAX_PODS_PER_NODE} unfinished pods, which is the limit"
        raise ApiError(f"listing the pods of {node}", limit)
    return pods


def pods_matching(kube: Kube, label_selector: str) -> Pods:
    """The pods of all namespaces that match a label selector."""
    return kube.collect(PODS, parse_pod, labelSelector=label_selector)


def pods_in(kube: Kube, namespace: str, label_selector: str) -> Pods:
    url = path("/api/v1/namespaces", namespace, "pods")
    return kube.collect(url, parse_pod, labelSelector=label_selector)


def shinyproxy_apps(kube: Kube) -> Pods:
    """The pods of ShinyProxy's apps, on all nodes."""
    # A selector cannot say "or".
    found = (pod for label in shinyproxy.APP_LABELS for pod in pods_matching(kube, f"{label}=true"))
    return tuple({pod.uid: pod for pod in found}.values())


def get(kube: Kube, pod: Pod) -> Pod | None:
    """The pod as it is now. None if the pod is gone, even if a new pod has its name."""
    found = get_named(kube, pod.namespace, pod.name)
    return found if found and found.uid == pod.uid else None


def get_named(kube: Kube, namespace: str, name: str) -> Pod | None:
    found = kube.get(path("/api/v1/namespaces", namespace, "pods", name))
    return None if found is None else parse_pod(found)


def evict(kube: Kube, pod: Pod, *, dry_run: bool = False, if_unchanged: bool = False) -> bool:
    """Evicts the pod, or returns False if the pod is gone. Raises ApiError on a refusal."""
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
        with suppress_codes("NotFound"):
            kube.request("POST", _path(pod) + "/eviction", eviction, query)
            return True
    except ConflictError:
        if get(kube, pod) is not None:  # Otherwise a new pod has its name.
            raise
    return False


def delete(kube: Kube, pod: Pod) -> None:
    """Deletes the pod, whatever its PodDisruptionBudget says.

    The pod still gets its grace period.
    """
    options = {"apiVersion": "v1", "kind": "DeleteOptions", "preconditions": {"uid": pod.uid}}
    with suppress(ConflictError):  # The only precondition has failed: a new pod has its name.
        kube.request_if_there("DELETE", _path(pod), options)


def set_stop_time(kube: Kube, pod: Pod, stop_at: str | None, *, spares: bool = False) -> None:
    """Sets or removes the annotation that says when lastcall will stop the pod.

    With `spares`, the pod also gets a Karpenter do-not-disrupt annotation that expires at that
    time.
    """
    annotations = {STOP_AT: stop_at}
    if spares or pod.spared_by_us_until:
        annotations[DO_NOT_DISRUPT] = sparing_for(parse_time(stop_at), pod.started_at)
    _annotate(kube, pod, annotations)


def spare(kube: Kube, pod: Pod, until: float | None) -> None:
    """Keeps Karpenter from evicting the pod for a while, with a do-not-disrupt that expires."""
    _annotate(kube, pod, {DO_NOT_DISRUPT: sparing_for(until, pod.started_at)})


def have_removed_first(kube: Kube, pod: Pod) -> None:
    """Gives the pod the lowest deletion cost, so that its ReplicaSet removes this pod first."""
    _annotate(kube, pod, {"controller.kubernetes.io/pod-deletion-cost": str(-(2**31))})


def patch(kube: Kube, pod: Pod, merge_patch: Json) -> Pod:
    """Patches the pod, and returns the pod as it was stored.

    A webhook may have undone the patch.
    """
    return parse_pod(kube.request("PATCH", _path(pod), merge_patch))


def set_readiness(kube: Kube, pod: Pod, *, ready: bool) -> Pod:
    """Sets the pod's Ready condition, which holds until the pod's kubelet reports again."""
    new = {"type": "Ready", "status": str(ready)}
    if not ready:
        new["reason"] = UNLISTED
        new["message"] = "lastcall is about to stop this pod, because its node is leaving"
    conditions = [
        {**new, "lastTransitionTime": old.get("lastTransitionTime")}
        if old["type"] == "Ready"
        else old
        for old in pod.conditions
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


def refuser_of(error: ApiError, namespace: str) -> Refuser:
    """The webhook or PodDisruptionBudget that a failed eviction's error names.

    A webhook that could not be called is named too, but it does not count as having refused.
    """
    if webhook := _WEBHOOK.search(error.cause):
        return Refuser(title=f"webhook {webhook[2]}", is_webhook=bool(webhook[1]))
    if budget := _BUDGET.search(error.cause):
        return Refuser(title=f"budget {namespace}/{budget[1]}", is_budget=True)
    return Refuser(is_budget=bool(_ANY_BUDGET.search(error.cause)))


def is_denied_by_rbac(error: ApiError) -> bool:
    """Whether RBAC denied a patch. An admission policy's denial has the same status and reason."""
    return error.code == "Forbidden" and " cannot patch resource " in error.cause
