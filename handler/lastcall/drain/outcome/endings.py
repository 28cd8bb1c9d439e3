"""Works out how each pod ended and what that harmed, by comparing two passes' lists of pods.

The gate fails open, so this also covers what an evictor did to the pods and the instance while the
gate let it through or no pass ran.
"""

from collections.abc import Sequence

from lastcall.drain.model import marks
from lastcall.drain.model.observed import Node, Observation, Pod
from lastcall.drain.model.pacing import LEASE
from lastcall.drain.model.plan import GivingUp
from lastcall.drain.model.pod_state import Ending, PodState
from lastcall.drain.model.record import UID_PREFIX, Disruption, Drain, Gate
from lastcall.drain.model.words import DisruptionKind, MembershipState
from lastcall.drain.outcome import disruptions, tracking
from lastcall.drain.pods.verdicts import Judged

_BETWEEN_LOOKS = "it disappeared between two passes, and its eviction may have got past the gate"
_COLLECTED_AFTER = 40.0  # The pod garbage collector's wait, once their Node is gone.
_ROUNDING = 2.0


def compare(drain: Drain, seen: Observation, pods: Sequence[Judged], now: float) -> None:
    """Records the end of each pod that has stopped, or has begun to, since the last pass."""
    for judged in pods:
        if judged.pod.evicted and judged.pod.uid not in drain.pods:
            tracking.watch(drain, judged, now)
            if drain.departure.last_gate and not judged.pod.finished:
                tracking.await_pod(drain, judged.pod)
    listed = {pod.uid: pod for pod in seen.pods}
    for uid, state in running(drain).items():
        pod = listed.get(uid)
        if not (pod and pod.is_live):
            ending = _ending(drain, seen, uid, pod, now)
            _record_doubt(drain, seen, state, ending, pod, now)
            end(drain, state, ending, now, is_seen=pod is not None)


def compare_after_death(drain: Drain, seen: Observation | None, now: float) -> None:
    """Records the end of each awaited pod, after its evictor has had the instance terminated.

    Such an evictor lets no pod die with the instance, so each pod was stopped or ended by itself.
    """
    listed = {pod.uid: pod for pod in seen.pods} if seen else {}
    for uid, state in running(drain).items():
        if not state.is_awaited:
            continue
        pod = listed.get(uid)
        if seen and (
            _has_finished(seen, state, pod) or _was_logged_out(drain, seen, uid, pod, now)
        ):
            end(drain, state, Ending.BY_ITSELF, now)
        elif state.is_planned:
            end(drain, state, Ending.STOPPED, now)
        else:
            disruptions.record_unverified_pod(drain, state.pod, now, _BETWEEN_LOOKS)
            end(drain, state, Ending.UNKNOWN, now)


def end_with_instance(drain: Drain, now: float) -> None:
    """Records the pods, sessions and targets that are lost when an instance is switched off."""
    for state in running(drain).values():
        if state.is_session:
            _record_cut(drain, state.pod, "was still running when the hold ended", now)
        end(drain, state, Ending.WITH_NODE, now)
    for membership in drain.memberships:
        if membership.given_up:
            how = GivingUp(
                f"The instance is released while it is a target of {membership.name}",
                "Allow lastcall to deregister it, or repair the balancer's controller",
            )
            disruptions.record_given_up(drain, membership.name, how, now)


def stopped(drain: Drain, pod: Pod, how: str, now: float) -> None:
    """Records that lastcall has evicted or deleted the pod. `how` is the verb for the timeline."""
    tracking.signalled(drain, pod, now)
    drain.note(now, f"{how} {pod.title}")
    end(drain, drain.watch(pod), Ending.STOPPED, now)


def end(drain: Drain, state: PodState, ending: Ending, now: float, *, is_seen: bool = True) -> None:
    """Records how the pod ended, and the disruptions that follow from that."""
    if state.ending:
        return
    state.ending = ending
    if ending is Ending.STOPPED and state.is_to_be_forced:
        _record_forced(drain, state, now)
    elif state.is_session and ending is Ending.EVICTED:
        unseen = "disappeared while EKS was draining the node too"
        _record_cut(drain, state.pod, "was evicted by someone else" if is_seen else unseen, now)
    elif state.is_session and ending is Ending.WITH_NODE:
        _record_cut(drain, state.pod, "went with its Node", now)
    elif state.is_session and ending is Ending.BY_ITSELF:
        drain.note(now, f"Session {state.pod} ended")
    if state.exposure and ending not in (Ending.BY_ITSELF, Ending.UNKNOWN):
        if ending is Ending.STOPPED and state.exposure.unknown:
            disruptions.record_unverified(
                drain, state.pod, now, "its Services or its owner could not be read"
            )
        disruptions.record_stop(drain, state.exposure, now, dies=ending is Ending.WITH_NODE)


def running(drain: Drain) -> dict[str, PodState]:
    """The record's entries, by UID, for the node's pods whose end has not been seen."""
    return {
        uid: state
        for uid, state in drain.pods.items()
        if not state.ending and not state.is_withdrawn
    }


def unexplained_work(drain: Drain, pods: Sequence[Pod]) -> set[str]:
    """The awaited Job pods that have gone, and of which only the kubelet's Events can tell how."""
    explained = {pod.uid for pod in pods if not (pod.finished and pod.kill_at)}
    states = running(drain).items()
    return {state.pod for uid, state in states if state.is_work and uid not in explained}


def _ending(drain: Drain, seen: Observation, uid: str, pod: Pod | None, now: float) -> Ending:
    """Judges how a pod ended. `pod` is None if it is gone."""
    state = drain.pods[uid]
    gate = drain.departure.last_gate
    is_let_through = gate and uid[:UID_PREFIX] in gate.let_through

    if gate and _has_finished(seen, state, pod):
        return Ending.BY_ITSELF
    if pod:
        if pod.evicted:
            return Ending.STOPPED if state.is_planned or state.has_consent else Ending.EVICTED
        if state.is_planned and not (pod.finished or is_let_through):
            return Ending.STOPPED
        return Ending.BY_ITSELF if pod.finished or state.is_session else Ending.UNKNOWN
    # A look takes back what was let through, but the gate hears of that only after the pass.
    if state.is_planned or is_let_through or (state.has_consent and drain.departure.only_prepares):
        return Ending.STOPPED
    if drain.instance.node_absent:
        return Ending.UNKNOWN if gate and state.is_awaited else Ending.WITH_NODE
    if drain.departure.has_other_evictor:
        return Ending.EVICTED  # Between two looks, an eviction looks like any other end.
    is_logged_out = state.is_session and _is_out_of_reach(drain, uid, now)
    return Ending.BY_ITSELF if is_logged_out else Ending.UNKNOWN


def _has_finished(seen: Observation, state: PodState, pod: Pod | None) -> bool:
    """Whether the pod ran to completion by itself, so that its kubelet had nothing to stop.

    Such a pod may be gone: an evictor that asks again deletes it. So does Kubernetes, finished or
    not, once the Node is gone.
    """
    if not state.is_work or seen.stopped_earlier is None or state.pod in seen.stopped_earlier:
        return False
    if pod is None:
        return seen.node is not None
    return pod.finished and (pod.was_evicted_by_api or not pod.evicted)


def _is_out_of_reach(drain: Drain, uid: str, now: float) -> bool:
    """Whether no evictor could have evicted the session's pod since the last pass.

    A session's server deletes it when its user is done, which looks like an eviction that got past
    the gate.
    """
    gate = drain.departure.last_gate
    if not gate:
        return True
    if ask := gate.asks.get(uid[:UID_PREFIX]):  # Not every evictor honours a do-not-disrupt.
        return ask.is_owed
    return now < drain.pods[uid].spared_until or drain.departure.is_held


def _was_logged_out(drain: Drain, seen: Observation, uid: str, pod: Pod | None, now: float) -> bool:
    """Whether a session was stopped with no eviction before the instance died, as at a logout.

    Once Kubernetes may have collected the Node's pods, that cannot be told from the instance's
    shutdown.
    """
    state = drain.pods[uid]
    gate = drain.gate
    if not seen.node and gate and now >= gate.seen_at + _COLLECTED_AFTER:
        return False
    was_stopped = state.is_session and state.pod in (seen.stopped_earlier or ())
    is_cut = pod and (pod.is_live or pod.evicted)
    return was_stopped and not is_cut and _is_out_of_reach(drain, uid, now)


def _record_doubt(
    drain: Drain, seen: Observation, state: PodState, ending: Ending, pod: Pod | None, now: float
) -> None:
    """Records an eviction that got past the gate, or an unexplained end that may have done harm."""
    departure = drain.departure
    exposure = state.exposure
    gate = departure.last_gate
    if ending is Ending.EVICTED and gate and pod and pod.was_evicted_by_api and not pod.finished:
        if now < drain.deadline or departure.only_prepares:
            disruptions.record_slipped_through(drain, state.pod, state.workload, now)
        elif exposure:
            disruptions.record_unverified_pod(
                drain, state.pod, now, "it was evicted after the deadline"
            )
    if ending is not Ending.UNKNOWN:
        return
    if gate and not pod and state.is_awaited:
        disruptions.record_unverified_pod(drain, state.pod, now, _BETWEEN_LOOKS)
    elif exposure and departure.phase.moves_pods:
        had_callers = exposure.last_of or exposure.lag_of
        is_contested = seen.node and (
            marks.is_autoscalers(seen.node) or marks.is_cordoned_by_others(seen.node)
        )
        # Work that vanishes has mostly just ended.
        is_suspect = is_contested or ((pod or had_callers) and departure.is_due(now))
        if is_suspect and (had_callers or exposure.work or exposure.shared_apps):
            disruptions.record_unverified(drain, state.pod, now)


def _record_forced(drain: Drain, state: PodState, now: float) -> None:
    title = state.pod
    if title in drain.forced:
        return
    drain.forced.append(title)
    was_refused = drain.orders.forcing_budgets and not state.is_session
    is_ordered = (
        drain.orders.forces(title) or was_refused or (drain.gate and drain.gate.released_by)
    )
    why = "on command" if is_ordered else "because its time is up"
    drain.note(now, f"Stopping {title}, {why}", "Forced", warning=True)
    if state.is_session:
        disruptions.record(
            drain,
            Disruption(
                kind=DisruptionKind.SESSION_LOST,
                subject=title,
                text=f"Session {title} was stopped {why}",
                remedy=disruptions.more_time(drain),
                at=now,
            ),
            None,
        )
    elif not state.is_work:  # That is recorded as work that was cut short.
        how = GivingUp(
            f"{title} was stopped {why}, before its budget or its sessions allowed it",
            "See in the timeline what held it, and fix that",
        )
        disruptions.record_given_up(drain, title, how, now)


def _record_cut(drain: Drain, title: str, how: str, now: float) -> None:
    if title not in drain.cut:
        drain.cut.append(title)
        disruptions.record_lost_session(drain, title, how, now)


def notice_gaps_in_the_gate(drain: Drain, gate: Gate, seen: Observation, now: float) -> None:
    """Lists as possibly harmed the pods that another tool may have evicted past the gate."""
    if seen.stopped_earlier is None:
        disruptions.record_unverified(
            drain, disruptions.EARLIER, now, "the node's Events could not be read"
        )
    elif drain.closing.residents is None:
        for title in seen.stopped_earlier:
            disruptions.record_unverified_pod(
                drain, title, now, "it was gone before the gate could hold its eviction"
            )
    states = running(drain).values()
    if now > gate.seen_at + LEASE and (
        drain.closing.labelled_at or any(state.unlisting for state in states)
    ):
        for state in states:
            if state.exposure and state.exposure.serves:
                disruptions.record_unverified_pod(
                    drain, state.pod, now, "lastcall stopped running in the middle of its handover"
                )
    for pod in seen.pods:
        _notice_deletion(drain, gate, pod, now)
    if not seen.node:
        _notice_lost_hold(drain, gate, now)
        for pod in seen.pods:
            if pod.is_live and drain.state_of(pod).is_awaited:
                disruptions.record_unverified_pod(
                    drain, pod.title, now, "its Node was deleted while it was running"
                )


def _notice_deletion(drain: Drain, gate: Gate, pod: Pod, now: float) -> None:
    """Records a pod that Karpenter deleted so that it would be gone at Karpenter's own deadline.

    An eviction by lastcall that came a moment later marks the pod as evicted all the same.
    """
    is_timed = gate.ends_at and pod.kill_at and abs(pod.kill_at - gate.ends_at) <= _ROUNDING
    if not (is_timed and gate.profile.deletes_node) or pod.is_daemon:
        return
    why = f"{gate.profile.title} deleted it at its deadline"
    if refusal := drain.state_of(pod).refusal:
        how = GivingUp(
            f"{pod.title} could not be evicted, and {why}: {refusal.cause}",
            "Let its budget allow an eviction, or raise the terminationGracePeriod",
            "DeletedByEvictor",
        )
        disruptions.record_given_up(drain, pod.title, how, now)
    else:
        disruptions.record_unverified_pod(drain, pod.title, now, why)


def notice_death(drain: Drain, gate: Gate, seen: Observation | None, now: float) -> None:
    """Records what was lost because another tool terminated the instance during its drain."""
    _notice_lost_hold(drain, gate, now)
    if gate.profile.removes_node:  # A person may terminate with pods left.
        compare_after_death(drain, seen, now)
    if not gate.is_out_of_balancers:
        _notice_balancers(drain, now)


def notice_end(drain: Drain, gate: Gate, title: str, now: float) -> None:
    """Records that a pod ended by itself, as its eviction was still retried after it had gone."""
    for ask in gate.asks.values():
        if ask.pod == title and not ask.is_owed and (state := drain.pods.get(ask.uid)):
            if state.is_work:
                return  # Its kubelet's Events tell more.
            end(drain, state, Ending.BY_ITSELF, now)
    disruptions.clear_unverified_pod(drain, title, now)


def notice_reboot(drain: Drain, gate: Gate, node: Node, now: float) -> None:
    """Records a reboot that came while a balancer could still send the node traffic."""
    if gate.boot_id in ("", node.boot_id) or not drain.departure.can_be_called_off:
        return
    if not gate.is_out_of_balancers:
        _notice_balancers(drain, now)
    elif gate.was_left_early:
        disruptions.record_unverified(
            drain, "its load balancers", now, "the node may have rebooted before it left them"
        )


def _notice_balancers(drain: Drain, now: float) -> None:
    if not drain.scan.done or drain.closing.residents is None:
        disruptions.record_unverified(drain, "its load balancers", now, "the instance went first")
    for membership in drain.memberships:
        if membership.state != MembershipState.LEFT or now < membership.quiet_at:
            disruptions.record(
                drain,
                Disruption(
                    kind=DisruptionKind.DIED_IN_BALANCER,
                    subject=membership.name,
                    text=f"The instance was terminated or rebooted while {membership.name} "
                    "could still send it traffic",
                    remedy="Drain all of the node's pods first, give its group lastcall's hook, "
                    "or delete its NodeClaim",
                    at=now,
                ),
            )


def _notice_lost_hold(drain: Drain, gate: Gate, now: float) -> None:
    """Lists as possibly harmed the pods that were still stopping when their Node was deleted."""
    if gate.profile.deletes_node and gate.holds_node:
        for state in drain.pods.values():
            if state.is_stopping or state.is_to_stop:
                disruptions.record_unverified_pod(
                    drain, state.pod, now, "its Node was deleted while it was stopping"
                )
