"""Works out how each pod ended, by comparing the last look with this one, and what that harmed."""

from collections.abc import Sequence

from lastcall.drain.model import marks
from lastcall.drain.model.observed import Node, Observation, Pod
from lastcall.drain.model.pod_state import Ending, PodState
from lastcall.drain.model.record import UID_PREFIX, Drain
from lastcall.drain.outcome import disruptions, tracking, unverified
from lastcall.drain.pods.verdicts import Judged

_BETWEEN_LOOKS = "it went between two looks, and may have got past the gate"
_COLLECTED_AFTER = 40.0  # The pod garbage collector's wait, once their Node is gone.


def compare(drain: Drain, seen: Observation, pods: Sequence[Judged], now: float) -> None:
    """Records the end of each pod that has stopped, or has begun to, since the last look."""
    for judged in pods:
        pod = judged.pod
        if pod.evicted and pod.uid not in drain.pods:
            tracking.watch(drain, judged, now)
            if drain.departure.last_gate and not pod.finished:
                tracking.await_pod(drain, pod)
    listed = {pod.uid: pod for pod in seen.pods}
    for uid, state in running(drain).items():
        found = listed.get(uid)
        if found is None or not found.is_live:
            ending = _ending(drain, seen, uid, found, now)
            _record_doubt(drain, seen, state, ending, found, now)
            end(drain, state, ending, now, is_seen=found is not None)


def compare_after_death(drain: Drain, seen: Observation | None, now: float) -> None:
    """The same for the awaited pods, once their evictor has had the instance terminated.

    That evictor let none of them die with the instance.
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
        elif state.is_to_stop or state.is_to_be_forced:
            end(drain, state, Ending.STOPPED, now)
        else:
            unverified.record_pod(drain, state.pod, now, _BETWEEN_LOOKS)
            end(drain, state, Ending.UNKNOWN, now)


def end_with_instance(drain: Drain, now: float) -> None:
    """Records what an instance takes with it when it is switched off."""
    for state in running(drain).values():
        if state.is_session:
            _record_cut(drain, state.pod, "was still running when the hold ended", now)
        end(drain, state, Ending.WITH_NODE, now)
    disruptions.record_abandoned_balancers(drain, now)


def stopped(drain: Drain, pod: Pod, how: str, now: float) -> None:
    """Records that the API server accepted lastcall's eviction or deletion."""
    tracking.signalled(drain, pod, how, now)
    end(drain, drain.watch(pod), Ending.STOPPED, now)


def end(drain: Drain, state: PodState, ending: Ending, now: float, *, is_seen: bool = True) -> None:
    """Records the pod's ending, and the disruptions that follow from it."""
    if state.ending is not None:
        return
    state.ending, exposure = ending, state.exposure
    if ending is Ending.STOPPED and state.is_to_be_forced:
        _record_forced(drain, state, now)
    elif state.is_session:
        _record_end_of_session(drain, state.pod, ending, now, is_seen=is_seen)
    if exposure is None or ending in (Ending.BY_ITSELF, Ending.UNKNOWN):
        return
    if ending is Ending.STOPPED and exposure.unknown:
        unverified.record(drain, state.pod, now, "what was around it could not be read")
    disruptions.record_stop(drain, exposure, now, dies=ending is Ending.WITH_NODE)


def running(drain: Drain) -> dict[str, PodState]:
    """The entries, by UID, of the node's pods whose end has not been seen."""
    return {
        uid: state
        for uid, state in drain.pods.items()
        if state.ending is None and not tracking.is_withdrawn(state)
    }


def unexplained_work(drain: Drain, pods: Sequence[Pod]) -> set[str]:
    """The awaited work of which only the kubelet's Events can tell whether it was stopped."""
    explained = {pod.uid for pod in pods if not (pod.finished and pod.kill_at)}
    states = running(drain).items()
    return {state.pod for uid, state in states if state.is_work and uid not in explained}


def _ending(drain: Drain, seen: Observation, uid: str, pod: Pod | None, now: float) -> Ending:
    """How the pod ended. `pod` is None if it is gone."""
    state, gate = drain.pods[uid], drain.departure.last_gate
    is_let_through = gate is not None and uid[:UID_PREFIX] in gate.let_through
    is_planned = state.is_to_stop or state.is_to_be_forced
    if gate and _has_finished(seen, state, pod):
        return Ending.BY_ITSELF
    if pod is not None:
        if pod.evicted:
            return Ending.STOPPED if is_planned or state.has_consent else Ending.EVICTED
        if is_planned and not (pod.finished or is_let_through):
            return Ending.STOPPED
        return Ending.BY_ITSELF if pod.finished or state.is_session else Ending.UNKNOWN
    # A look takes back what was let through, but the gate hears of that only after the pass.
    if is_planned or is_let_through or (state.has_consent and drain.departure.only_prepares):
        return Ending.STOPPED
    if drain.instance.node_absent:
        return Ending.UNKNOWN if gate and state.is_awaited else Ending.WITH_NODE
    if drain.departure.has_other_evictor:
        return Ending.EVICTED  # Between two looks, an eviction looks like any other end.
    is_logged_out = state.is_session and _is_out_of_reach(drain, uid, now)
    return Ending.BY_ITSELF if is_logged_out else Ending.UNKNOWN


def _has_finished(seen: Observation, state: PodState, pod: Pod | None) -> bool:
    """Whether the pod is work that has ended by itself: its kubelet has had nothing to stop.

    An evictor that asks again deletes such a pod. So does Kubernetes, finished or not, once the
    Node is gone.
    """
    if not state.is_work or seen.stopped_earlier is None or state.pod in seen.stopped_earlier:
        return False
    if pod is None:
        return seen.node is not None
    return pod.finished and (pod.was_evicted_by_api or not pod.evicted)


def _is_out_of_reach(drain: Drain, uid: str, now: float) -> bool:
    """Whether no evictor could have taken the session since the last look.

    A session's server deletes it when its user is done, and that looks just like a slip.
    """
    gate = drain.departure.last_gate
    if gate is None:
        return True
    if ask := gate.asks.get(uid[:UID_PREFIX]):  # Not every evictor honours a do-not-disrupt.
        return ask.is_owed
    return now < drain.pods[uid].spared_until or drain.departure.is_held


def _was_logged_out(drain: Drain, seen: Observation, uid: str, pod: Pod | None, now: float) -> bool:
    """Whether the kubelet stopped a session before the instance died, with no eviction.

    Once pods may have been collected, nothing tells that from a stop by the instance's shutdown.
    """
    state, gate = drain.pods[uid], drain.gate
    if seen.node is None and gate and now >= gate.seen_at + _COLLECTED_AFTER:
        return False
    was_stopped = state.is_session and state.pod in (seen.stopped_earlier or ())
    is_cut = pod is not None and (pod.is_live or pod.evicted)
    return was_stopped and not is_cut and _is_out_of_reach(drain, uid, now)


def _record_doubt(
    drain: Drain, seen: Observation, state: PodState, ending: Ending, pod: Pod | None, now: float
) -> None:
    """Records an eviction that got past the gate, and an unknown end that may have done harm."""
    departure, exposure = drain.departure, state.exposure
    gate = departure.last_gate
    if ending is Ending.EVICTED and gate and pod and pod.was_evicted_by_api and not pod.finished:
        if now < drain.deadline or departure.only_prepares:
            disruptions.record_slip(drain, state.pod, state.workload, now)
        elif exposure:
            unverified.record_pod(drain, state.pod, now, "it was evicted after the deadline")
    if ending is not Ending.UNKNOWN:
        return
    if gate and pod is None and state.is_awaited:
        unverified.record_pod(drain, state.pod, now, _BETWEEN_LOOKS)
    elif exposure and any(disruptions.harms_of(exposure)) and departure.phase.moves_pods:
        # Work that vanishes has mostly just ended.
        was_needed = pod is not None or exposure.last_of or exposure.lag_of
        if _is_contested(seen.node) or (was_needed and departure.is_due(now)):
            unverified.record(drain, state.pod, now)


def _is_contested(node: Node | None) -> bool:
    return node is not None and (marks.is_autoscalers(node) or marks.is_cordoned_by_others(node))


def _record_end_of_session(
    drain: Drain, title: str, ending: Ending, now: float, *, is_seen: bool
) -> None:
    if ending is Ending.EVICTED:
        unseen = "ended unseen while EKS was draining the node too"
        _record_cut(drain, title, "was evicted by someone else" if is_seen else unseen, now)
    elif ending is Ending.WITH_NODE:
        _record_cut(drain, title, "went with its Node", now)
    elif ending is Ending.BY_ITSELF:
        drain.note(now, f"Session {title} ended")


def _record_forced(drain: Drain, state: PodState, now: float) -> None:
    if state.pod in drain.forced:
        return
    drain.forced.append(state.pod)
    was_refused = drain.orders.forcing_budgets and not state.is_session
    is_released = drain.gate is not None and drain.gate.released_by
    is_ordered = drain.is_forcing(state.pod) or was_refused or is_released
    why = "on command" if is_ordered else "as its time is up"
    drain.note(now, f"Stopping {state.pod}, {why}", "Forced", warning=True)
    disruptions.record_forced(drain, state, why, now)


def _record_cut(drain: Drain, title: str, how: str, now: float) -> None:
    if title not in drain.cut:
        drain.cut.append(title)
        disruptions.record_lost_session(drain, title, how, now)
