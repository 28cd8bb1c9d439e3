"""Turns a pod's manifest into the `Pod` that the rules work on."""

import re

from lastcall.clock import parse_time
from lastcall.drain.model.observed import HASH, Pod
from lastcall.drain.pods import detachment
from lastcall.drain.pods.verdicts import (
    ANNOTATIONS_READ,
    DO_NOT_DISRUPT,
    end_of_our_sparing,
)
from lastcall.durations import DAY
from lastcall.kube.client import conditions_of, names_of
from lastcall.kube.workloads import HOST_LABEL
from lastcall.label_selectors import from_manifest
from lastcall.type_aliases import Json

UNLISTED = "UnlistedByLastcall"  # The reason of a Ready condition that we have set.
_LONGEST_GRACE = 10 * 365 * DAY
_CRITICAL_CLASSES = ("system-cluster-critical", "system-node-critical")
# The scheduler says why only in words. The last two mean no room in the zone of a pod's volume.
_LACK_OF_ROOM = ("Insufficient", "Too many pods", "volume node affinity", "Volume's node affinity")
_CANNOT_START = (
    "ImagePullBackOff",
    "InvalidImageName",
    "ErrImageNeverPull",
    "CreateContainerConfigError",
)
_SHELL = re.compile(r"(?:\S*/)?(?:ba|da|a|z)?sh\s+-[a-z]*c\s+")
_DELAY = re.compile(
    r"(?:exec\s+)?(?:\S*/)?(?:sleep\s+|kong\s+quit\s+--wait[= ])([0-9]{1,6}(?:\.[0-9]+)?)([sm]?)"
)
_HARMLESS = {"echo", "printf", "date", "logger", "touch", "set", "true", ":", ""}
_SIDECAR = re.compile(
    r"istio-proxy|linkerd2?-proxy|kuma-sidecar|consul-dataplane|envoy|vault-agent|cloud-?sql-proxy"
    r"|daprd|fluent-?bit|fluentd|filebeat|promtail|xray-daemon|otel-collector|sidecar"
)


def parse_pod(pod: Json) -> Pod:
    """Reads a pod's manifest.

    A detached pod gets back the labels and the owner that it had before.
    """
    metadata, spec, status = pod["metadata"], pod["spec"], pod.get("status", {})
    conditions = conditions_of(pod)
    ready = conditions["Ready"]
    scheduled = conditions["PodScheduled"]
    statuses = status.get("containerStatuses", [])
    labels = metadata.get("labels", {})
    phase = status.get("phase", "Pending")
    created_at = parse_time(metadata.get("creationTimestamp")) or 0.0
    states = [*status.get("initContainerStatuses", []), *statuses]
    usual_grace = spec.get("terminationGracePeriodSeconds", 30)
    deletion_grace = metadata.get("deletionGracePeriodSeconds", 0)
    grace = min(max(usual_grace, deletion_grace), _LONGEST_GRACE)
    kill_at = parse_time(metadata.get("deletionTimestamp"))
    if deletion_grace > _LONGEST_GRACE:  # A grace period of centuries overflows the server's sum.
        kill_at = created_at + _LONGEST_GRACE
    owners = tuple(metadata.get("ownerReferences", ()))
    owner: Json = next((reference for reference in owners if reference.get("controller")), {})
    containers = [*spec["containers"], *spec.get("initContainers", [])]
    stored = metadata.get("annotations", {})
    annotations = {key: value for key, value in stored.items() if key in ANNOTATIONS_READ}
    started_at = parse_time(status.get("startTime"))
    spared_by_us_until = end_of_our_sparing(annotations.get(DO_NOT_DISRUPT, ""), started_at)
    if spared_by_us_until:
        del annotations[DO_NOT_DISRUPT]
    is_gated = ready.get("reason") == "ReadinessGatesNotReady"  # Its containers are ready.
    set_unready = ready.get("status") == "False" and ready.get("reason") == UNLISTED
    is_ready = ready.get("status") == "True" or set_unready
    since = parse_time(ready.get("lastTransitionTime"))
    has_no_node = scheduled.get("reason") == "Unschedulable"
    unschedulable = scheduled.get("message", "no node fits") if has_no_node else ""
    as_stored = Pod(
        *names_of(pod),
        uid=metadata["uid"],
        node=spec.get("nodeName", ""),
        labels=labels,
        annotations=annotations,
        spared_by_us_until=spared_by_us_until,
        owner_kind=owner.get("kind"),
        owner_uid=owner.get("uid"),
        phase=phase,
        created_at=created_at,
        started_at=started_at,
        container_starts=tuple(
            parse_time(container.get("state", {}).get("running", {}).get("startedAt"))
            for container in statuses
        ),
        grace=grace,
        kill_at=kill_at,
        evicted=_was_evicted(conditions["DisruptionTarget"], kill_at, deletion_grace),
        critical=spec.get("priorityClassName") in _CRITICAL_CLASSES,
        on_host_network=spec.get("hostNetwork", False)
        or any(
            port.get("hostPort") for container in containers for port in container.get("ports", [])
        ),
        tolerations=tuple(spec.get("tolerations", ())),
        claims=tuple(_claims(metadata["name"], spec.get("volumes", []))),
        owner_name=owner.get("name"),
        owners=owners,
        resource_version=metadata.get("resourceVersion", ""),
        conditions=tuple(filter(None, conditions.values())),
        ready=is_ready or is_gated,
        is_gated=is_gated,
        ready_since=since if is_ready else None,
        unready_since=since if ready.get("status") == "False" and not is_ready else None,
        set_unready=set_unready,
        priority=spec.get("priority", 0),
        names_its_node=_names_its_node(metadata),
        spreads_over_zones=_spreads_over_zones(spec, labels),
        only_sidecars_run=only_sidecars_run(spec, status),
        is_crashing=any(state.get("restartCount") and not state.get("ready") for state in states),
        addresses=tuple(address["ip"] for address in status.get("podIPs", [])),
        programs=tuple(program_of(container)[0] for container in spec["containers"]),
        pre_stop=min(grace, min(map(serves_on_for, spec["containers"]), default=0.0)),
        runs_to_completion=spec.get("restartPolicy", "Always") != "Always",
        never_started=phase == "Pending" and not any(map(_has_run, states)),
        cannot_start=any(
            state.get("state", {}).get("waiting", {}).get("reason") in _CANNOT_START
            for state in states
        ),
        unschedulable=unschedulable,
        lacks_room=any(words in unschedulable for words in _LACK_OF_ROOM),
    )
    return detachment.as_it_was(as_stored, stored.get(detachment.DETACHED))


def _has_run(container: Json) -> bool:
    state = container.get("state", {})
    return "running" in state or "terminated" in state or bool(container.get("lastState"))


def _names_its_node(metadata: Json) -> bool:
    """Whether the pod was created with a nodeName.

    A scheduler's binding leaves no field manager.
    """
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


def _was_evicted(condition: Json, kill_at: float | None, grace: float) -> bool:
    """Whether the pod's DisruptionTarget condition shows that an eviction made the pod stop.

    An eviction also sets the condition on a pod that was stopping already.
    """
    marked_at = parse_time(condition.get("lastTransitionTime"))
    was_stopping = marked_at and kill_at and marked_at > kill_at - grace + 1
    return condition.get("status") == "True" and not was_stopping


def _claims(pod_name: str, volumes: list[Json]) -> list[str]:
    """The names of the pod's PersistentVolumeClaims, including those of ephemeral volumes."""
    key = "persistentVolumeClaim"
    named = [volume[key]["claimName"] for volume in volumes if key in volume]
    return named + [f"{pod_name}-{volume['name']}" for volume in volumes if "ephemeral" in volume]


def program_of(container: Json) -> tuple[str, str]:
    """The name of a container's image without its registry, and the image's tag."""
    image = container.get("image", "").partition("@")[0]
    program, _, tag = image.rpartition("/")[2].partition(":")
    return program, tag


def serves_on_for(container: Json) -> float:
    """The seconds for which a container's preStop hook is known to keep it serving.

    A sleep counts only if no unknown command comes before it, because such a command may close the
    socket.
    """
    hook = container.get("lifecycle", {}).get("preStop", {})
    script = " ".join(hook.get("exec", {}).get("command", [])).strip()
    if shell := _SHELL.match(script):
        script = script[shell.end() :]
    for command in map(str.strip, re.split(r";|&&|\n", script)):
        if delay := _DELAY.fullmatch(command):
            return float(delay[1]) * (60 if delay[2] == "m" else 1)
        program = command.partition(" ")[0].rpartition("/")[2]
        if program not in _HARMLESS or re.search(r"[|`(]|&(?![0-9])", command):
            break
    return float(hook.get("sleep", {}).get("seconds", 0))


def only_sidecars_run(spec: Json, status: Json) -> bool:
    """Whether a pod's main containers have ended for good, while known sidecars keep it running."""
    policy, states = spec.get("restartPolicy", "Always"), status.get("containerStatuses", [])

    def has_ended(state: Json) -> bool:
        ended = state.get("state", {}).get("terminated")
        return ended is not None and (policy == "Never" or ended.get("exitCode") == 0)

    own = [state for state in states if not _SIDECAR.search(state.get("name", ""))]
    return policy != "Always" and 0 < len(own) < len(states) and all(map(has_ended, own))
