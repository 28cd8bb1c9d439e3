"""Records whatever a drain did or saw that may have cost a request or someone's work.

Harm that lastcall knows of is a disruption, with a remedy. Harm that it could not rule out, because
it did not see everything, is listed as unverified. A drain with either is never `clean`.
"""

from collections.abc import Sequence

from lastcall.drain.model import marks
from lastcall.drain.model.observed import Observation, Pod
from lastcall.drain.model.plan import GivingUp
from lastcall.drain.model.pod_state import Exposure
from lastcall.drain.model.record import MAX_TEXT, Blocker, Disruption, Drain
from lastcall.drain.model.words import DisruptionKind, MembershipState, Outcome
from lastcall.drain.outcome import progress
from lastcall.drain.pods.verdicts import ACCEPT_GAP, Judged, accepts_gap
from lastcall.durations import format_duration

MAX_DISRUPTIONS = 40  # Ten drains' summaries must fit in one call to EventBridge.
EARLIER = "the pods that were stopped before lastcall looked"
BLIND = "the node, which it could not look at"

_MORE = "others"
_SPARE_REPLICA = (
    f'Ask `lastcall check` if a second replica is safe, or annotate the pods {ACCEPT_GAP}: "true"'
)
_READY_ONLY = "Give its clients a Service without publishNotReadyAddresses"
_GAPS = (
    DisruptionKind.LAST_REPLICA,
    DisruptionKind.UNCOVERED_LAG,
    DisruptionKind.DIED_SERVING,
)  # That an owner can accept.
_HOOK_FOLLOWS_WITHIN = 30.0  # Of cluster-autoscaler's last eviction.
_MOST = 20


def record_gap(drain: Drain, pod: Pod, way_in: str, now: float) -> None:
    """Records an outage: a Service or target group had no other pod after this pod left it."""
    record(
        drain,
        Disruption(
            kind=DisruptionKind.LAST_REPLICA,
            subject=pod.workload_title,
            text=f"There was no other pod in {way_in} while {pod.title} was out of it",
            remedy="See why the other pods failed, with `kubectl describe`",
            at=now,
            accepted=accepts_gap(pod),
        ),
    )


def record_slipped_through(drain: Drain, title: str, workload: str, now: float) -> None:
    """Records that another tool evicted a pod whose eviction the gate should have refused."""
    record(
        drain,
        Disruption(
            kind=DisruptionKind.SLIPPED_THROUGH,
            subject=title,
            text=f"The eviction of {title} got past the gate, with no handover",
            remedy="Run `lastcall doctor`, and look for errors and throttling of the gate",
            at=now,
            workload=workload,
        ),
    )


def notice_balancers(drain: Drain, now: float) -> None:
    """Records each Classic load balancer that the instance has left with no connection draining."""
    for membership in drain.memberships:
        if (
            membership.kind == "classic"
            and membership.delay == 0
            and membership.state == MembershipState.LEFT
        ):
            record(
                drain,
                Disruption(
                    kind=DisruptionKind.NO_CONNECTION_DRAINING,
                    subject=membership.name,
                    text=f"Classic balancer {membership.name} cuts open connections, "
                    "as it does not drain them",
                    remedy="Annotate its Service with service.beta.kubernetes.io/"
                    'aws-load-balancer-connection-draining-enabled: "true"',
                    at=now,
                ),
            )


def record_lost_session(drain: Drain, title: str, how: str, now: float) -> None:
    """Records that something other than lastcall ended a user's session. `how` says what."""
    record(
        drain,
        Disruption(
            kind=DisruptionKind.SESSION_LOST,
            subject=title,
            text=f"Session {title} {how}",
            remedy="Keep sessions on On-Demand nodes of a self-managed group, "
            "which no other tool drains",
            at=now,
        ),
        "SessionCut",
    )


def record_given_up(drain: Drain, subject: str, how: GivingUp, now: float) -> None:
    """Records a disruption, because lastcall gave up waiting for the subject."""
    record(
        drain,
        Disruption(
            kind=DisruptionKind.WAIT_GIVEN_UP,
            subject=subject,
            text=how.text,
            remedy=how.remedy,
            at=now,
        ),
        how.reason,
    )


def record_unmet(drain: Drain, blockers: Sequence[Blocker], now: float) -> None:
    """Records a disruption for each thing that the drain still waited for when its time ran out."""
    known = {disruption.subject for disruption in drain.disruptions}
    unmet = [blocker.text for blocker in blockers if blocker.subject not in known]
    if unmet or not blockers:
        awaited = (
            progress.and_more(unmet[0], len(unmet) - 1)
            if unmet
            else "a reading of the node's state"
        )
        record_given_up(
            drain,
            drain.instance_id,
            GivingUp(f"The hold ended while waiting for {awaited}", more_time(drain)),
            now,
        )


def open_outages(drain: Drain) -> list[Disruption]:
    """The disruptions that left a Service with no pod, where that Service has not yet recovered."""
    return [outage for outage in drain.disruptions if outage.service and outage.ended_at is None]


def record_recovery(drain: Drain, outage: Disruption, pods: Sequence[Pod], now: float) -> None:
    """Records the end of a Service's outage, if one of these pods of the Service serves.

    A pod that was ready before the outage, such as a new leader, does not show when it took over.
    On the drained node, such a pod may be dead and still be shown as ready.
    """
    serving = [pod for pod in pods if pod.is_serving and not pod.is_gated]
    times = [pod.ready_since for pod in serving if pod.ready_since and pod.ready_since >= outage.at]
    if times or any(pod.node != drain.node for pod in serving):
        outage.ended_at = min([now, *times])


def describe_disruptions(drain: Drain) -> str:
    """Gives the text of the drain's first disruption, and counts the others."""
    return progress.and_more(drain.disruptions[0].text, len(drain.disruptions) - 1)


def more_time(drain: Drain) -> str:
    """The remedy for a hold that was too short, which depends on what limited the hold."""
    if (gate := drain.departure.sole_evictor) and gate.ends_at is not None:
        return "The tool that evicts cannot wait longer. Keep such work on a self-managed group"
    if drain.departure.has_fixed_end:
        return "Keep such work off Spot instances"
    whose = "group" if drain.group else "Node"
    return (
        f"Raise the {whose}'s lastcall/max-hold and any NamespaceMaxHold, "
        "or use `lastcall extend` in time"
    )


def record(drain: Drain, harm: Disruption, reason: str | None = "Disruption") -> None:
    """Adds a disruption to the record once, and warns the team of the workload that it harms.

    `reason` is that of its Event on the Node, or None if the timeline already tells of it.
    """
    kind = harm.kind
    text = harm.text
    harm.accepted &= kind in _GAPS
    harm.workload = harm.workload or next(
        (
            state.workload
            for state in list(drain.pods.values())
            if harm.subject in (state.pod, state.workload)
        ),
        "",
    )
    if not harm.accepted:
        progress.warn_workload(
            drain, harm.workload, kind, "DisruptedByDrain", f"{text}. {harm.remedy}", harm.at
        )
    harm.subject = harm.subject[:MAX_TEXT]
    alike = [known for known in drain.disruptions if known.kind == kind]
    if any(known.subject == harm.subject for known in alike):
        return
    if len(drain.disruptions) >= MAX_DISRUPTIONS:
        if any(known.subject == _MORE and known.accepted == harm.accepted for known in alike):
            if kind is not DisruptionKind.NO_CONNECTION_DRAINING:  # Each pass would note it again.
                drain.note(harm.at, text, warning=True)
            return
        text = f"More disruptions of this kind are in the log. The first: {text}"
        harm.subject = _MORE
        harm.workload = harm.service = ""
    harm.text = text[:MAX_TEXT]
    drain.disruptions.append(harm)
    if reason:
        said = f"{text}. Its owner accepts that" if harm.accepted else text
        drain.note(harm.at, said, reason, warning=not harm.accepted)


def notice_earlier_evictions(
    drain: Drain, seen: Observation, pods: Sequence[Judged], now: float
) -> None:
    """Records that harm cannot be ruled out if another tool stopped pods before lastcall looked."""
    if not seen.node:
        return
    is_autoscalers = marks.is_autoscalers(seen.node)
    is_new_to_autoscaler = is_autoscalers and not drain.progress.autoscaler_seen_at
    if is_new_to_autoscaler:
        drain.progress.autoscaler_seen_at = now
    if drain.closing.residents is not None or drain.departure.gate:
        return

    def is_being_evicted(judged: Judged) -> bool:
        pod = judged.pod
        return (
            bool(judged.blocks and pod.evicted and pod.kill_at)
            and not drain.state_of(pod).is_stopping
        )

    def would_have_gone(judged: Judged) -> bool:
        """Whether nothing could have kept `kubectl drain` from taking the pod."""
        surroundings = seen.surroundings_of(judged.pod)
        is_unprotected = not judged.pod.owner_kind or (
            surroundings.workload and not surroundings.budgets
        )
        return judged.is_workload and judged.pod.is_live and bool(is_unprotected)

    if is_autoscalers:
        has_begun = (is_new_to_autoscaler and drain.departure.is_held) or bool(seen.stopped_earlier)
    else:
        has_begun = marks.is_cordoned_by_others(seen.node) and not any(map(would_have_gone, pods))
    if has_begun or any(map(is_being_evicted, pods)):
        record_unverified(drain, EARLIER, now)


def record_unverified_pod(drain: Drain, title: str, now: float, why: str) -> None:
    """Lists a pod as possibly harmed, unless a disruption names that pod already."""
    if all(disruption.subject != title for disruption in drain.disruptions):
        record_unverified(drain, title, now, why)


def clear_unverified_pod(drain: Drain, title: str, now: float) -> None:
    """Takes a pod off the list of what may have been harmed, as it proved to end by itself."""
    if title in drain.unvouched:
        drain.unvouched.remove(title)
        drain.note(
            now, f"{title} ended by itself: its eviction was still being retried after it had gone"
        )


def notice_hook(drain: Drain, now: float) -> None:
    """Marks the drain unverified if its hook came within 30 s of lastcall finding the node empty.

    cluster-autoscaler had then evicted the pods before lastcall saw them.
    """
    seen_at = drain.progress.autoscaler_seen_at
    empty_at = drain.progress.workloads_gone_at
    if (
        seen_at
        and empty_at
        and empty_at <= seen_at
        and now <= seen_at + _HOOK_FOLLOWS_WITHIN
        and not drain.departure.gate
    ):
        record_unverified(drain, EARLIER, now)


def _was_autoscaler_first(drain: Drain) -> bool:
    return bool(drain.progress.autoscaler_seen_at) and not drain.departure.gate


def record_blindness(drain: Drain) -> None:
    """Records that no harm of this drain can be ruled out, because its node could not be read."""
    drain.unvouched.append(BLIND)


def describe_unverified(drain: Drain) -> str:
    """Says what lastcall could not verify, as the reason for the outcome `unverified`."""
    first = "cluster-autoscaler evicted first, so " if _was_autoscaler_first(drain) else ""
    return f"{first}lastcall cannot rule out harm to {', '.join(drain.unvouched)}"


def saw_everything(drain: Drain) -> bool:
    """Whether lastcall saw the whole departure, so that its list of disruptions is complete."""
    if drain.unvouched or drain.outcome is Outcome.OBSERVED:
        return False
    if drain.outcome is Outcome.CALLED_OFF or not drain.departure.was_in_service:
        return True
    if not drain.node:
        return drain.instance.node_absent and not drain.instance.dead
    return drain.outcome is not Outcome.NO_NODE and drain.closing.residents is not None


def record_unverified(drain: Drain, what: str, now: float, why: str = "") -> None:
    """Lists something as possibly harmed, because lastcall could not see what happened to it."""
    if what in drain.unvouched or len(drain.unvouched) >= _MOST:
        return
    drain.unvouched.append(what)
    if _was_autoscaler_first(drain) and not why:
        text = (
            f"cluster-autoscaler evicted first, so lastcall cannot rule out harm to {what}. "
            "Turn the gate on, or raise its --node-delete-delay-after-taint: see `lastcall doctor`"
        )
        drain.note(now, text, "AutoscalerWasFirst", warning=True)
    else:
        text = (
            f"lastcall cannot rule out harm to {what}, because {why or 'another tool acted first'}"
        )
        drain.note(now, text, "Unverified", warning=True)


def record_stop(drain: Drain, exposure: Exposure, now: float, *, dies: bool = False) -> None:
    """Records what a pod's end harms. A pod that `dies` with its instance gets no SIGTERM."""

    def harm(
        kind: DisruptionKind, text: str, remedy: str, subject: str = exposure.pod, service: str = ""
    ) -> None:
        record(
            drain,
            Disruption(
                kind=kind,
                subject=subject,
                text=f"{exposure.pod} {text}",
                remedy=remedy,
                at=now,
                accepted=exposure.accepted,
                service=service,
            ),
        )

    if dies and exposure.serves:
        harm(
            DisruptionKind.DIED_SERVING,
            f"dies with the instance while Service {exposure.serves} lists it",
            "Let lastcall evict it: `lastcall plan` shows which rule keeps it",
        )
    if exposure.last_of:
        text = f"stops as the last ready pod of {exposure.last_in or exposure.last_of}"
        harm(
            DisruptionKind.LAST_REPLICA,
            _because(text, exposure.no_twin),
            _SPARE_REPLICA,
            exposure.last_of,
            exposure.last_service,
        )
    if exposure.lag_of and not dies:
        text = f"stops while Service {exposure.lag_of} can still send it requests"
        harm(
            DisruptionKind.UNCOVERED_LAG,
            _because(text, exposure.no_unlisting),
            _READY_ONLY if exposure.lists_unready else pre_stop_remedy(exposure.lag),
        )
    if exposure.work:
        harm(
            DisruptionKind.WORK_CUT_SHORT,
            "stops before its work is done",
            "Annotate it lastcall/drain: wait, or raise JobWait or the group's hold",
        )
    if exposure.shared_apps:
        harm(
            DisruptionKind.SESSION_LOST,
            f"stops with {exposure.shared_apps} shared ShinyProxy containers, which may have users",
            "Keep sessions in Redis, and set ShinyproxySessionsSurvive",
        )


def _because(text: str, reason: str) -> str:
    return f"{text}, as {reason}" if reason else text


def pre_stop_remedy(lag: float) -> str:
    """The remedy for a pod that stopped while it could get requests for `lag` more seconds."""
    return f"Give it a preStop sleep of {format_duration(lag)} or more"
