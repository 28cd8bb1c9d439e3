"""Pods: listing, evicting, deleting and annotating."""

import re

from lastcall.clock import parse_time
from lastcall.drain import detachment, shinyproxy
from lastcall.drain.observed import Pod
from lastcall.drain.verdicts import ANNOTATIONS_READ
from lastcall.errors import ApiError
from lastcall.kube.client import Json, Kube, path

PODS = "/api/v1/pods"
MAX_PODS_PER_NODE = 2000  # The largest EC2 instance types allow 737.
_LONGEST_GRACE = 10 * 365 * 24 * 3600
_CRITICAL_CLASSES = ("system-cluster-critical", "system-node-critical")
_CANNOT_START = (
    "ImagePullBackOff",
    "InvalidImageName",
    "ErrImageNeverPull",
    "CreateContainerConfigError",
)
_SLEEP = re.compile(r"(?:^|[\s;&/])sleep\s+([0-9]{1,6}(?:\.[0-9]+)?)([sm]?)(?=$|[\s;&])")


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


def evict(kube: Kube, pod: Pod, *, dry_run: bool = False) -> None:
    """Raises ApiError if refused. Returning does not mean that the pod is gone."""
    eviction = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": pod.name, "namespace": pod.namespace},
        "deleteOptions": {"preconditions": {"uid": pod.uid}},
    }
    _stop(kube, "POST", _path(pod) + "/eviction", eviction, {"dryRun": "All"} if dry_run else None)


def delete(kube: Kube, pod: Pod) -> None:
    """Bypasses disruption budgets. The pod still gets its own grace period."""
    options = {"apiVersion": "v1", "kind": "DeleteOptions", "preconditions": {"uid": pod.uid}}
    _stop(kube, "DELETE", _path(pod), options)


def annotate(kube: Kube, pod: Pod, key: str, value: str | None) -> None:
    # The UID cannot change, so the patch fails on a new pod of the same name.
    kube.request("PATCH", _path(pod), {"metadata": {"uid": pod.uid, "annotations": {key: value}}})


def patch(kube: Kube, pod: Pod, merge_patch: Json) -> None:
    kube.request("PATCH", _path(pod), merge_patch)


def program_of(container: Json) -> tuple[str, str]:
    """The image's name without its registry, and its tag."""
    image = container.get("image", "").partition("@")[0]
    program, _, tag = image.rpartition("/")[2].partition(":")
    return program, tag


def parse_pod(pod: Json) -> Pod:
    stored = pod["metadata"].get("annotations", {}).get(detachment.DETACHED)
    return detachment.as_it_was(_parse(pod), stored)


def _parse(pod: Json) -> Pod:
    metadata, spec, status = pod["metadata"], pod["spec"], pod.get("status", {})
    conditions = {one.get("type"): one for one in status.get("conditions") or []}
    ready, scheduled = conditions.get("Ready", {}), conditions.get("PodScheduled", {})
    states = [*status.get("initContainerStatuses", []), *status.get("containerStatuses", [])]
    grace = min(spec.get("terminationGracePeriodSeconds", 30), _LONGEST_GRACE)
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
        grace=grace,
        kill_at=_kill_at(metadata),
        evicted=conditions.get("DisruptionTarget", {}).get("status") == "True",
        critical=spec.get("priorityClassName") in _CRITICAL_CLASSES,
        on_host_network=spec.get("hostNetwork", False)
        or any(port.get("hostPort") for each in containers for port in each.get("ports", [])),
        tolerations=tuple(spec.get("tolerations", ())),
        claims=tuple(_claims(metadata["name"], spec.get("volumes", []))),
        owner_name=owner.get("name"),
        owners=tuple(metadata.get("ownerReferences", ())),
        resource_version=metadata.get("resourceVersion", ""),
        ready=ready.get("status") == "True",
        unready_since=parse_time(ready.get("lastTransitionTime"))
        if ready.get("status") == "False"
        else None,
        addresses=tuple(one["ip"] for one in status.get("podIPs", [])),
        programs=tuple(program_of(container)[0] for container in spec["containers"]),
        pre_stop=min(grace, _pre_stop(spec["containers"])),
        runs_to_completion=spec.get("restartPolicy", "Always") != "Always",
        never_started=status.get("phase", "Pending") == "Pending"
        and not any(map(_has_run, states)),
        cannot_start=any(
            one.get("state", {}).get("waiting", {}).get("reason") in _CANNOT_START for one in states
        ),
        unschedulable=scheduled.get("message", "no node fits")
        if scheduled.get("reason") == "Unschedulable"
        else "",
    )


def _has_run(container: Json) -> bool:
    state = container.get("state", {})
    return "running" in state or "terminated" in state or bool(container.get("lastState"))


def _pre_stop(containers: list[Json]) -> float:
    """The shortest among the containers that have ports. Only a sleep is known to be a delay."""
    serving = [container for container in containers if container.get("ports")]
    return min(map(_sleep, serving)) if serving else max(map(_sleep, containers), default=0.0)


def _sleep(container: Json) -> float:
    hook = container.get("lifecycle", {}).get("preStop", {})
    if found := _SLEEP.search(" ".join(hook.get("exec", {}).get("command", []))):
        return float(found[1]) * (60 if found[2] == "m" else 1)
    return float(hook.get("sleep", {}).get("seconds", 0))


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
