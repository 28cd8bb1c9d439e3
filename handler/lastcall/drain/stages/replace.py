"""The replace stage: hands over each pod that would otherwise drop requests.

A pod gets its successor, then its turn, then leaves its Services. It skips what it does not need
or cannot have. When no traffic can reach it any more, the later stages evict it.
"""

from lastcall.drain.context import Context
from lastcall.drain.handover import detach, later, successor_wait, turns, unlist, withdraw
from lastcall.drain.handover.step import Handover
from lastcall.drain.model.observed import Source
from lastcall.drain.model.words import BlockerKind, Stage
from lastcall.drain.pods import successors
from lastcall.drain.pods.verdicts import STOP_AT, Judged
from lastcall.drain.pods.waves import Stop


def run(context: Context) -> None:
    if not context.can_follow_pods:
        return
    _warn_of_rights(context)
    for judged in context.pods:
        pod, handover = judged.pod, Handover(context, judged)
        if not pod.is_live:
            continue
        if pod.detached:
            successor_wait.expect_detachment(context.drain, pod)
        if not judged.blocks or context.order.is_kept(judged):
            if Source.SHINYPROXY_APPS not in context.seen.unread:
                undo(handover)
            if not judged.blocks and STOP_AT in pod.annotations:
                context.plan.unannounce.append(pod)
        elif judged.is_workload:
            hand_over(handover)


def undo(handover: Handover) -> None:
    """Undoes the handover of a pod that stays after all, such as a server with a new session."""
    if unlist.is_under_way(handover):
        unlist.undo(handover)
    elif handover.pod.detached:
        withdraw.give_back(handover)


def hand_over(handover: Handover) -> bool:
    """Takes the pod's next step. Says whether the pod is held."""
    context, pod = handover.context, handover.pod
    if context.teardown:
        return False
    if _await_budget_past_stop_time(handover):
        return True
    if context.now >= handover.last_moment:
        return False
    if unlist.is_under_way(handover):
        return unlist.go_on(handover)
    if context.now >= handover.stop_at:
        return pod.ready and handover.move.stop is not None and _unlist(handover)
    if _await_services(handover) or detach.await_successor(handover):
        return True
    if not pod.ready or handover.move.stop is None:
        return False
    if _await_surroundings(handover) or _await_deadline(handover):
        return True
    if not context.is_due and later.reason_to_leave(context, handover.judged, once_unlisted=True):
        return False
    if not unlist.is_overruled(handover):
        if turns.await_budget(handover) or turns.await_turn(handover):
            return True
        turns.share_what_is_left(handover)
    return _unlist(handover)


def _await_budget_past_stop_time(handover: Handover) -> bool:
    """Keeps a hurried pod from undercutting a budget that its evictor would have kept."""
    context = handover.context
    if context.now < handover.stop_at or not context.order.keeps_budgets:
        return False
    turns.share_budgets(handover)
    is_serving = handover.pod.ready and not unlist.is_under_way(handover)
    return is_serving and turns.await_budget(handover)


def hand_over_daemon(context: Context, judged: Judged) -> bool:
    """Hands over a daemon's pod whose turn has come."""
    return hand_over(Handover(context, judged, Stage.DAEMONS))


def _unlist(handover: Handover) -> bool:
    handover.only_groups = _is_last(handover)
    if not unlist.would_help(handover) or _balancers_still_come(handover):
        return False
    unlist.begin(handover)
    return True


def _balancers_still_come(handover: Handover) -> bool:
    """Whether it is a Local Service's only pod on a node that stays in its balancers.

    They would send requests to a node with no endpoint for longer than after a plain eviction.
    """
    context = handover.context
    stays_in = context.drain.labelled_at is None and context.drain.balancers
    return bool(stays_in) and context.is_only_local_pod(handover.pod)


def _is_last(handover: Handover) -> bool:
    """Whether taking the pod out of all its Services would only make a gap longer."""
    peers, pod, around = handover.context.peers, handover.pod, handover.around
    context = handover.context
    is_hurried = context.now >= handover.stop_at or unlist.is_overruled(handover)
    if turns.is_in_turn(handover) and not (is_hurried or context.expects_no_successor):
        return peers.last_in(pod, around) is not None
    return bool(peers.stranded(pod, around))


def _await_services(handover: Handover) -> bool:
    context = handover.context
    is_held = (
        Source.SERVICES in context.seen.unread
        and not context.has_given_up(Source.SERVICES)
        and handover.pod.ready
        and handover.pod.owner_name is not None
        and not handover.pod.is_daemon
    )
    if is_held:
        handover.wait_for_answer(handover.stop_at)
    return is_held


def _await_surroundings(handover: Handover) -> bool:
    """Holds a pod whose reads fail. After that, it gets the protections whose reads did not."""
    context, pod = handover.context, handover.pod
    may_matter = handover.around.services_calling(pod) or successors.may_have_a_surging_owner(pod)
    is_worth_it = handover.around.unread and may_matter and successor_wait.can_wait(context, pod)
    until = successor_wait.wait_for_successor(context, pod) if is_worth_it else None
    if until is not None:
        handover.wait_for_answer(until)
    return until is not None


def _await_deadline(handover: Handover) -> bool:
    """Holds a pod whose successor would now get it round a budget that means "do not evict"."""
    move, pod = handover.move, handover.pod
    if not (pod.detached and move.kind is BlockerKind.REFUSAL and move.stop is Stop.EVICT):
        return False
    if not successors.blocking_budget(handover.around):
        return False
    if unlist.is_overruled(handover) and unlist.would_help(handover) and not _is_last(handover):
        return False
    unlist.expect_overruling(handover)
    handover.wait_as_refused()
    return True


def _warn_of_rights(context: Context) -> None:
    denied = {right for around in context.seen.surroundings.values() for right in around.denied}
    if denied:
        text = (
            f"The cluster denies lastcall: {', '.join(sorted(denied))}. So it cannot protect pods "
            "as well as it might. Run `lastcall rbac | kubectl apply -f -`"
        )
        context.drain.warn_once(context.now, "rights", text, "MissingRights")
