"""Records what got past the gate. It fails open, so one failed call lets a pod through."""

from collections.abc import Sequence

from lastcall.drain.model.observed import Observation
from lastcall.drain.model.record import UID_PREFIX, Drain
from lastcall.drain.model.words import MembershipState
from lastcall.drain.outcome import disruptions, unverified
from lastcall.drain.pods.verdicts import Judged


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
    slipped = {disruption.subject for disruption in drain.disruptions}
    for title in (*unseen, *(seen.stopped_earlier or ())):
        if title not in slipped:
            unverified.record(drain, title, now, "it went before the gate had held it")


def notice_death(drain: Drain, now: float) -> None:
    """Records what an evictor cut short by terminating the instance of an open drain."""
    gate = drain.departure.gate
    if gate is None or gate.is_out_of_balancers:
        return
    if not drain.scan.done or drain.residents is None:
        unverified.record(drain, "its load balancers", now, "the instance went first")
    for membership in drain.balancers.values():
        if membership.state != MembershipState.LEFT or now < membership.quiet_at:
            disruptions.record_death_in(drain, membership.name, now)
