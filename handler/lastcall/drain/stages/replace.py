"""The replace stage: hands over each pod that would otherwise drop requests.

A pod gets its successor, then its turn, and then leaves its Services. It skips what it does not
need or cannot have. When no traffic can reach the pod any more, the later stages evict it.
"""

from lastcall.drain.context import Context
from lastcall.drain.handover import successor, turns, unlist, withdraw
from lastcall.drain.handover.step import Handover, PodPhase
from lastcall.drain.model.observed import Source
from lastcall.drain.model.plan import Wait
from lastcall.drain.model.words import BlockerKind
from lastcall.drain.outcome import tracking
from lastcall.drain.pods import detachment
from lastcall.drain.pods.verdicts import STOP_AT
from lastcall.drain.pods.waves import Stop
from lastcall.drain.stops import exposure


def run(context: Context) -> None:
    if not context.can_follow_pods:
        return
    if denied := {
        right
        for surroundings in context.seen.surroundings.values()
        for right in surroundings.denied
    }:
        context.drain.warn_once(
            context.now,
            "rights",
            "Kubernetes RBAC does not allow lastcall to: "
            f"{', '.join(sorted(denied))}. So pods are less well protected. "
            "Run `lastcall rbac | kubectl apply -f -`",
            "MissingRights",
        )
    for judged in context.pods:
        pod = judged.pod
        handover = Handover(context, judged)
        if pod.is_live and pod.detached:
            tracking.expect_detachment(context.drain, pod)
            successor.renew_sparing(handover)
        if pod.is_live and not judged.blocks and STOP_AT in pod.annotations:
            context.plan.unannounce.append(pod)
        if judged.is_workload or handover.phase is PodPhase.UNDOING:
            context.wait(hand_over(handover))


def hand_over(handover: Handover) -> Wait | None:
    """Takes the next step in replacing the pod and ending its traffic. None once it may stop."""
    context = handover.context
    phase = handover.phase
    pod = handover.pod
    if phase is PodPhase.UNDOING:  # Such as a ShinyProxy server that has got a new session.
        return None if Source.SHINYPROXY_APPS in context.seen.unread else withdraw.undo(handover)
    if phase is PodPhase.STOPPING or context.teardown or handover.stays:
        return None
    is_late = handover.now >= handover.stop_at
    if is_late and context.order.keeps_budgets:
        # Even a hurried pod must not undercut a budget that its evictor would have kept.
        turns.share_budgets(handover)
        if pod.ready and not handover.is_unlisted and (wait := turns.await_budget(handover)):
            return wait
    if handover.now >= handover.unlist_deadline:
        return None
    if phase is PodPhase.UNLISTED:
        return unlist.go_on(handover)
    if is_late:
        return _unlist(handover) if pod.ready and handover.move.stop else None
    if (
        context.seen.are_services_unread
        and not context.has_given_up(Source.SERVICES)
        and pod.ready
        and pod.owner_name
        and not pod.is_daemon
    ):
        return handover.wait_for_answer(handover.stop_at)
    return successor.await_successor(handover) or _take_turn(handover)


def _take_turn(handover: Handover) -> Wait | None:
    """Waits until the other replicas can spare the pod, then takes it out of its Services."""
    if not (handover.pod.ready and handover.move.stop):
        return None
    # Once that wait is over, the pod gets the protections whose reads did not fail.
    is_unknown = handover.surroundings.unread and (
        handover.services or detachment.may_have_a_surging_owner(handover.pod)
    )
    if is_unknown and handover.can_wait and (wait := successor.await_answer(handover)):
        return wait
    if _would_evade_its_budget(handover):
        return unlist.await_overruling(handover)
    if exposure.reason_to_leave(handover, once_unlisted=True):
        return None
    if not unlist.is_overruled(handover):
        if wait := turns.await_budget(handover) or turns.await_turn(handover):
            return wait
        turns.share_budgets(handover)
        turns.share_endpoints(handover)
    # `lastcall force --budgets` is no reason to cause an outage.
    elif handover.drain.orders.forcing_budgets and (wait := turns.await_turn(handover)):
        return wait
    return _unlist(handover)


def _would_evade_its_budget(handover: Handover) -> bool:
    """Whether a replacement would get the pod past a PodDisruptionBudget that forbids eviction."""
    is_refused = handover.move.kind is BlockerKind.REFUSAL and handover.move.stop is Stop.EVICT
    if not (handover.pod.detached and is_refused and handover.surroundings.has_blocking_budget):
        return False
    return not (unlist.is_overruled(handover) and unlist.would_help(handover)) or _is_last(handover)


def _unlist(handover: Handover) -> Wait | None:
    handover.only_groups = _is_last(handover)
    # A node that stays in its load balancers would get requests with no pod to take them.
    stays_in = not handover.drain.closing.labelled_at and handover.drain.balancers
    if not unlist.would_help(handover) or (stays_in and handover.is_only_local_pod):
        return None
    return unlist.begin(handover)


def _is_last(handover: Handover) -> bool:
    """Whether taking the pod out of all its Services would only make an outage longer."""
    is_hurried = handover.now >= handover.stop_at or unlist.is_overruled(handover)
    if turns.is_in_turn(handover) and not (is_hurried or handover.context.expects_no_successor):
        return bool(handover.last_in)
    return bool(handover.stranded)
