"""Pods: listing, evicting, deleting and annotating."""

from lastcall.clock import parse_time
from lastcall.drain import shinyproxy
from lastcall.drain.observed import Pod
from lastcall.drain.verdicts import ANNOTATIONS_READ
from lastcall.errors import ApiError
from lastcall.kube.client import Json, Kube, path

PODS = "/api/v1/pods"
MAX_PODS_PER_NODE = 2000  # The largest EC2 instance types allow 737.
_LONGEST_GRACE = 10 * 365 * 24 * 3600
_CRITICAL_CLASSES = ("system-cluster-critical", "system-node-critical")


def pods_on(kube: Kube, node: str) -> tuple[Pod, ...]:
    pods = kube.collect(PODS, parse_pod, fieldSelector=f"spec.nodeName={node}")
    # Jobs can leave thousands of finished ones behind.
    if sum(not pod.finished for pod in pods) > MAX_PODS_PER_NODE:
        limit = f"it has more than {MAX_PODS_PER_NODE} unfinished pods, which is the limit"
        raise ApiError(f"listing the pods of {node}", limit)
    return pods


def pods_matching(kube: Kube, label_selector: str) -> list[Pod]:
    return list(kube.collect(PODS, parse_pod, labelSelector=label_selector))


def shinyproxy_apps(kube: Kube) -> tuple[Pod, ...]:
    # A selector cannot say "or".
    found = (pod for label in shinyproxy.APP_LABELS for pod in pods_matching(kube, f"{label}=true"))
    return tuple({pod.uid: pod for pod in found}.values())


def evict(kube: Kube, pod: Pod) -> None:
    """Raises ApiError if refused. Returning does not mean that the pod is gone."""
    eviction = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": pod.name, "namespace": pod.namespace},
        "deleteOptions": {"preconditions": {"uid": pod.uid}},
    }
    _stop(kube, "POST", _path(pod) + "/eviction", eviction)


def delete(kube: Kube, pod: Pod) -> None:
    """Bypasses disruption budgets. The pod still gets its own grace period."""
    options = {"apiVersion": "v1", "kind": "DeleteOptions", "preconditions": {"uid": pod.uid}}
    _stop(kube, "DELETE", _path(pod), options)


def annotate(kube: Kube, pod: Pod, key: str, value: str) -> None:
    # The UID cannot change, so the patch fails on a new pod of the same name.
    kube.request("PATCH", _path(pod), {"metadata": {"uid": pod.uid, "annotations": {key: value}}})


def parse_pod(pod: Json) -> Pod:
    metadata, spec, status = pod["metadata"], pod["spec"], pod.get("status", {})
    owner: Json = next(
        (each for each in metadata.get("ownerReferences", []) if each.get("controller")), {}
    )
    containers = [*spec["containers"], *spec.get("initContainers", [])]
    annotations = metadata.get("annotations", {})
    return Pod(
        namespace=metadata["namespace"],
        name=metadata["name"],
        uid=metadata["uid"],
        node=spec.get("nodeName", ""),
        labels=metadata.get("labels", {}),
        annotations={key: value for key, value in annotations.items() if key in ANNOTATIONS_READ},
        owner_kind=owner.get("kind"),
        owner_uid=owner.get("uid"),
        phase=status.get("phase", "Pending"),
        created_at=parse_time(metadata.get("creationTimestamp")) or 0.0,
        started_at=parse_time(status.get("startTime")),
        container_starts=tuple(
            parse_time(each.get("state", {}).get("running", {}).get("startedAt"))
            for each in status.get("containerStatuses", [])
        ),
        grace=min(spec.get("terminationGracePeriodSeconds", 30), _LONGEST_GRACE),
        kill_at=_kill_at(metadata),
        evicted=any(
            each.get("type") == "DisruptionTarget" and each.get("status") == "True"
            for each in status.get("conditions", [])
        ),
        critical=spec.get("priorityClassName") in _CRITICAL_CLASSES,
        on_host_network=spec.get("hostNetwork", False)
        or any(port.get("hostPort") for each in containers for port in each.get("ports", [])),
        tolerations=tuple(spec.get("tolerations", ())),
        claims=tuple(_claims(metadata["name"], spec.get("volumes", []))),
    )


def _kill_at(metadata: Json) -> float | None:
    """With a grace period of centuries the API server's sum overflows, and gives a past time."""
    if metadata.get("deletionGracePeriodSeconds", 0) > _LONGEST_GRACE:
        return (parse_time(metadata.get("creationTimestamp")) or 0.0) + _LONGEST_GRACE
    return parse_time(metadata.get("deletionTimestamp"))


def _claims(pod_name: str, volumes: list[Json]) -> list[str]:
    named = [each["persistentVolumeClaim"] for each in volumes if "persistentVolumeClaim" in each]
    ephemeral = [f"{pod_name}-{each['name']}" for each in volumes if "ephemeral" in each]
    return [each["claimName"] for each in named] + ephemeral


def _path(pod: Pod) -> str:
    return path("/api/v1/namespaces", pod.namespace, "pods", pod.name)


def _stop(kube: Kube, method: str, url: str, body: Json) -> None:
    try:
        kube.request(method, url, body)
    except ApiError as error:
        # The pod is gone, or its name has a new UID. The next list confirms that.
        gone = error.code == "NotFound" or (error.code == "Conflict" and "UID" in error.cause)
        if not gone:
            raise
