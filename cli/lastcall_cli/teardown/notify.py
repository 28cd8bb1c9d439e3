"""The notify step: publishes the marker, and waits for the workloads that have registered."""

import uuid
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from math import ceil

from lastcall.clock import format_time
from lastcall.drain.model.observed import Pod
from lastcall.drain.model.record import Entry
from lastcall.drain.model.teardown_marker import DONE_LABEL, ROLE_LABEL, Marker, Step
from lastcall.errors import ApiError
from lastcall.kube import config_maps, events, pods
from lastcall_cli.teardown.context import TeardownContext, summary

DEFAULT_TIMEOUT = 30 * 60.0


@dataclass(frozen=True)
class TeardownOptions:
    timeout: float | None
    acknowledge_wait: float
    delete_volumes: bool
    keep: tuple[str, ...]
    keep_node_pools: bool
    skip_dns: bool


def next_marker(cluster: str, found: Marker | None, options: TeardownOptions, now: float) -> Marker:
    """The marker to publish. A rerun keeps the deadline, unless it is past or a timeout is set."""
    timeout = options.timeout or DEFAULT_TIMEOUT
    deadline = ceil(now + timeout)
    if found is None:
        # Half of the time is kept for the steps that follow.
        acknowledge_by = ceil(now + min(options.acknowledge_wait, timeout / 2))
        found = Marker(cluster, uuid.uuid4().hex, Step.NOTIFY, int(now), acknowledge_by, deadline)
    elif options.timeout is not None or now >= found.deadline:
        acknowledge_by = ceil(now + timeout / 2)
        found = replace(
            found, deadline=deadline, acknowledge_by=min(found.acknowledge_by, acknowledge_by)
        )
    keep = tuple(dict.fromkeys((*found.keep, *options.keep)))
    return replace(found, delete_volumes=options.delete_volumes, keep=keep)


def notify(context: TeardownContext, marker: Marker, everyone: Sequence[Pod]) -> None:
    context.retry(lambda: config_maps.publish(context.kube, marker))
    context.marker_id = marker.id
    if marker.step.is_after(Step.NOTIFY):
        return
    text = f"Cluster {context.cluster} is being deleted. Deadline: {format_time(marker.deadline)}."
    entry = Entry(at=marker.started_at, text=text, reason="ClusterTeardown", warning=True)
    with suppress(ApiError):  # The marker is the signal. Events only repeat it for people.
        context.each(
            lambda pod: events.tell_pod(context.kube, pod, entry), awaited(everyone, marker)
        )
    with suppress(ApiError):
        nodes = {pod.node for pod in everyone if pod.node}
        context.each(lambda node: events.tell_node(context.kube, node, entry), nodes)

    def look() -> list[str]:
        registered = pods.pods_matching(context.kube, f"{ROLE_LABEL}=wait")
        return [f"{pod.title} to acknowledge" for pod in awaited(registered, marker)]

    if silent := context.wait(look, marker.acknowledge_by):
        context.warn(f"Gave up waiting for {summary(silent)}")


def awaited(everyone: Sequence[Pod], marker: Marker) -> list[Pod]:
    return [
        pod
        for pod in everyone
        if pod.labels.get(ROLE_LABEL) == "wait"
        and not (pod.finished or has_acknowledged(pod, marker))
    ]


def has_acknowledged(pod: Pod, marker: Marker) -> bool:
    """Whether the pod has answered this teardown, and not only an earlier, aborted one."""
    return pod.labels.get(DONE_LABEL) == marker.id
