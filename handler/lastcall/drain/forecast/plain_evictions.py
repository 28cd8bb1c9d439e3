"""What happens to a node's pods when someone else evicts them, and nothing makes that wait."""

from collections import defaultdict
from collections.abc import Iterable, Sequence, Set
from dataclasses import replace

from lastcall.drain.context import Context
from lastcall.drain.departure import opening
from lastcall.drain.forecast.forecast import Forecast, PodForecast
from lastcall.drain.forecast.imagined_cluster import ImaginedCluster
from lastcall.drain.model.departure import Phase
from lastcall.drain.model.observed import Observation, Pod
from lastcall.drain.model.pod_state import Exposure
from lastcall.drain.model.policy import Mode, Policy
from lastcall.drain.model.record import Drain
from lastcall.drain.model.words import DisruptionKind
from lastcall.drain.outcome import disruptions
from lastcall.drain.pods import judging
from lastcall.drain.pods.verdicts import Action, Judged
from lastcall.drain.pods.wanted import would_be_drained
from lastcall.drain.stops import exposure
from lastcall.evictors import profile_of
from lastcall.settings import Settings


def is_evicted(pod: Pod) -> bool:
    return pod.is_live and would_be_drained(pod)


def evict_at_once(cluster: ImaginedCluster, pods: Iterable[Pod], now: float) -> dict[str, float]:
    """Evicts each pod that its budget lets go. Returns when each will be gone, by UID."""
    return {pod.uid: cluster.stop(pod, now) for pod in pods if cluster.refusal(pod) is None}


def record_estimate(drain: Drain, seen: Observation, settings: Settings, now: float) -> None:
    """Records once what `kubectl drain` would have harmed with its first evictions."""
    is_whole = seen.node is not None and not (seen.unread or seen.teardown)
    if drain.progress.plain_harms is None and drain.departure.phase is Phase.EMPTYING and is_whole:
        budgets = {
            one.title: one for around in seen.surroundings.values() for one in around.budgets
        }
        cluster = ImaginedCluster(seen, list(budgets.values()), now=now)
        plain = opening.open_drain(
            drain.instance_id, None, Policy(Mode.ENFORCE, settings.max_hold), now
        )
        context = Context(plain, cluster.seen, settings, now)
        _record_harm(context, evict_at_once(cluster, filter(is_evicted, seen.pods), now).keys())
        name_workloads(plain, seen.pods)
        harms = defaultdict[str, list[DisruptionKind]](list)
        for workload, kind in sorted({(harm.workload, harm.kind) for harm in plain.disruptions}):
            harms[workload].append(kind)
        drain.progress.plain_harms = dict(harms)


def forecast(
    drain: Drain, cluster: ImaginedCluster, settings: Settings, now: float, evictor: str
) -> Forecast:
    """Evicts all pods at once, and asks again at the evictor's pace for those that are refused."""
    profile, pods = profile_of(evictor), cluster.seen.pods
    judged, retry = judging.judge_all(drain, pods, settings, now), profile.retry
    drain, began_at, emptied_at = drain.model_copy(deep=True), now, now
    while True:
        context = Context(drain, cluster.seen, settings, now)
        if gone_at := evict_at_once(cluster, filter(is_evicted, cluster.seen.pods), now):
            emptied_at = max(emptied_at, *gone_at.values())
            _record_harm(context, gone_at.keys())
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
    evicted = [
        PodForecast(
            entry.pod,
            replace(entry.verdict, action=Action.EVICT, reason=f"{profile.title} evicts it"),
            after_balancers=False,
            blocker=refused.get(entry.pod.uid, ""),
            is_refused=entry.pod.uid in refused,
        )
        for entry in judged
        if is_evicted(entry.pod)
    ]
    seconds = emptied_at - began_at
    longest = max(seconds, (profile.patience or settings.max_hold) * bool(refused))
    return Forecast(drain, evicted, [], seconds, longest, drain.disruptions, seconds)


def name_workloads(drain: Drain, pods: Sequence[Pod]) -> None:
    """Names the workload in each disruption of one of these pods, or of its workload."""
    workloads = {key: pod.workload_title for pod in pods for key in (pod.title, pod.workload_title)}
    for disruption in drain.disruptions:
        disruption.workload = workloads.get(disruption.subject, disruption.workload)


def record_eviction(drain: Drain, judged: Judged, found: Exposure, now: float) -> None:
    """Records the harms of the pod's exposure, and the loss of a session."""
    disruptions.record_stop(drain, found, now)
    if judged.verdict.action is Action.WAIT and not judged.verdict.is_work:
        disruptions.record_lost_session(drain, judged.pod.title, "is evicted at once", now)


def _record_harm(context: Context, evicted: Set[str]) -> None:
    context.plan.evict = [pod for pod in context.seen.pods if pod.uid in evicted]
    peers = exposure.peers_afterwards(context)
    for judged in context.pods:
        if judged.pod.uid in evicted:
            record_eviction(
                context.drain, judged, exposure.of_pod(context, judged, peers), context.now
            )
