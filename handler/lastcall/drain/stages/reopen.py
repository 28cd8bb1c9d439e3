"""The reopen stage: takes our marks, and no others, off a Node that stays and off its pods."""

from lastcall.drain.balancers import memberships
from lastcall.drain.context import Context
from lastcall.drain.departure.closing import plan_reopening
from lastcall.drain.handover import detach, withdraw
from lastcall.drain.handover.step import Handover
from lastcall.drain.model import pacing
from lastcall.drain.model.observed import Source
from lastcall.drain.model.plan import GivingUp, Wait
from lastcall.drain.model.record import Membership
from lastcall.drain.model.words import BlockerKind, Stage
from lastcall.drain.pods.verdicts import STOP_AT
from lastcall.drain.stages import replace
from lastcall.drain.stops import later

_RETRY_FOR = 300.0


def run(context: Context) -> None:
    """Undoes a drain that is called off or stands by, until a look shows nothing left to undo.

    While an evictor wants only some pods, the replace stage undoes those of the others.
    """
    drain, seen, plan = context.drain, context.seen, context.plan
    drain.progress.reopening_since = drain.progress.reopening_since or context.now
    is_whole = context.departure.phase.opens_node
    for source in (Source.NODE, Source.PODS):
        if source in seen.unread:
            context.wait(Stage.REOPEN, context.answer(seen.unread[source]))
    needs_no_mark = is_whole or context.departure.has_one_cause
    if needs_no_mark and plan_reopening(drain.instance_id, seen.node).reopen:
        plan.node, plan.reopen = seen.node, True
        _wait(context, BlockerKind.LABEL, "", "its marks to be taken off")
    if is_whole and Source.PODS not in seen.unread:
        _undo_pods(context)
    for key, membership in drain.balancers.items():
        if membership.taken_out:
            _register(context, key, membership)
    if not (is_whole or plan.waits_in(Stage.REOPEN)):
        drain.progress.reopening_since = None


def _undo_pods(context: Context) -> None:
    plan = context.plan
    for judged in context.pods:
        pod, handover = judged.pod, Handover(context, judged, Stage.REOPEN)
        if not pod.is_live:
            continue
        if pod.detached and _finish(handover):
            continue
        if pod.detached or handover.is_unlisted:
            _undo_handover(handover)
        elif STOP_AT in pod.annotations:
            plan.unannounce.append(pod)
            _wait(context, BlockerKind.POD, pod.title, f"{pod.title} to lose its stop time")


def _undo_handover(handover: Handover) -> None:
    context, pod = handover.context, handover.pod
    text = f"{pod.title} could not be put back into its target groups, or given back to its owner"
    remedy = "The log has the cause. Delete the pod, and its owner makes another"
    until = _began_at(context) + context.settings.replacement_wait + _RETRY_FOR
    failed = GivingUp(text, remedy, "NotUndone")
    if _wait(context, BlockerKind.POD, pod.title, f"{pod.title} to be as it was", until, failed):
        context.wait(Stage.REOPEN, withdraw.undo(handover))


def _finish(handover: Handover) -> bool:
    """Lets a detached pod give way to a successor that is ready. Says whether it is doing so.

    Given back, it would have its ReplicaSet remove a pod that serves, with no handover.
    """
    context, pod, judged = handover.context, handover.pod, handover.judged
    until = _began_at(context) + context.settings.replacement_wait
    if handover.unread and context.now < until:
        return context.wait(Stage.REOPEN, handover.wait_for_answer(until))
    if context.drain.gate:
        return False  # Its evictor has given up, and is owed nothing.
    if not judged.is_workload or context.order.is_kept(judged):
        return False
    if context.drain.state_of(pod).refusal is not None or not detach.would_displace_a_replica(
        handover
    ):
        return False
    is_waiting = not handover.is_unlisted and detach.what_is_missing(handover)
    if is_waiting and context.now >= until:
        return False
    if context.wait(Stage.REOPEN, replace.hand_over(handover)):
        return True
    if handover.move.stop is None or later.reason_to_leave(context, judged):
        return False
    context.plan.evict.append(pod)
    _wait(context, BlockerKind.POD, pod.title, f"{pod.title} to give way to its successor")
    return True


def _register(context: Context, key: str, membership: Membership) -> None:
    """Puts the instance back into a balancer. No controller will, if that was made by hand."""
    name, error = membership.name, membership.error
    text = f"The instance could not be put back into {name}: {error}"
    failed = GivingUp(text, "Register it by hand, unless a controller has", "NotRegistered")
    until = _began_at(context) + _RETRY_FOR if error else None
    awaited = f"registration in {name} ({error})" if error else f"registration in {name}"
    if _wait(context, BlockerKind.TARGET, name, awaited, until, failed):
        context.plan.register.append(key)
    else:
        memberships.put_back(membership)


def _began_at(context: Context) -> float:
    return context.drain.progress.reopening_since or context.now


def _wait(
    context: Context,
    kind: BlockerKind,
    subject: str,
    text: str,
    until: float | None = None,
    on_expiry: GivingUp | None = None,
) -> bool:
    poll = pacing.poll(context.now, _began_at(context), share=0.25)
    wait = Wait(kind, subject, text, until, look_at=poll, on_expiry=on_expiry)
    return context.wait(Stage.REOPEN, wait)
