"""Keeps a pod that has left its Services running, so that its open connections can end."""

from lastcall.drain.handover.step import Handover
from lastcall.drain.model.pod_state import Means
from lastcall.drain.outcome import tracking
from lastcall.drain.pods import callers, successors
from lastcall.drain.pods.verdicts import connection_draining

_TO_BE_GONE = 3.0  # For the eviction, and for the look that finds the pod gone.


def is_kept(handover: Handover) -> bool:
    return handover.context.now < kept_until(handover)


def kept_until(handover: Handover) -> float:
    """Until when: for as long as the pod asks, or as its node is held anyway. 0 if not at all."""
    context, pod, unlisting = handover.context, handover.pod, handover.state.unlisting
    is_hurried = context.drain.is_forcing(pod.title) or context.departure.phase.opens_node
    if is_hurried or handover.only_groups or tracking.is_withdrawn(handover.state):
        return 0.0
    if not handover.around.services_calling(pod):
        return 0.0
    asked = min(connection_draining(pod), context.longest_hold(pod))
    left_at = (unlisting.left_at or unlisting.seen_at) if unlisting else context.now
    until = max(asked and left_at + asked, _free_until(handover))
    return min(until, handover.stop_at - context.settings.endpoint_lag)


def _free_until(handover: Handover) -> float:
    """Until when keeping the pod delays nothing, even if it then takes its whole grace period."""
    context, pod, around = handover.context, handover.pod, handover.around
    drain, workload = context.drain, around.workload
    if (
        not (pod.detached and workload and drain.closing.labelled_at)
        or context.settings.max_parallel
    ):
        return 0.0
    selectors = [
        *(service.selector.keys() for service in callers.proxied(pod, around)),
        *(budget.keys for budget in around.budgets),
    ]
    can_stay_out = Means.LABEL not in handover.state.refused_means and all(
        successors.free_labels(keys, around) for keys in selectors
    )
    # Another replica would need the room that this pod takes within maxSurge.
    is_in_the_way = any(
        other.is_live and not other.detached and other.node in context.seen.leaving
        for other in workload.pods
    )
    if is_in_the_way or not (can_stay_out and context.peers.has_successor(pod, around)):
        return 0.0
    retry = drain.gate.profile.retry if drain.gate and pod.is_left_to_evictor else 0.0
    return context.held_until - pod.grace - retry - _TO_BE_GONE
