"""One at a time: no more replicas are down at once than their owner or their budget allows."""

from lastcall.drain.handover import successor_wait
from lastcall.drain.handover.step import Handover
from lastcall.drain.model.plan import Wait
from lastcall.drain.model.words import BlockerKind
from lastcall.drain.outcome import unverified
from lastcall.drain.pods import callers
from lastcall.drain.pods.waves import is_cut_off

_LEAST_QUORUM = 3  # With fewer members, the second one that stops is the last.


def await_turn(handover: Handover) -> Wait | None:
    """Holds the pod until other replicas are back, or gives it its turn."""
    context, pod, workload = handover.context, handover.pod, handover.around.workload
    if workload is None or not successor_wait.can_wait(context, pod):
        return None
    if pod.detached and context.peers.has_successor(pod, handover.around):
        return None
    is_labelled, services = (
        context.drain.closing.labelled_at is not None,
        context.stranded_services(pod),
    )
    if is_labelled and any(is_cut_off(service, context.seen) for service in services):
        return None  # Only a new pod brings the Service back.
    successor_wait.record_size(context, pod)
    room, shared = _room(handover), f"turns of {workload.title}"
    if room is None:
        return None
    if room > context.taken[shared]:
        # One that is refused must not keep the others from being asked.
        if context.drain.state_of(pod).refusal is None:
            context.taken[shared] += 1
            context.plan.limit(pod, shared, room)
            successor_wait.record_progress(context.drain, pod, context.now)
        return None
    until = successor_wait.wait_for_turn(context, pod)
    if until is None and workload.kind == "StatefulSet" and workload.replicas >= _LEAST_QUORUM:
        why = f"{pod.title} is stopped while another member is still down"
        unverified.record(context.drain, f"the quorum of {workload.title}", context.now, why)
    text = f"the other replicas of {workload.title} to be available, before {pod.title} stops"
    return handover.wait(BlockerKind.SUCCESSOR, text, until) if until else None


def is_in_turn(handover: Handover) -> bool:
    """Whether other replicas stay up while this one goes, also on other leaving nodes."""
    context, pod, around = handover.context, handover.pod, handover.around
    if around.workload is None:
        return False
    return (
        f"turns of {around.workload.title}" in context.plan.limits.get(pod.uid, ())
        or _has_budget(handover)
        or (pod.detached is not None and context.peers.has_successor(pod, around))
    )


def share_what_is_left(handover: Handover) -> None:
    """Keeps the drains of one pass from taking a budget's room, or a Service's pods, together.

    A dry run takes nothing from a budget, so the API server cannot do that sum.
    """
    context, pod, around = handover.context, handover.pod, handover.around
    share_budgets(handover)
    if is_in_turn(handover) and not any(budget.allowed < 1 for budget in around.budgets):
        for way in context.peers.stranded(pod, around):
            context.plan.limit(pod, way.name, max(1, len(way.nodes) - 1))


def share_budgets(handover: Handover) -> None:
    context, around = handover.context, handover.around
    for budget in around.budgets:
        if (room := context.peers.room_in(budget, around.workload)) >= 1:
            context.plan.limit(handover.pod, f"budget {budget.title}", room)


def await_budget(handover: Handover) -> Wait | None:
    """Holds the pod if its budget's only room is an unlisted pod's.

    The budget shows that room for a moment each time that the kubelet reports the other pod ready.
    """
    context, pod, around = handover.context, handover.pod, handover.around
    for budget in around.budgets:
        spare = context.peers.spare_beside_unlisted(budget, around.workload)
        if spare is not None and spare < 1:
            text = f"{pod.title}, which goes after another pod of budget {budget.title}"
            return handover.wait(BlockerKind.TURN, text, handover.stop_at)
    return None


def _has_budget(handover: Handover) -> bool:
    return any(budget.needed for budget in handover.around.budgets)


def _room(handover: Handover) -> int | None:
    """How many replicas may go now. None leaves that to their budget."""
    context, pod, around = handover.context, handover.pod, handover.around
    assert around.workload is not None
    replicas = context.peers.replicas(pod, around)
    wanted = successor_wait.wanted_replicas(context.drain, pod, around.workload)
    down = max(0, wanted - len(replicas.standing | {pod.uid}) - replicas.hopeless)
    is_last = replicas.serving <= 1 or context.peers.last_in(pod, around) is not None
    if is_last and (down or callers.has_other_starting_target(pod, around)):
        return 0
    if _has_budget(handover) and not context.drain.orders.forcing_budgets:
        return None
    return min(around.workload.max_unavailable - down, max(1, replicas.serving - 1))
