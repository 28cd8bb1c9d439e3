"""Records what got past the gate. It fails open, so one failed call lets a pod through."""

from collections.abc import Iterable, Sequence

from lastcall.drain.model.observed import Observation
from lastcall.drain.model.record import UID_PREFIX, Drain, Gate
from lastcall.drain.model.words import BlockerKind, MembershipState, Stage
from lastcall.drain.outcome import disruptions, tracking, unverified
from lastcall.drain.pods.verdicts import Judged
from lastcall.evictors import Evictor

_BETWEEN_LOOKS = "it went between two looks, and may have got past the gate"


def notice(drain: Drain, seen: Observation, pods: Sequence[Judged], now: float) -> None:
    """Looks for pods that others have evicted. It must come before they are tracked."""
    gate = drain.departure.gate
    if gate is None:
        return
    for judged in pods:
        pod, key = judged.pod, judged.pod.uid[:UID_PREFIX]
        is_known = pod.uid in drain.stopping or key in gate.evicted or key in gate.let_through
        if judged.blocks and pod.was_evicted_by_api and not is_known and now < drain.deadline:
            disruptions.record_slip(drain, pod.title, pod.workload_title, now)
    here = {judged.pod.uid[:UID_PREFIX] for judged in pods}
    unseen = [title for key, title in gate.unasked.items() if key not in here]
    if seen.stopped_earlier is None:
        unverified.record(drain, unverified.EARLIER, now, "the node's Events could not be read")
    earlier = (seen.stopped_earlier or ()) if drain.residents is None else ()
    _record_unseen(drain, [*unseen, *earlier], "it went before the gate had held it", now)
    _record_unseen(drain, _vanished(drain, gate, seen), _BETWEEN_LOOKS, now)


def awaited_pods(drain: Drain) -> dict[str, str]:
    """The workloads of the pods that the last look waited for and did not stop, by their titles."""
    stopping = set(drain.stopping.values())
    return {
        blocker.subject: blocker.workload
        for blocker in drain.blockers
        if blocker.workload
        and blocker.subject not in stopping
        and (blocker.kind is not BlockerKind.POD or blocker.stage is Stage.CLOSE)
    }


def notice_death(drain: Drain, now: float) -> None:
    """Records what an evictor cut short by terminating the instance of an open drain."""
    gate = drain.departure.gate
    if gate is None:
        return
    if gate.evictor is not Evictor.KUBECTL:  # A person may terminate with pods left.
        _notice_emptying(drain, now)
    if gate.is_out_of_balancers:
        return
    if not drain.scan.done or drain.residents is None:
        unverified.record(drain, "its load balancers", now, "the instance went first")
    for membership in drain.balancers.values():
        if membership.state != MembershipState.LEFT or now < membership.quiet_at:
            disruptions.record_death_in(drain, membership.name, now)


def _notice_emptying(drain: Drain, now: float) -> None:
    """Records that the awaited pods went unseen. Their evictor let none die with the instance."""
    _record_unseen(drain, awaited_pods(drain), _BETWEEN_LOOKS, now)
    gone = {blocker.subject for blocker in drain.blockers}
    exposures = drain.exposures.items()
    left = {uid: exposure for uid, exposure in exposures if exposure.pod not in gone}
    disruptions.record_exposures(drain, {uid: known for uid, known in exposures if known.stopping})
    tracking.track(drain, [], now)
    disruptions.record_exposures(drain, left)


def _vanished(drain: Drain, gate: Gate, seen: Observation) -> list[str]:
    """The awaited pods that have gone, but for those that may well have ended by themselves.

    A session's server deletes its pod. Work that has finished stays to be seen, unless its evictor
    asks again, and then the kubelet has had nothing to stop.
    """
    gone = awaited_pods(drain).keys() - {pod.title for pod in seen.pods}
    for blocker in drain.blockers:
        was_stopped = blocker.subject in (seen.stopped_earlier or ())
        has_finished = gate.evictor in (Evictor.KUBECTL, Evictor.EKS) and not was_stopped
        if blocker.kind is BlockerKind.SESSION or (
            blocker.kind is BlockerKind.WORK and has_finished
        ):
            gone.discard(blocker.subject)
    return sorted(gone)


def _record_unseen(drain: Drain, titles: Iterable[str], why: str, now: float) -> None:
    told = {disruption.subject for disruption in drain.disruptions}
    for title in titles:
        if title not in told:
            unverified.record(drain, title, now, why)
