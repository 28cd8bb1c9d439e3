"""Records what an evictor did to the node while the gate was open, or passes had stopped."""

from collections.abc import Iterable

from lastcall.drain.model.observed import Node, Observation, Pod, Source
from lastcall.drain.model.pacing import LEASE
from lastcall.drain.model.plan import GivingUp
from lastcall.drain.model.pod_state import Ending
from lastcall.drain.model.record import Drain, Gate
from lastcall.drain.model.words import MembershipState
from lastcall.drain.outcome import disruptions, endings, unverified

_ROUNDING = 2.0


def notice(drain: Drain, gate: Gate, seen: Observation, now: float) -> None:
    """Records the doubts that no single pod's ending shows."""
    if seen.stopped_earlier is None:
        unverified.record(drain, unverified.EARLIER, now, "the node's Events could not be read")
    elif drain.closing.residents is None:
        _doubt(drain, seen.stopped_earlier, "it went before the gate had held it", now)
    states = endings.running(drain).values()
    is_unlisting = any(state.unlisting for state in states)
    if now > gate.seen_at + LEASE and (drain.closing.labelled_at or is_unlisting):
        serving = [state.pod for state in states if state.exposure and state.exposure.serves]
        _doubt(drain, serving, "passes had stopped in the middle of its handover", now)
    for pod in seen.pods:
        if _is_deleted_at_the_end(gate, pod):
            _notice_deletion(drain, gate, pod, now)
    if seen.node is None and Source.NODE not in seen.unread:
        _notice_lost_hold(drain, gate, now)
        left = [pod.title for pod in seen.pods if pod.is_live and drain.state_of(pod).is_awaited]
        _doubt(drain, left, "its Node went while it was running", now)


def notice_death(drain: Drain, seen: Observation | None, now: float) -> None:
    """Records what an evictor cut short by terminating the instance of an open drain."""
    gate = drain.departure.gate
    if gate is None:
        return
    _notice_lost_hold(drain, gate, now)
    if gate.profile.removes_node:  # A person may terminate with pods left.
        endings.compare_after_death(drain, seen, now)
    if not gate.is_out_of_balancers:
        _notice_balancers(drain, now)


def notice_end(drain: Drain, gate: Gate, title: str, now: float) -> None:
    """Vouches for a pod that had ended when its evictor asked again, and so was not evicted."""
    for ask in gate.asks.values():
        if ask.pod == title and not ask.is_owed and (state := drain.pods.get(ask.uid)):
            if state.is_work:
                return  # Its kubelet's Events tell more.
            endings.end(drain, state, Ending.BY_ITSELF, now)
    unverified.withdraw(drain, title, now)


def notice_reboot(drain: Drain, gate: Gate, node: Node, now: float) -> None:
    """Records a reboot that came while a balancer could still send the node traffic."""
    if gate.boot_id in ("", node.boot_id) or not drain.departure.can_be_called_off:
        return
    if not gate.is_out_of_balancers:
        _notice_balancers(drain, now)
    elif gate.was_left_early:
        unverified.record(
            drain, "its load balancers", now, "it may have rebooted before it left them"
        )


def _notice_balancers(drain: Drain, now: float) -> None:
    if not drain.scan.done or drain.closing.residents is None:
        unverified.record(drain, "its load balancers", now, "the instance went first")
    for membership in drain.balancers.values():
        if membership.state != MembershipState.LEFT or now < membership.quiet_at:
            disruptions.record_death_in(drain, membership.name, now)


def _is_deleted_at_the_end(gate: Gate, pod: Pod) -> bool:
    """Whether the pod was deleted so as to be gone at its evictor's deadline.

    An eviction of ours that came a moment later marks it as evicted all the same.
    """
    is_timed = gate.ends_at is not None and abs((pod.kill_at or 0.0) - gate.ends_at) <= _ROUNDING
    return is_timed and gate.profile.deletes_node and not pod.is_daemon


def _notice_deletion(drain: Drain, gate: Gate, pod: Pod, now: float) -> None:
    why = f"{gate.profile.title} deleted it at its deadline"
    if refusal := drain.state_of(pod).refusal:
        text = f"{pod.title} could not be evicted, and {why}: {refusal.cause}"
        remedy = "Let its budget allow an eviction, or raise the terminationGracePeriod"
        how = GivingUp(text, remedy, "DeletedByEvictor")
        disruptions.record_given_up(drain, pod.title, how, now)
    else:
        unverified.record_pod(drain, pod.title, now, why)


def _notice_lost_hold(drain: Drain, gate: Gate, now: float) -> None:
    """Records the pods that were still stopping on a Node whose deletion was to be refused."""
    if gate.profile.deletes_node and gate.holds_node:
        stopping = [
            state.pod for state in drain.pods.values() if state.is_stopping or state.is_to_stop
        ]
        _doubt(drain, stopping, "its Node went while it was stopping", now)


def _doubt(drain: Drain, titles: Iterable[str], why: str, now: float) -> None:
    for title in titles:
        unverified.record_pod(drain, title, now, why)
