"""What the evictions that observe mode saw have cost. Each is judged as of when it was asked."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from lastcall.drain.context import Context
from lastcall.drain.forecast import plain_evictions
from lastcall.drain.model.observed import Endpoint, Observation, Pod, Surroundings, TargetHealth
from lastcall.drain.model.record import Drain
from lastcall.drain.model.words import DisruptionKind
from lastcall.drain.outcome import unverified
from lastcall.drain.pods.peers import Peers
from lastcall.drain.pods.verdicts import Action
from lastcall.drain.stops import exposure
from lastcall.notices import Eviction
from lastcall.settings import Settings

_REPLICAS_KNOWN_FOR = 60.0  # After that, those that served beside a pod may have gone too.


@dataclass(frozen=True)
class Ask:
    """An eviction, with its pod as the gate read it just before."""

    hint: Eviction
    pod: Pod


def record_evictor(drain: Drain, evictor: str, user: str, now: float) -> None:
    if not drain.observed_evictor:
        drain.observed_evictor = evictor
        drain.note(now, f"Observing the evictions of {evictor}, as user {user}")


def record_costs(
    drain: Drain,
    seen: Observation,
    evicted: Sequence[Ask],
    doubtful: Sequence[Ask],
    settings: Settings,
    now: float,
) -> None:
    """Records the disruptions of these evictions, which are in the order of their asks.

    A `doubtful` pod is gone, and its eviction may have been refused.
    """
    for place, ask in enumerate(evicted):
        asked_at, title = ask.hint.asked_at, ask.pod.title
        around = _as_it_was(seen.around(ask.pod), evicted[place:], asked_at)
        pods = tuple(pod for pod in seen.pods if pod.uid == ask.pod.uid)
        then = replace(seen, pods=pods, surroundings={ask.pod.uid: around})
        context = Context(drain, then, settings, asked_at)
        (judged,) = context.pods
        if ask in doubtful and judged.verdict.action is Action.WAIT:
            unverified.record(drain, title, now, "it may have ended while its eviction was refused")
            continue
        found = exposure.of_pod(context, judged, Peers(frozenset(), {ask.pod.uid}, asked_at))
        is_late = bool(found.serves) and now > asked_at + _REPLICAS_KNOWN_FOR
        # Such a budget lets a pod go only while another is healthy, whenever that came to be.
        if is_late or any(budget.needed for budget in around.budgets):
            found.last_of = ""
        if is_late or found.unknown:
            unverified.record(drain, title, now, "its Services could not be read in time")
        drain.note(now, f"{ask.hint.user} evicted {title}")
        plain_evictions.record_eviction(drain, judged, found, now)
    plain_evictions.name_workloads(drain, seen.pods)
    for harm in drain.disruptions:
        if harm.kind in (DisruptionKind.SESSION_LOST, DisruptionKind.WORK_CUT_SHORT):
            harm.remedy = "In enforce mode, the gate gives it time to end"


def before(seen: Observation, evicted: Sequence[Ask]) -> Observation:
    """The observation as it would have been before the first of these evictions."""
    if not evicted:
        return seen
    moment = evicted[0].hint.asked_at
    found = {uid: _as_it_was(around, evicted, moment) for uid, around in seen.surroundings.items()}
    return replace(seen, surroundings=found)


def _as_it_was(around: Surroundings, evicted: Sequence[Ask], moment: float) -> Surroundings:
    """The surroundings with the evicted pods still serving, and without their successors."""
    workload, back = around.workload, [ask.pod for ask in evicted if ask.pod.ready]
    replicas = workload.pods if workload else ()
    kept = tuple(pod for pod in replicas if pod.ready and (pod.ready_since or 0) <= moment)
    absent = [pod for pod in replicas if pod not in kept]
    unlisted = {pod.uid for pod in absent + back}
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
        for service in around.services
    }
    groups = []
    for group in around.ip_groups:
        states = {
            address: TargetHealth.HEALTHY if services[group.service].lists(pod) else None
            for pod in absent + back
            for address in pod.addresses
        }
        targets = {**(group.targets or {}), **states}
        listed = {address: state for address, state in targets.items() if state}
        groups.append(group if group.targets is None else replace(group, targets=listed))
    return replace(
        around,
        services=tuple(services.values()),
        ip_groups=tuple(groups),
        workload=workload and replace(workload, pods=kept),
    )
