"""Takes a successor out of its Services, so that the pod that it was to replace can stay.

A ReplicaSet that gets a pod back removes one at once, and prefers one that is not ready.
"""

from lastcall.drain.context import Context
from lastcall.drain.handover import detach, means, unlist, unlistings
from lastcall.drain.handover.step import Handover
from lastcall.drain.model.observed import Pod
from lastcall.drain.model.plan import Change, PodStep
from lastcall.drain.model.words import BlockerKind
from lastcall.drain.pods.verdicts import Judged


def await_withdrawal(handover: Handover) -> bool:
    """Takes the next step for a detached pod's successor. Says whether the pod must wait."""
    context, pod, around = handover.context, handover.pod, handover.around
    successor = _successor(handover)
    if successor is None:
        return False
    until = (pod.detached.at if pod.detached else 0.0) + context.settings.replacement_wait
    step = Handover(context, Judged(successor, handover.judged.verdict), handover.stage)
    step.around = around
    if way := context.peers.last_in(successor, around):
        if context.now < until or around.has_starting_target:
            handover.wait(BlockerKind.POD, f"{pod.title} to serve again in {way.name}", None)
        return context.now < until or around.has_starting_target
    context.reviewed.add(successor.uid)
    unlisting = unlistings.begin(context.drain, successor, means.group_lag(step), context.now)
    unlistings.record_withdrawal(unlisting, successor, pod)
    if unlist.wait_out_lag(step, unlisting):
        return True
    if successor.set_unready or not means.can_set_unready(step):
        return False
    step.change(Change(PodStep.UNLIST, successor, sets_unready=True))
    step.wait(BlockerKind.LAG, f"{successor.title} to leave its Services", None)
    return True


def put_back_others(context: Context) -> None:
    """Has each successor serve again whose withdrawal this pass did not go on with."""
    for uid, unlisting in context.drain.unlisted.items():
        if unlisting.in_place_of and uid not in context.reviewed:
            namespace, _, name = unlisting.pod.partition("/")
            context.plan.changes.append(Change(PodStep.RELIST, Pod(namespace, name, uid)))


def _successor(handover: Handover) -> Pod | None:
    """The newest ready pod of the ReplicaSet on another node, if one would be too many."""
    pod, workload, unlisted = (
        handover.pod,
        handover.around.workload,
        handover.context.drain.unlisted,
    )
    if workload is None or not pod.ready:
        return None
    others = [
        other
        for other in workload.pods
        if other.is_serving and not other.detached
        if other.owner_uid == pod.owner_uid and other.node != pod.node
    ]
    for other in others:
        if other.uid in unlisted and unlisted[other.uid].in_place_of == pod.uid:
            return other
    if not detach.would_displace_a_replica(handover):
        return None
    free = (other for other in others if other.uid not in unlisted)
    return max(free, key=lambda other: (other.created_at, other.name), default=None)
