"""The reopen stage: undoes what a drain did to a node that stays after all.

It takes lastcall's marks, and no others, off the Node and its pods, and registers the instance in
the load balancers that it left.
"""

from dataclasses import replace

from lastcall.drain.balancers import memberships
from lastcall.drain.context import Context
from lastcall.drain.departure.closing import plan_reopening
from lastcall.drain.handover import successor, withdraw
from lastcall.drain.handover.step import Handover
from lastcall.drain.model import pacing
from lastcall.drain.model.observed import Source
from lastcall.drain.model.plan import GivingUp, Wait
from lastcall.drain.model.record import Membership
from lastcall.drain.model.words import BlockerKind, Stage
from lastcall.drain.pods.verdicts import STOP_AT
from lastcall.drain.stages.replace import hand_over
from lastcall.drain.stops import exposure

_RETRY_FOR = 300.0


def run(context: Context) -> None:
    """Undoes a drain that is called off or stands by, until a pass finds nothing left to undo.

    While an evictor wants only some pods, the replace stage undoes the other pods' handovers.
    """
    drain = context.drain
    seen = context.seen
    plan = context.plan
    since = drain.progress.reopening_since = drain.progress.reopening_since or context.now
    is_whole = context.departure.phase.opens_node
    for source in (Source.NODE, Source.PODS):
        if source in seen.unread:
            context.wait(context.answer(seen.unread[source]))
    if (is_whole or context.departure.has_one_cause) and plan_reopening(
        drain.instance_id, seen.node
    ).reopen:
        plan.node = seen.node
        plan.reopen = True
        _wait(
            context,
            Wait(
                BlockerKind.LABEL, "", "lastcall's cordon, taint and label to be taken off the Node"
            ),
        )
    if is_whole and not seen.are_pods_unread:
        for judged in context.pods:
            if judged.pod.is_live:
                _undo_pod(Handover(context, judged), since + context.settings.replacement_wait)
    for key, membership in drain.balancers.items():
        if membership.taken_out:
            _register(context, key, membership, since + _RETRY_FOR)
    if not (is_whole or plan.waits_in(Stage.REOPEN)):
        drain.progress.reopening_since = None


def _undo_pod(handover: Handover, until: float) -> None:
    context = handover.context
    pod = handover.pod
    if pod.detached and _finish(handover, until):
        return
    if pod.detached or handover.is_unlisted:
        failed = GivingUp(
            f"{pod.title} could not be put back into its target groups, or given back to its owner",
            "The log has the cause. Delete the pod, and its owner makes another",
            "NotUndone",
        )
        if _wait(
            context,
            Wait(
                BlockerKind.POD,
                pod.title,
                f"lastcall's changes to {pod.title} to be undone",
                until + _RETRY_FOR,
                on_expiry=failed,
            ),
        ):
            context.wait(withdraw.undo(handover))
    elif STOP_AT in pod.annotations:
        context.plan.unannounce.append(pod)
        _wait(
            context,
            Wait(
                BlockerKind.POD, pod.title, f"the stop-time annotation to be taken off {pod.title}"
            ),
        )


def _finish(handover: Handover, until: float) -> bool:
    """Completes the handover of a detached pod whose successor is ready. Returns whether it does.

    If the pod were given back, its ReplicaSet would remove a pod that serves, with no handover.
    """
    context = handover.context
    pod = handover.pod
    if handover.is_unread and handover.now < until:
        return context.wait(handover.wait_for_answer(until))
    if handover.drain.gate:
        return False  # Its evictor has given up, and is owed nothing.
    if (
        not handover.judged.is_workload
        or handover.stays
        or handover.state.refusal
        or not successor.would_displace_a_replica(handover)
    ):
        return False
    if not handover.is_unlisted and successor.what_is_missing(handover) and handover.now >= until:
        return False
    if context.wait(hand_over(handover)):
        return True
    if not handover.move.stop or exposure.reason_to_leave(handover):
        return False
    context.plan.evict.append(pod)
    return _wait(
        context, Wait(BlockerKind.POD, pod.title, f"{pod.title} to give way to its successor")
    )


def _register(context: Context, key: str, membership: Membership, until: float) -> None:
    """Registers the instance in a load balancer again, as no controller may be there to do so."""
    name = membership.name
    error = membership.error
    wait = Wait(BlockerKind.TARGET, name, f"registration in {name}")
    if error:
        failed = GivingUp(
            f"The instance could not be put back into {name}: {error}",
            "Register the instance by hand, unless a controller has done so",
            "NotRegistered",
        )
        wait = replace(wait, text=f"{wait.text} ({error})", until=until, on_expiry=failed)
    if _wait(context, wait):
        context.plan.register.append(key)
    else:
        memberships.put_back(membership)


def _wait(context: Context, wait: Wait) -> bool:
    """Adds a wait of a node that is being put back into service. Returns whether it still runs."""
    since = context.drain.progress.reopening_since or context.now
    return context.wait(replace(wait, look_at=pacing.poll(context.now, since, share=0.25)))
