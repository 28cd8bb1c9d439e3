"""Records what got past the gate. It fails open, so one failed call lets a pod through."""

from collections.abc import Iterable, Sequence

from lastcall.drain.model.observed import Node, Observation, Pod, Source
from lastcall.drain.model.pacing import LEASE
from lastcall.drain.model.record import Drain, Gate
from lastcall.drain.model.words import BlockerKind, MembershipState, Stage
from lastcall.drain.outcome import disruptions, tracking, unverified
from lastcall.drain.pods.verdicts import Judged

_COLLECTED_AFTER = 40.0  # The pod garbage collector's wait, once their Node is gone.
_ROUNDING = 2.0
_BETWEEN_LOOKS = "it went between two looks, and may have got past the gate"


def notice(drain: Drain, gate: Gate, seen: Observation, pods: Sequence[Judged], now: float) -> None:
    """Looks for pods that others have evicted. It must come before they are tracked."""
    for judged in pods:
        pod = judged.pod
        is_known = pod.uid in drain.stopping or pod.key in gate.evicted
        is_in_time = now < drain.deadline or drain.departure.only_prepares
        has_slipped = pod.was_evicted_by_api and not (is_known or pod.finished)
        if has_slipped and is_in_time:
            disruptions.record_slip(drain, pod.title, pod.workload_title, now)
        elif _is_deleted_at_the_end(gate, pod):
            _notice_deletion(drain, gate, pod, now)
        elif has_slipped and pod.uid in drain.exposures:
            _record_unseen(drain, [pod.title], "it was evicted after the deadline", now)
    here = {pod.key for pod in seen.pods}
    unseen = [title for key, title in gate.unasked.items() if key not in here]
    if seen.stopped_earlier is None:
        unverified.record(drain, unverified.EARLIER, now, "the node's Events could not be read")
    earlier = (seen.stopped_earlier or ()) if drain.residents is None else ()
    _record_unseen(drain, [*unseen, *earlier], "it went before the gate had held it", now)
    gone = set(awaited_pods(drain))
    if seen.node is None and Source.NODE not in seen.unread:
        _notice_lost_hold(drain, gate, now)
        gone -= {pod.title for pod in seen.pods if pod.finished and not pod.evicted}
    else:
        let_through = (ask.pod for key, ask in gate.asks.items() if key in gate.let_through)
        gone -= {*let_through, *(pod.title for pod in seen.pods)}
    finished = deleted_work(drain, seen.pods) & _finished_work(drain, seen)
    sessions = _safe_sessions(drain, gate, now)
    if now > gate.seen_at + LEASE and (drain.labelled_at or drain.unlisted):
        serving = [exposure.pod for exposure in drain.exposures.values() if exposure.serves]
        _record_unseen(drain, serving, "passes had stopped in the middle of its handover", now)
    _record_unseen(drain, sorted(gone - finished - sessions), _BETWEEN_LOOKS, now)
    exposures = drain.exposures.items()
    disruptions.record_exposures(
        drain, {uid: known for uid, known in exposures if known.pod not in finished}
    )


def _is_deleted_at_the_end(gate: Gate, pod: Pod) -> bool:
    """Whether the pod was deleted so as to be gone at its evictor's deadline.

    An eviction of ours that came a moment later marks it as evicted all the same.
    """
    is_timed = gate.ends_at is not None and abs((pod.kill_at or 0.0) - gate.ends_at) <= _ROUNDING
    return is_timed and gate.profile.deletes_node and not pod.is_daemon


def _notice_deletion(drain: Drain, gate: Gate, pod: Pod, now: float) -> None:
    why = f"{gate.profile.title} deleted it at its deadline"
    if refusal := drain.refusals.get(pod.uid):
        text = f"{pod.title} could not be evicted, and {why}: {refusal}"
        remedy = "Let its budget allow an eviction, or raise the terminationGracePeriod"
        disruptions.record_given_up(drain, pod.title, text, remedy, now, "DeletedByEvictor")
    else:
        _record_unseen(drain, [pod.title], why, now)


def _notice_lost_hold(drain: Drain, gate: Gate, now: float) -> None:
    """Records the pods that were still stopping on a Node whose deletion was to be refused."""
    if gate.profile.deletes_node and gate.holds_node:
        planned = (exposure.pod for exposure in drain.exposures.values() if exposure.stopping)
        stopping = [*drain.stopping.values(), *planned]
        _record_unseen(drain, stopping, "its Node went while it was stopping", now)


def deleted_work(drain: Drain, pods: Sequence[Pod]) -> set[str]:
    """The awaited work of which only the kubelet's Events can tell whether it was stopped."""
    return awaited_work(drain) - {pod.title for pod in pods if not (pod.finished and pod.kill_at)}


def awaited_work(drain: Drain) -> set[str]:
    """The pods that run to completion. One that gets no second try blocks as a session does."""
    work = {exposure.pod for exposure in drain.exposures.values() if exposure.work}
    return _subjects(drain, BlockerKind.WORK) | (work & _subjects(drain, BlockerKind.SESSION))


def awaited_sessions(drain: Drain) -> set[str]:
    return _subjects(drain, BlockerKind.SESSION) - awaited_work(drain)


def _safe_sessions(drain: Drain, gate: Gate, now: float) -> set[str]:
    """The awaited sessions that their evictor could not have taken since the last look.

    A session's server deletes it when its user is done, and that looks just like a slip.
    """
    safe = {ask.pod for ask in gate.asks.values() if ask.is_owed}
    safe |= {known.pod for known in drain.exposures.values() if now < known.spared_until}
    if drain.departure.sole_evictor is None:
        safe |= awaited_sessions(drain) - {ask.pod for ask in gate.asks.values()}
    return awaited_sessions(drain) & safe


def awaited_pods(drain: Drain) -> dict[str, str]:
    """The workloads of the pods that were awaited and not stopped, by the pods' titles."""
    asks = drain.gate.asks if drain.gate else {}
    # Before its first look, a drain has no blockers.
    awaited = {ask.pod: "" for ask in asks.values() if ask.pod and not drain.blockers} | {
        blocker.subject: blocker.workload
        for blocker in drain.blockers
        if blocker.workload
        and (blocker.kind is not BlockerKind.POD or blocker.stage is Stage.CLOSE)
    }
    accounted_for = {ask.pod for ask in asks.values() if ask.outlived_pod}
    accounted_for.update(drain.stopping.values())
    return {title: workload for title, workload in awaited.items() if title not in accounted_for}


def notice_death(drain: Drain, seen: Observation | None, now: float) -> None:
    """Records what an evictor cut short by terminating the instance of an open drain."""
    gate = drain.departure.gate
    if gate is None:
        return
    _notice_lost_hold(drain, gate, now)
    if gate.profile.removes_node:  # A person may terminate with pods left.
        ended = _finished_work(drain, seen) | _ended_sessions(drain, seen, now) if seen else set()
        _notice_emptying(drain, ended, now)
    if not gate.is_out_of_balancers:
        _notice_balancers(drain, now)


def notice_end(drain: Drain, gate: Gate, title: str, now: float) -> None:
    """Vouches for a pod that had ended when its evictor asked again, and so was not evicted."""
    for ask in gate.asks.values():
        if ask.pod == title and not ask.is_owed:
            ask.outlived_pod = True
            disruptions.record_spared(drain, ask.uid)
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
    if not drain.scan.done or drain.residents is None:
        unverified.record(drain, "its load balancers", now, "the instance went first")
    for membership in drain.balancers.values():
        if membership.state != MembershipState.LEFT or now < membership.quiet_at:
            disruptions.record_death_in(drain, membership.name, now)


def _notice_emptying(drain: Drain, ended: set[str], now: float) -> None:
    """Records that the awaited pods went unseen. Their evictor let none die with the instance."""
    _record_unseen(drain, sorted(awaited_pods(drain).keys() - ended), _BETWEEN_LOOKS, now)
    gone = {blocker.subject for blocker in drain.blockers}
    exposures = drain.exposures.items()
    left = {uid: exposure for uid, exposure in exposures if exposure.pod not in gone}
    disruptions.record_exposures(drain, {uid: known for uid, known in exposures if known.stopping})
    tracking.track(drain, [], now)
    disruptions.record_exposures(drain, left)


def _finished_work(drain: Drain, seen: Observation) -> set[str]:
    """The awaited work that has ended by itself: its kubelet has had nothing to stop.

    An evictor that asks again deletes such a pod. So does Kubernetes, finished or not, once its
    Node is gone.
    """
    if seen.stopped_earlier is None:
        return set()

    def has_ended(pod: Pod | None) -> bool:
        if pod is None:
            return seen.node is not None
        return pod.finished and (pod.was_evicted_by_api or not pod.evicted)

    here = {pod.title: pod for pod in seen.pods}
    unstopped = awaited_work(drain).difference(seen.stopped_earlier)
    return {title for title in unstopped if has_ended(here.get(title))}


def _ended_sessions(drain: Drain, seen: Observation, now: float) -> set[str]:
    """The awaited sessions that their kubelet stopped before the instance died, with no eviction.

    Once pods may have been collected, nothing tells these from those that its shutdown stopped.
    """
    assert drain.gate is not None
    if seen.node is None and now >= drain.gate.seen_at + _COLLECTED_AFTER:
        return set()
    cut = {pod.title for pod in seen.pods if pod.is_live or pod.evicted}
    return _safe_sessions(drain, drain.gate, now).intersection(seen.stopped_earlier or ()) - cut


def _subjects(drain: Drain, kind: BlockerKind) -> set[str]:
    return {blocker.subject for blocker in drain.blockers if blocker.kind is kind}


def _record_unseen(drain: Drain, titles: Iterable[str], why: str, now: float) -> None:
    told = {disruption.subject for disruption in drain.disruptions}
    for title in titles:
        if title not in told:
            unverified.record(drain, title, now, why)
