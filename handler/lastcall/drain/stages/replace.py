"""The replace stage: hands over each pod that would otherwise drop requests.

A pod gets its successor, then its turn, then leaves its Services. It skips what it does not need
or cannot have. When no traffic can reach it any more, the later stages evict it.
"""

from collections.abc import Callable

from lastcall.drain.context import Context
from lastcall.drain.handover import detach, successor_wait, turns, unlist, withdraw
from lastcall.drain.handover.step import Handover, PodPhase
from lastcall.drain.model.observed import Source
from lastcall.drain.model.plan import Wait
from lastcall.drain.model.words import BlockerKind, Stage
from lastcall.drain.outcome import tracking
from lastcall.drain.pods import successors
from lastcall.drain.pods.verdicts import STOP_AT
from lastcall.drain.pods.waves import Stop
from lastcall.drain.stops import later


def run(context: Context) -> None:
    if not context.can_follow_pods:
        return
    _warn_of_rights(context)
    for judged in context.pods:
        pod, handover = judged.pod, Handover(context, judged)
        if pod.is_live and pod.detached:
            tracking.expect_detachment(context.drain, pod)
            detach.renew_sparing(handover)
        if pod.is_live and not judged.blocks and STOP_AT in pod.annotations:
            context.plan.unannounce.append(pod)
        if judged.is_workload or handover.phase is PodPhase.UNDOING:
            context.wait(Stage.REPLACE, hand_over(handover))


def hand_over(handover: Handover) -> Wait | None:
    """Takes the pod's next step. With no wait, the pod may be stopped."""
    context, phase = handover.context, handover.phase
    if phase not in (PodPhase.UNDOING, PodPhase.STOPPING):
        if context.teardown or handover.stays:
            return None
        wait = _await_budget_past_stop_time(handover)
        if wait or context.now >= handover.last_moment:
            return wait
    return _STEPS[phase](handover)


def _get_successor(handover: Handover) -> Wait | None:
    """Detaches the pod or waits for its successor, and then has it leave its Services."""
    if handover.context.now >= handover.stop_at:
        return _unlist(handover) if handover.pod.ready and handover.move.stop else None
    return _await_services(handover) or detach.await_successor(handover) or _take_turn(handover)


def _take_turn(handover: Handover) -> Wait | None:
    """Waits until the pod's other replicas can spare it, and then begins to unlist it."""
    context = handover.context
    if not handover.pod.ready or handover.move.stop is None:
        return None
    if wait := _await_surroundings(handover) or _await_deadline(handover):
        return wait
    if later.reason_to_leave(context, handover.judged, once_unlisted=True):
        return None
    if not unlist.is_overruled(handover):
        if wait := turns.await_budget(handover) or turns.await_turn(handover):
            return wait
        turns.share_what_is_left(handover)
    elif _is_only_budget_overruled(handover) and (wait := turns.await_turn(handover)):
        return wait
    return _unlist(handover)


def _is_only_budget_overruled(handover: Handover) -> bool:
    """Whether `lastcall force --budgets` stops the pod, which is no reason to cause an outage."""
    drain = handover.context.drain
    return drain.orders.forcing_budgets and not drain.is_forcing(handover.pod.title)


def _undo(handover: Handover) -> Wait | None:
    """Undoes the handover of a pod that stays after all, such as a server with a new session."""
    is_known_to_stay = Source.SHINYPROXY_APPS not in handover.context.seen.unread
    return withdraw.undo(handover) if is_known_to_stay else None


_STEPS: dict[PodPhase, Callable[[Handover], Wait | None]] = {
    PodPhase.SERVING: _get_successor,
    PodPhase.DETACHED: _get_successor,
    PodPhase.UNLISTED: unlist.go_on,
    PodPhase.STOPPING: lambda handover: None,
    PodPhase.UNDOING: _undo,
}


def _await_budget_past_stop_time(handover: Handover) -> Wait | None:
    """Keeps a hurried pod from undercutting a budget that its evictor would have kept."""
    context = handover.context
    if context.now < handover.stop_at or not context.order.keeps_budgets:
        return None
    turns.share_budgets(handover)
    return turns.await_budget(handover) if handover.pod.ready and not handover.is_unlisted else None


def _unlist(handover: Handover) -> Wait | None:
    handover.only_groups = _is_last(handover)
    if not unlist.would_help(handover) or _balancers_still_come(handover):
        return None
    return unlist.begin(handover)


def _balancers_still_come(handover: Handover) -> bool:
    """Whether it is a Local Service's only pod on a node that stays in its balancers.

    They would send requests to a node with no endpoint for longer than after a plain eviction.
    """
    context = handover.context
    stays_in = context.drain.closing.labelled_at is None and context.drain.balancers
    return bool(stays_in) and context.is_only_local_pod(handover.pod)


def _is_last(handover: Handover) -> bool:
    """Whether taking the pod out of all its Services would only make a gap longer."""
    peers, pod, around = handover.context.peers, handover.pod, handover.around
    context = handover.context
    is_hurried = context.now >= handover.stop_at or unlist.is_overruled(handover)
    if turns.is_in_turn(handover) and not (is_hurried or context.expects_no_successor):
        return peers.last_in(pod, around) is not None
    return bool(peers.stranded(pod, around))


def _await_services(handover: Handover) -> Wait | None:
    context = handover.context
    is_held = (
        Source.SERVICES in context.seen.unread
        and not context.has_given_up(Source.SERVICES)
        and handover.pod.ready
        and handover.pod.owner_name is not None
        and not handover.pod.is_daemon
    )
    return handover.wait_for_answer(handover.stop_at) if is_held else None


def _await_surroundings(handover: Handover) -> Wait | None:
    """Holds a pod whose reads fail. After that, it gets the protections whose reads did not."""
    context, pod = handover.context, handover.pod
    may_matter = handover.around.services_calling(pod) or successors.may_have_a_surging_owner(pod)
    is_worth_it = handover.around.unread and may_matter and successor_wait.can_wait(context, pod)
    until = successor_wait.wait_for_successor(context, pod) if is_worth_it else None
    return handover.wait_for_answer(until) if until else None


def _await_deadline(handover: Handover) -> Wait | None:
    """Holds a pod whose successor would now get it round a budget that means "do not evict"."""
    move, pod = handover.move, handover.pod
    if not (pod.detached and move.kind is BlockerKind.REFUSAL and move.stop is Stop.EVICT):
        return None
    if not successors.blocking_budget(handover.around):
        return None
    if unlist.is_overruled(handover) and unlist.would_help(handover) and not _is_last(handover):
        return None
    unlist.expect_overruling(handover)
    return handover.wait_as_refused()


def _warn_of_rights(context: Context) -> None:
    denied = {right for around in context.seen.surroundings.values() for right in around.denied}
    if denied:
        text = (
            f"The cluster denies lastcall: {', '.join(sorted(denied))}. So it cannot protect pods "
            "as well as it might. Run `lastcall rbac | kubectl apply -f -`"
        )
        context.drain.warn_once(context.now, "rights", text, "MissingRights")
