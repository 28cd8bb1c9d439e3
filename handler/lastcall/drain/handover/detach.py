"""A successor first: the pod is detached from its ReplicaSet, which starts another."""

from dataclasses import replace

from lastcall.drain.handover import successor_wait
from lastcall.drain.handover.step import Handover
from lastcall.drain.model.marks import NODE_POOL_LABEL
from lastcall.drain.model.observed import Pod
from lastcall.drain.model.plan import Change, PodStep, Wait
from lastcall.drain.model.words import BlockerKind, Stage
from lastcall.drain.outcome import disruptions, tracking
from lastcall.drain.pods import callers, detachment, successors, wanted
from lastcall.drain.pods.verdicts import Wave, spared_until
from lastcall.drain.stops.moves import is_queued

_SPARED_FOR = 300.0  # So long does the mark block Karpenter if lastcall stops.
_RENEWED_BEFORE = 130.0  # Two ticks.


def await_successor(handover: Handover) -> Wait | None:
    """Detaches the pod, or waits for its successor."""
    context, pod = handover.context, handover.pod
    if context.now < (last_call_at := successor_wait.last_call_at(context, pod)):
        context.plan.expect(last_call_at)
    if pod.detached and _is_better_given_back(handover):
        give_back(handover)
        return handover.wait(BlockerKind.POD, f"{pod.title} to be given back to its owner", None)
    successor_wait.give_last_try(context, pod)
    if not (pod.ready and successor_wait.will_replace(context, handover.judged)):
        return None
    if pod.detached is None:
        return _detach(handover) if _is_turn_near(handover) else None
    missing = None if handover.unread else what_is_missing(handover)
    until = successor_wait.wait_for_successor(context, pod) if missing or handover.unread else None
    if until and missing:
        return handover.wait(BlockerKind.SUCCESSOR, missing, until)
    return handover.wait_for_answer(until) if until else None


def what_is_missing(handover: Handover) -> str | None:
    """What a detached pod cannot yet be done without."""
    pod, around, peers = handover.pod, handover.around, handover.context.peers
    if around.workload is None:
        return None  # Its owner is gone.
    if not peers.has_successor(pod, around):
        return f"a successor of {pod.title} to be available"
    stranded = peers.stranded(pod, around)
    without_pods = {way.service for way in stranded if not way.is_group}  # Such as a leader's.
    for way in stranded:
        if way.is_group and way.service not in without_pods:
            return f"a successor of {pod.title} to be healthy in {way.name}"
    return None


def would_displace_a_replica(handover: Handover) -> bool:
    """Whether its ReplicaSet, if it got the pod back, would remove one that serves."""
    pod, around = handover.pod, handover.around
    if around.workload is None or not pod.ready:
        return False
    replicas = handover.context.peers.replicas(pod, around)
    others = replicas.attached + replicas.gated + replicas.later.get(pod.uid, 0)
    return 0 < around.workload.replicas <= others


def give_back(handover: Handover, successor: Pod | None = None) -> None:
    """Gives the pod back. Its ReplicaSet then removes a pod: `successor`, if one is named."""
    context, pod = handover.context, handover.pod
    service, lag = callers.lag(pod, handover.around, context.settings)
    if successor and context.drain.balancers and context.is_only_local_pod(successor):
        lag = max(lag, callers.HEALTH_CHECKS_TAKE)
    if lag > pod.pre_stop and would_displace_a_replica(handover):
        disruptions.record_displaced(context.drain, pod, service, lag, context.now)
    handover.change(Change(PodStep.REATTACH, pod, displaces=successor))


def _is_better_given_back(handover: Handover) -> bool:
    """Whether its owner wants no pod any more, or only a budget would keep it, for long."""
    context, pod, around = handover.context, handover.pod, handover.around
    if around.workload is None:
        return False
    if not around.workload.replicas:
        return True
    if context.drain.state_of(pod).refusal is None:
        return False
    if context.drain.why_no_successor(pod):
        return successors.miscounting_budget(around) is not None
    is_far = context.now < successor_wait.last_call_at(context, pod)
    return is_far and successors.blocking_budget(around) is not None


def _is_turn_near(handover: Handover) -> bool:
    """Whether the pod will soon stop. An earlier successor would take surge that others need."""
    context, judged = handover.context, handover.judged
    drain, plan = context.drain, context.plan
    if handover.move.stop is not None:
        return True
    if drain.closing.cordoned_at is None:
        return False
    if (
        context.now
        >= successor_wait.latest_end(context, judged.pod) - context.settings.replacement_wait
    ):
        return True
    if drain.closing.kept_open:
        return False
    if context.stranded_services(judged.pod):
        return True  # The node's label waits for this successor.
    if is_queued(context) or plan.waits_in(Stage.CLOSE, BlockerKind.NEW_NODE, BlockerKind.LATER):
        return False
    is_next = judged.verdict.wave is Wave.CRITICAL and not drain.refusals
    return is_next or context.order.move(judged).stop is not None


def _detach(handover: Handover) -> Wait | None:
    context, pod, around = handover.context, handover.pod, handover.around
    until, workload = successor_wait.wait_for_successor(context, pod), around.workload
    if until is None:
        return None
    if workload is None:
        return handover.wait_for_answer(until)
    if (room := _room_to_surge(handover)) < 1:
        if context.is_cut_off(pod):
            return None  # Evicted, it gets its successor sooner.
        if handover.move.kind is BlockerKind.REFUSAL:
            context.plan.expect(until)
            return handover.wait_as_refused()
        text = f"room within the maxSurge of {workload.title}, to replace {pod.title}"
        return handover.wait(BlockerKind.SUCCESSOR, text, until)
    ready = context.peers.replicas(pod, around).serving + pod.is_gated
    labels = successors.labels_to_detach(pod, around)
    to = detachment.begin(pod, workload.name, ready, context.now, labels)
    context.plan.limit(pod, f"surge of {workload.title}", room)
    tracking.expect_detachment(context.drain, pod)
    change = Change(PodStep.DETACH, pod, to=to, controller=workload.reference)
    handover.change(replace(change, spared_until=_spared_until(handover)))
    return handover.wait(BlockerKind.SUCCESSOR, f"a successor of {pod.title}", until)


def renew_sparing(handover: Handover) -> None:
    """Extends a detached pod's do-not-disrupt shortly before it ends.

    It ends at the deadline if Karpenter is to evict the pod from then on.
    """
    context, pod, gate = handover.context, handover.pod, handover.context.drain.gate
    until = _spared_until(handover) or 0.0
    if not (gate and wanted.is_left_running(gate, pod)):
        until = min(until, context.drain.deadline)
    if 0 < pod.spared_by_us_until < min(context.now + _RENEWED_BEFORE, until - 1):
        handover.change(Change(PodStep.RENEW_SPARING, pod, spared_until=until))


def _spared_until(handover: Handover) -> float | None:
    """Until when Karpenter is kept off a detached pod, or it buys room for that pod too."""
    context, node = handover.context, handover.context.seen.node
    is_karpenters = node is not None and NODE_POOL_LABEL in node.labels
    if not is_karpenters or context.now < spared_until(handover.pod):
        return None
    return context.now + _SPARED_FOR


def _room_to_surge(handover: Handover) -> int:
    """How many may be detached. A Local Service with all successors on leaving nodes gets one.

    None of its pods could stop, and so make room, before one runs on a node that stays.
    """
    context, pod, around = handover.context, handover.pod, handover.around
    assert around.workload is not None
    room, replicas = (
        successors.room_to_surge(pod, around, context.peers),
        context.peers.replicas(pod, around),
    )
    is_stuck = context.stranded_services(pod) and replicas.attached >= around.workload.replicas
    return max(room, 1) if is_stuck else room
