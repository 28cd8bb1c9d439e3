"""Reads what the rules need from a pod's manifest."""

from lastcall.clock import parse_time
from lastcall.drain.model.observed import HASH, Pod
from lastcall.drain.pods import detachment
from lastcall.drain.pods.verdicts import (
    ANNOTATIONS_READ,
    DO_NOT_DISRUPT,
    end_of_our_sparing,
)
from lastcall.kube.client import Json
from lastcall.kube.containers import only_sidecars_run, program_of, serves_on_for
from lastcall.kube.owners import HOST_LABEL
from lastcall.label_selectors import from_manifest

UNLISTED = "UnlistedByLastcall"  # The reason of a Ready condition that we have set.
_LONGEST_GRACE = 10 * 365 * 24 * 3600
_CRITICAL_CLASSES = ("system-cluster-critical", "system-node-critical")
# The scheduler says why only in words. The last two mean no room in the zone of a pod's volume.
_LACK_OF_ROOM = ("Insufficient", "Too many pods", "volume node affinity", "Volume's node affinity")
_CANNOT_START = (
    "ImagePullBackOff",
    "InvalidImageName",
    "ErrImageNeverPull",
    "CreateContainerConfigError",
)


def parse_pod(pod: Json) -> Pod:
    stored = pod["metadata"].get("annotations", {}).get(detachment.DETACHED)
    return detachment.as_it_was(_parse(pod), stored)


def _parse(pod: Json) -> Pod:
    metadata, spec, status = pod["metadata"], pod["spec"], pod.get("status", {})
    conditions = {condition.get("type"): condition for condition in status.get("conditions") or []}
    ready, scheduled = conditions.get("Ready", {}), conditions.get("PodScheduled", {})
    states = [*status.get("initContainerStatuses", []), *status.get("containerStatuses", [])]
    usual_grace = spec.get("terminationGracePeriodSeconds", 30)
    grace = min(max(usual_grace, metadata.get("deletionGracePeriodSeconds", 0)), _LONGEST_GRACE)
    owner: Json = next(
        (
            reference
            for reference in metadata.get("ownerReferences", [])
            if reference.get("controller")
        ),
        {},
    )
    containers = [*spec["containers"], *spec.get("initContainers", [])]
    stored = metadata.get("annotations", {})
    annotations = {key: value for key, value in stored.items() if key in ANNOTATIONS_READ}
    started_at = parse_time(status.get("startTime"))
    spared_by_us_until = end_of_our_sparing(annotations.get(DO_NOT_DISRUPT, ""), started_at)
    if spared_by_us_until:
        del annotations[DO_NOT_DISRUPT]
    is_gated = ready.get("reason") == "ReadinessGatesNotReady"  # Its containers are ready.
    set_unready = (ready.get("status"), ready.get("reason")) == ("False", UNLISTED)
    is_ready = ready.get("status") == "True" or set_unready
    since = parse_time(ready.get("lastTransitionTime"))
    has_no_node = scheduled.get("reason") == "Unschedulable"
    unschedulable = scheduled.get("message", "no node fits") if has_no_node else ""
    return Pod(
        namespace=metadata["namespace"],
        name=metadata["name"],
        uid=metadata["uid"],
        node=spec.get("nodeName", ""),
        labels=metadata.get("labels", {}),
        annotations=annotations,
        spared_by_us_until=spared_by_us_until,
        owner_kind=owner.get("kind"),
        owner_uid=owner.get("uid"),
        phase=status.get("phase", "Pending"),
        created_at=parse_time(metadata.get("creationTimestamp")) or 0.0,
        started_at=started_at,
        container_starts=tuple(
            parse_time(container.get("state", {}).get("running", {}).get("startedAt"))
            for container in status.get("containerStatuses", [])
        ),
        grace=grace,
        kill_at=_kill_at(metadata),
        evicted=_was_evicted(conditions.get("DisruptionTarget", {}), metadata),
        critical=spec.get("priorityClassName") in _CRITICAL_CLASSES,
        on_host_network=spec.get("hostNetwork", False)
        or any(
            port.get("hostPort") for container in containers for port in container.get("ports", [])
        ),
        tolerations=tuple(spec.get("tolerations", ())),
        claims=tuple(_claims(metadata["name"], spec.get("volumes", []))),
        owner_name=owner.get("name"),
        owners=tuple(metadata.get("ownerReferences", ())),
        resource_version=metadata.get("resourceVersion", ""),
        conditions=tuple(conditions.values()),
        ready=is_ready or is_gated,
        is_gated=is_gated,
        ready_since=since if is_ready else None,
        unready_since=since if ready.get("status") == "False" and not is_ready else None,
        set_unready=set_unready,
        priority=spec.get("priority", 0),
        names_its_node=_names_its_node(metadata),
        spreads_over_zones=_spreads_over_zones(spec, metadata.get("labels", {})),
        only_sidecars_run=only_sidecars_run(spec, status),
        is_crashing=any(state.get("restartCount") and not state.get("ready") for state in states),
        addresses=tuple(address["ip"] for address in status.get("podIPs", [])),
        programs=tuple(program_of(container)[0] for container in spec["containers"]),
        pre_stop=min(grace, min(map(serves_on_for, spec["containers"]), default=0.0)),
        runs_to_completion=spec.get("restartPolicy", "Always") != "Always",
        never_started=status.get("phase", "Pending") == "Pending"
        and not any(map(_has_run, states)),
        cannot_start=any(
            state.get("state", {}).get("waiting", {}).get("reason") in _CANNOT_START
            for state in states
        ),
        unschedulable=unschedulable,
        lacks_room=any(words in unschedulable for words in _LACK_OF_ROOM),
    )


def _has_run(container: Json) -> bool:
    state = container.get("state", {})
    return "running" in state or "terminated" in state or bool(container.get("lastState"))


def _names_its_node(metadata: Json) -> bool:
    """Whether the pod was made with a nodeName. A scheduler's binding has no field manager."""
    return any(
        "f:nodeName" in entry.get("fieldsV1", {}).get("f:spec", {})
        for entry in metadata.get("managedFields", [])
    )


def _spreads_over_zones(spec: Json, labels: Json) -> bool:
    apart = spec.get("affinity", {}).get("podAntiAffinity", {})
    rules = [
        *spec.get("topologySpreadConstraints", []),
        *apart.get("requiredDuringSchedulingIgnoredDuringExecution", []),
        *(
            weighted["podAffinityTerm"]
            for weighted in apart.get("preferredDuringSchedulingIgnoredDuringExecution", [])
        ),
    ]
    return any(
        rule.get("topologyKey") != HOST_LABEL
        and not (HASH in labels and HASH in rule.get("matchLabelKeys", []))
        and "labelSelector" in rule
        and from_manifest(rule["labelSelector"]).matches(labels)
        for rule in rules
    )


def _was_evicted(mark: Json, metadata: Json) -> bool:
    """An eviction also marks a pod that was stopping already, which is then not its doing."""
    marked_at, kill_at = parse_time(mark.get("lastTransitionTime")), _kill_at(metadata)
    if marked_at is None or kill_at is None:
        return mark.get("status") == "True"
    stopping_since = kill_at - metadata.get("deletionGracePeriodSeconds", 0)
    return mark.get("status") == "True" and marked_at <= stopping_since + 1


def _kill_at(metadata: Json) -> float | None:
    """When a stopping pod is killed. A grace period of centuries overflows the server's sum."""
    if metadata.get("deletionGracePeriodSeconds", 0) > _LONGEST_GRACE:
        return (parse_time(metadata.get("creationTimestamp")) or 0.0) + _LONGEST_GRACE
    return parse_time(metadata.get("deletionTimestamp"))


def _claims(pod_name: str, volumes: list[Json]) -> list[str]:
    named = [
        volume["persistentVolumeClaim"] for volume in volumes if "persistentVolumeClaim" in volume
    ]
    ephemeral = [f"{pod_name}-{volume['name']}" for volume in volumes if "ephemeral" in volume]
    return [claim["claimName"] for claim in named] + ephemeral
