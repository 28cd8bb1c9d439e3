"""What happens to a node's pods when someone else evicts them, and nothing makes that wait.

That is foretold for an evictor that the gate does not hold, estimated as a baseline for each drain,
and worked out afterwards for the evictions that observe mode saw.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass, replace

from lastcall.drain.context import Context
from lastcall.drain.departure import opening
from lastcall.drain.forecast.forecast import Forecast, PodForecast
from lastcall.drain.forecast.imagined_cluster import ImaginedCluster
from lastcall.drain.groups.fleet import Mode, Policy
from lastcall.drain.model.departure import Phase
from lastcall.drain.model.observed import Endpoint, Observation, Pod, Surroundings, TargetHealth
from lastcall.drain.model.pod_state import Exposure
from lastcall.drain.model.record import Drain
from lastcall.drain.model.words import DisruptionKind
from lastcall.drain.outcome import disruptions
from lastcall.drain.pods import judging
from lastcall.drain.pods.judging import would_be_drained
from lastcall.drain.pods.peers import Peers
from lastcall.drain.pods.verdicts import Action, Judged
from lastcall.drain.stops import exposure
from lastcall.events import Eviction
from lastcall.evictors import profile_of
from lastcall.settings import Settings

_REPLICAS_KNOWN_FOR = 60.0  # After that, those that served beside a pod may have gone too.


def is_evicted(pod: Pod) -> bool:
    """Whether a plain `kubectl drain` would evict the pod now."""
    return pod.is_live and would_be_drained(pod)


def evict_at_once(cluster: ImaginedCluster, pods: Iterable[Pod], now: float) -> dict[str, float]:
    """Evicts each pod that its PodDisruptionBudget allows. Returns when each is gone, by UID."""
    return {pod.uid: cluster.stop(pod, now) for pod in pods if cluster.refusal(pod) is None}


def record_estimate(drain: Drain, seen: Observation, settings: Settings, now: float) -> None:
    """Records, once, what the first evictions of `kubectl drain` would have harmed on this node."""
    is_whole = seen.node is not None and not (seen.unread or seen.teardown)
    if drain.progress.plain_harms is None and drain.departure.phase is Phase.EMPTYING and is_whole:
        budgets = {
            budget.title: budget
            for surroundings in seen.surroundings.values()
            for budget in surroundings.budgets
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
    """Forecasts a drain by a tool that evicts all pods at once, and retries the refused ones."""
    profile = profile_of(evictor)
    pods = cluster.seen.pods
    judged = judging.judge_all(drain, pods, settings, now)
    drain = drain.model_copy(deep=True)
    began_at = now
    emptied_at = now
    while True:
        context = Context(drain, cluster.seen, settings, now)
        if gone_at := evict_at_once(cluster, filter(is_evicted, cluster.seen.pods), now):
            emptied_at = max(emptied_at, *gone_at.values())
            _record_harm(context, gone_at.keys())
        if all(moment < now for moment in cluster.turning_points):
            break
        while soon := [
            moment for moment in cluster.turning_points if now <= moment <= now + profile.retry
        ]:
            cluster.settle(min(soon))
        now += profile.retry
        cluster.settle(now)
    name_workloads(drain, pods)
    for harm in drain.disruptions:
        if harm.kind is DisruptionKind.WORK_CUT_SHORT:  # No setting of ours reaches this evictor.
            harm.remedy = (
                "Let the pod finish before a drain, or turn the gate on, which gives it some time"
            )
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
    longest = max(seconds, profile.patience or settings.max_hold) if refused else seconds
    return Forecast(drain, evicted, [], seconds, longest, drain.disruptions, seconds)


def name_workloads(drain: Drain, pods: Sequence[Pod]) -> None:
    """Fills in the workload of each disruption whose subject is one of these pods or its owner."""
    workloads = {key: pod.workload_title for pod in pods for key in (pod.title, pod.workload_title)}
    for disruption in drain.disruptions:
        disruption.workload = workloads.get(disruption.subject, disruption.workload)


def record_eviction(drain: Drain, judged: Judged, exposed: Exposure, now: float) -> None:
    """Records what a pod's eviction harms, including the loss of a session."""
    disruptions.record_stop(drain, exposed, now)
    if judged.verdict.waits and not judged.verdict.is_work:
        disruptions.record_lost_session(drain, judged.pod.title, "is evicted at once", now)


def _record_harm(context: Context, evicted: Set[str]) -> None:
    context.plan.evict = [pod for pod in context.seen.pods if pod.uid in evicted]
    peers = exposure.peers_afterwards(context)
    for judged in context.pods:
        if judged.pod.uid in evicted:
            record_eviction(
                context.drain, judged, exposure.of_pod(context, judged, peers), context.now
            )


@dataclass(frozen=True)
class ObservedEviction:
    """An eviction that observe mode saw, with its pod as the gate read it just before."""

    hint: Eviction
    pod: Pod


def record_evictor(drain: Drain, evictor: str, user: str, now: float) -> None:
    """Records whose evictions observe mode is watching on the node."""
    if not drain.observed_evictor:
        drain.observed_evictor = evictor
        drain.note(now, f"Observing the evictions of {evictor}, as user {user}")


def record_costs(
    drain: Drain,
    seen: Observation,
    evicted: Sequence[ObservedEviction],
    doubtful: Sequence[ObservedEviction],
    settings: Settings,
    now: float,
) -> None:
    """Records what these evictions harmed, each judged as of the time when it was requested.

    `evicted` is in the order of the requests. A `doubtful` pod is gone, but its eviction may have
    been refused.
    """
    for place, ask in enumerate(evicted):
        asked_at = ask.hint.asked_at
        title = ask.pod.title
        surroundings = _as_it_was(seen.surroundings_of(ask.pod), evicted[place:], asked_at)
        pods = tuple(pod for pod in seen.pods if pod.uid == ask.pod.uid)
        then = replace(seen, pods=pods, surroundings={ask.pod.uid: surroundings})
        context = Context(drain, then, settings, asked_at)
        (judged,) = context.pods
        if ask in doubtful and judged.verdict.waits:
            disruptions.record_unverified(
                drain, title, now, "it may have ended while its eviction was refused"
            )
            continue
        exposed = exposure.of_pod(context, judged, Peers(frozenset(), {ask.pod.uid}, asked_at))
        is_late = bool(exposed.serves) and now > asked_at + _REPLICAS_KNOWN_FOR
        # Such a budget lets a pod go only while another is healthy, whenever that came to be.
        if is_late or surroundings.has_pacing_budget:
            exposed.last_of = ""
        if is_late or exposed.unknown:
            disruptions.record_unverified(
                drain, title, now, "its Services could not be read in time"
            )
        drain.note(now, f"{ask.hint.user} evicted {title}")
        record_eviction(drain, judged, exposed, now)
    name_workloads(drain, seen.pods)
    for harm in drain.disruptions:
        if harm.kind in (DisruptionKind.SESSION_LOST, DisruptionKind.WORK_CUT_SHORT):
            harm.remedy = "In enforce mode, the gate gives the pod time to end by itself"


def before(seen: Observation, evicted: Sequence[ObservedEviction]) -> Observation:
    """Returns the observation as it would have been before the first of these evictions."""
    if not evicted:
        return seen
    moment = evicted[0].hint.asked_at
    return replace(
        seen,
        surroundings={
            uid: _as_it_was(surroundings, evicted, moment)
            for uid, surroundings in seen.surroundings.items()
        },
    )


def _as_it_was(
    surroundings: Surroundings, evicted: Sequence[ObservedEviction], moment: float
) -> Surroundings:
    """A pod's surroundings before the evictions: evicted pods still serve, with no replacements."""
    workload = surroundings.workload
    back = [ask.pod for ask in evicted if ask.pod.ready]
    replicas = workload.pods if workload else ()
    kept = tuple(pod for pod in replicas if pod.ready and (pod.ready_since or 0) <= moment)
    changed = [pod for pod in replicas if pod not in kept] + back
    unlisted = {pod.uid for pod in changed}
    services = {
        service.title: replace(
            service,
            ready=(
                *(endpoint for endpoint in service.ready if endpoint.pod_uid not in unlisted),
                *(
                    Endpoint(pod.uid, pod.node)
                    for pod in back
                    if pod.namespace == service.namespace and service.selects(pod.labels)
                ),
            ),
        )
        for service in surroundings.services
    }
    groups = []
    for group in surroundings.ip_groups:
        states = {
            address: TargetHealth.HEALTHY if services[group.service].lists(pod) else None
            for pod in changed
            for address in pod.addresses
        }
        targets = {**(group.targets or {}), **states}
        listed = {address: state for address, state in targets.items() if state}
        groups.append(group if group.targets is None else replace(group, targets=listed))
    return replace(
        surroundings,
        services=tuple(services.values()),
        ip_groups=tuple(groups),
        workload=workload and replace(workload, pods=kept),
    )
