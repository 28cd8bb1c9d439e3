"""What happens to a node's pods when someone else evicts them, and nothing makes that wait."""

from collections.abc import Sequence
from dataclasses import dataclass

from lastcall.drain.context import Context
from lastcall.drain.forecast.imagined_cluster import ImaginedCluster
from lastcall.drain.model.observed import Pod
from lastcall.drain.model.pod_state import Exposure
from lastcall.drain.model.record import Disruption, Drain
from lastcall.drain.model.words import DisruptionKind
from lastcall.drain.outcome import disruptions
from lastcall.drain.pods.verdicts import Action, Judged
from lastcall.drain.pods.wanted import would_be_drained
from lastcall.drain.stops import exposure
from lastcall.settings import Settings


@dataclass(frozen=True)
class Evictions:
    seconds: float  # Until the last pod that can be evicted is gone.
    refused: dict[str, str]  # By UID: why its budget never lets the pod go.
    disruptions: list[Disruption]


def is_evicted(pod: Pod) -> bool:
    return pod.is_live and would_be_drained(pod)


def evict_all(
    drain: Drain, cluster: ImaginedCluster, settings: Settings, now: float, retry: float
) -> Evictions:
    """Evicts all pods at once, and asks again every `retry` seconds for those that are refused."""
    drain, began_at, emptied_at = drain.model_copy(deep=True), now, now
    pods = cluster.seen.pods
    while True:
        context = Context(drain, cluster.seen, settings, now)
        for pod in filter(is_evicted, cluster.seen.pods):
            if cluster.refusal(pod) is None:
                context.plan.evict.append(pod)
                emptied_at = max(emptied_at, cluster.stop(pod, now))
        if context.plan.evict:
            _record_harm(context)
        if all(moment < now for moment in cluster.turning_points):
            break
        while soon := [moment for moment in cluster.turning_points if now <= moment <= now + retry]:
            cluster.settle(min(soon))
        now += retry
        cluster.settle(now)
    name_workloads(drain, pods)
    for harm in drain.disruptions:
        if harm.kind is DisruptionKind.WORK_CUT_SHORT:  # No setting of ours reaches this evictor.
            harm.remedy = "Let it finish first, or turn the gate on, which gives it some time"
    refused = {pod.uid: cluster.refusal(pod) or "" for pod in filter(is_evicted, cluster.seen.pods)}
    return Evictions(emptied_at - began_at, refused, drain.disruptions)


def name_workloads(drain: Drain, pods: Sequence[Pod]) -> None:
    """Names the workload in each disruption of one of these pods, or of its workload."""
    workloads = {key: pod.workload_title for pod in pods for key in (pod.title, pod.workload_title)}
    for harm in drain.disruptions:
        harm.workload = workloads.get(harm.subject, harm.workload)


def record_eviction(drain: Drain, judged: Judged, found: Exposure, now: float) -> None:
    """Records the harms of the pod's exposure, and the loss of a session."""
    disruptions.record_stop(drain, found, now)
    if judged.verdict.action is Action.WAIT and not judged.verdict.is_work:
        disruptions.record_lost_session(drain, judged.pod.title, "is evicted at once", now)


def _record_harm(context: Context) -> None:
    evicted = {pod.uid for pod in context.plan.evict}
    peers = exposure.peers_afterwards(context)
    for judged in context.pods:
        if judged.pod.uid in evicted:
            record_eviction(
                context.drain, judged, exposure.of_pod(context, judged, peers), context.now
            )
