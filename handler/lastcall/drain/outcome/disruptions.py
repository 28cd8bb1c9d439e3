"""Records whatever a drain did or saw that may have cost a request or someone's work."""

from collections.abc import Iterator, Sequence

from lastcall.drain.model.observed import Pod
from lastcall.drain.model.plan import GivingUp
from lastcall.drain.model.pod_state import Exposure, PodState
from lastcall.drain.model.record import MAX_TEXT, Blocker, Disruption, Drain
from lastcall.drain.model.words import DisruptionKind as Kind
from lastcall.drain.model.words import MembershipState
from lastcall.drain.outcome import owners
from lastcall.drain.pods.verdicts import ACCEPT_GAP, accepts_gap
from lastcall.durations import format_duration

MAX_DISRUPTIONS = 40  # Ten drains' summaries must fit in one call to EventBridge.
_MORE = "others"

_SPARE_REPLICA = (
    f'See with `lastcall check` if a replica is safe, or annotate its pods {ACCEPT_GAP}: "true"'
)
_READY_ONLY = "Give its clients a Service without publishNotReadyAddresses"
_GAPS = (Kind.LAST_REPLICA, Kind.UNCOVERED_LAG, Kind.DIED_SERVING)  # That an owner can accept.

Harm = tuple[Kind, str, str, str]  # With its subject, text and remedy.


def harms_of(exposure: Exposure) -> Iterator[Harm]:
    """What follows from stopping the pod."""
    pod = exposure.pod
    if exposure.last_of:
        text = f"{pod} stops as the last ready pod of {exposure.last_in or exposure.last_of}"
        yield Kind.LAST_REPLICA, exposure.last_of, text + _because(exposure.no_twin), _SPARE_REPLICA
    if exposure.lag_of:
        text = f"{pod} stops while Service {exposure.lag_of} can still send it requests"
        text += _because(exposure.no_unlisting)
        remedy = _READY_ONLY if exposure.lists_unready else _pre_stop(exposure.lag)
        yield Kind.UNCOVERED_LAG, pod, text, remedy
    if exposure.work:
        remedy = "Annotate it lastcall/drain: wait, or raise JobWait or the group's hold"
        yield Kind.WORK_CUT_SHORT, pod, f"{pod} stops before its work is done", remedy
    if exposure.shared_apps:
        text = f"{pod} stops with {exposure.shared_apps} shared containers, which may have users"
        remedy = "Keep sessions in Redis, and set ShinyproxySessionsSurvive"
        yield Kind.SESSION_LOST, pod, text, remedy


def record_gap(drain: Drain, pod: Pod, workload: str, way_in: str, now: float) -> None:
    """Records that the last peer of a pod has failed while we had the pod out."""
    text = f"There was no other pod in {way_in} while {pod.title} was out of it"
    remedy = "See why they failed, with `kubectl describe`"
    _record(drain, (Kind.LAST_REPLICA, workload, text, remedy), now, accepted=accepts_gap(pod))


def record_displaced(drain: Drain, pod: Pod, service: str, lag: float, now: float) -> None:
    text = (
        f"{pod.title} is given back to its ReplicaSet, which then removes a pod while "
        f"Service {service} can still send it requests"
    )
    harm = Kind.UNCOVERED_LAG, pod.title, text, _pre_stop(lag)
    _record(drain, harm, now, accepted=accepts_gap(pod))


def record_slip(drain: Drain, title: str, workload: str, now: float) -> None:
    text = f"The eviction of {title} got past the gate, with no handover"
    remedy = "Run `lastcall doctor`, and look for errors and throttling of the gate"
    _record(drain, (Kind.SLIPPED_THROUGH, title, text, remedy), now, workload=workload)


def record_death_in(drain: Drain, balancer: str, now: float) -> None:
    text = f"The instance was terminated or rebooted while {balancer} could still send it traffic"
    remedy = "Drain all of its pods first, give its group the hook, or delete its NodeClaim"
    _record(drain, (Kind.DIED_IN_BALANCER, balancer, text, remedy), now)


def record_stop(drain: Drain, exposure: Exposure, now: float, *, dies: bool = False) -> None:
    """Records what a pod's end harms. One that `dies` with its instance gets no SIGTERM."""
    harms = [harm for harm in harms_of(exposure) if not (dies and harm[0] is Kind.UNCOVERED_LAG)]
    if dies and exposure.serves:
        text = f"{exposure.pod} dies with the instance while Service {exposure.serves} lists it"
        remedy = "Let lastcall evict it: `lastcall plan` shows which rule keeps it"
        harms.insert(0, (Kind.DIED_SERVING, exposure.pod, text, remedy))
    for harm in harms:
        service = exposure.last_service if harm[0] is Kind.LAST_REPLICA else ""
        _record(drain, harm, now, accepted=exposure.accepted, service=service)


def notice_balancers(drain: Drain, now: float) -> None:
    for membership in drain.balancers.values():
        name, has_left = membership.name, membership.state == MembershipState.LEFT
        if membership.kind == "classic" and membership.delay == 0 and has_left:
            text = f"Classic balancer {name} cuts open connections, as it does not drain them"
            remedy = (
                "Annotate its Service with "
                'service.beta.kubernetes.io/aws-load-balancer-connection-draining-enabled: "true"'
            )
            _record(drain, (Kind.NO_CONNECTION_DRAINING, name, text, remedy), now)


def record_forced(drain: Drain, state: PodState, why: str, now: float) -> None:
    title = state.pod
    if state.is_session:
        harm = Kind.SESSION_LOST, title, f"Session {title} was stopped {why}", _more_time(drain)
    elif state.is_work:
        return  # Its stop is recorded as work that was cut short.
    else:
        text = f"{title} was stopped {why}, before its budget or its sessions allowed it"
        harm = Kind.WAIT_GIVEN_UP, title, text, "See in the timeline what held it, and fix that"
    _record(drain, harm, now, reason=None)


def record_lost_session(drain: Drain, title: str, how: str, now: float) -> None:
    remedy = "Keep sessions on On-Demand nodes of a self-managed group, with no other drainer"
    _record(drain, (Kind.SESSION_LOST, title, f"Session {title} {how}", remedy), now, "SessionCut")


def record_given_up(drain: Drain, subject: str, how: GivingUp, now: float) -> None:
    _record(drain, (Kind.WAIT_GIVEN_UP, subject, how.text, how.remedy), now, how.reason)


def record_unmet(drain: Drain, blockers: Sequence[Blocker], now: float) -> None:
    """Records the waits that a hold ended before, but for those that are recorded already."""
    known = {disruption.subject for disruption in drain.disruptions}
    unmet = [blocker.text for blocker in blockers if blocker.subject not in known]
    if unmet or not blockers:
        more = f", and {len(unmet) - 1} more" if len(unmet) > 1 else ""
        text = f"The hold ended while waiting for {next(iter(unmet), 'a look at the node')}{more}"
        harm = Kind.WAIT_GIVEN_UP, drain.instance_id, text, _more_time(drain)
        _record(drain, harm, now, reason=None)


def record_abandoned_balancers(drain: Drain, now: float) -> None:
    for membership in drain.balancers.values():
        if membership.given_up:
            text = f"The instance is released while it is a target of {membership.name}"
            remedy = "Allow lastcall to deregister it, or repair the balancer's controller"
            _record(drain, (Kind.WAIT_GIVEN_UP, membership.name, text, remedy), now, reason=None)


def open_outages(drain: Drain) -> list[Disruption]:
    """The disruptions that took a Service down, which has not been seen to be back."""
    return [found for found in drain.disruptions if found.service and found.ended_at is None]


def record_recovery(drain: Drain, outage: Disruption, pods: Sequence[Pod], now: float) -> None:
    """Ends an outage if one of its Service's pods serves.

    A pod that was ready before, such as a new leader, does not show when it took over. On the
    drained node, such a pod may be dead and still be shown as ready.
    """
    serving = [
        (pod.ready_since or 0.0, pod.node) for pod in pods if pod.is_serving and not pod.is_gated
    ]
    times = [since for since, _ in serving if since >= outage.at]
    if times or any(node != drain.node for _, node in serving):
        outage.ended_at = min([now, *times])


def summary(drain: Drain) -> str:
    first, *others = drain.disruptions
    return first.text + (f", and {len(others)} more" if others else "")


def _because(reason: str) -> str:
    return f", as {reason}" if reason else ""


def _pre_stop(lag: float) -> str:
    return f"Give it a preStop sleep of {format_duration(lag)} or more"


def _more_time(drain: Drain) -> str:
    if (gate := drain.departure.sole_evictor) and gate.ends_at is not None:
        return "Its evictor waits no longer. Keep such work on a self-managed group"
    if drain.departure.has_fixed_end:
        return "Keep such work off Spot instances"
    whose = "group" if drain.group else "Node"
    limits = f"the {whose}'s lastcall/max-hold and any NamespaceMaxHold"
    return f"Raise {limits}, or use `lastcall extend` in time"


def _record(
    drain: Drain,
    harm: Harm,
    now: float,
    reason: str | None = "Disruption",
    *,
    accepted: bool = False,
    workload: str = "",
    service: str = "",
) -> None:
    """Adds a disruption once. `reason` is its Event's, or None if the timeline says it already."""
    kind, subject, text, remedy = harm
    accepted &= kind in _GAPS
    workload = workload or owners.workload_of(drain, subject)
    if not accepted:
        owners.tell_of_harm(drain, workload, kind, f"{text}. {remedy}", now)
    if any(
        (disruption.kind, disruption.subject) == (kind, subject[:MAX_TEXT])
        for disruption in drain.disruptions
    ):
        return
    if len(drain.disruptions) >= MAX_DISRUPTIONS:
        if any(
            (disruption.kind, disruption.subject, disruption.accepted) == (kind, _MORE, accepted)
            for disruption in drain.disruptions
        ):
            if kind is not Kind.NO_CONNECTION_DRAINING:  # Which each pass would note again.
                drain.note(now, text, warning=True)
            return
        subject, text = _MORE, f"More of this kind are in the log. The first: {text}"
    drain.disruptions.append(
        Disruption(
            kind=kind,
            subject=subject[:MAX_TEXT],
            text=text[:MAX_TEXT],
            remedy=remedy,
            at=now,
            accepted=accepted,
            workload=workload if subject != _MORE else "",
            service=service if subject != _MORE else "",
        )
    )
    if reason is not None:
        drain.note(now, text + ". Its owner accepts that" * accepted, reason, warning=not accepted)
