"""A successor first: the pod is detached from its ReplicaSet, which then starts another pod.

This module decides which pods need a successor, detaches each when its turn is near, and waits
until the successor is available or cannot come.
"""

from lastcall.drain.handover import turns
from lastcall.drain.handover.step import Handover
from lastcall.drain.model.marks import NODE_POOL_LABEL
from lastcall.drain.model.observed import HASH, Surroundings, Workload
from lastcall.drain.model.plan import Change, PodStep, Wait
from lastcall.drain.model.record import Disruption
from lastcall.drain.model.words import BlockerKind, DisruptionKind, Stage
from lastcall.drain.outcome import disruptions, tracking
from lastcall.drain.pods import detachment, judging
from lastcall.drain.pods.peers import HEALTH_CHECKS_TAKE
from lastcall.drain.pods.verdicts import Wave, accepts_gap, connection_draining, spared_until
from lastcall.drain.stops.moves import is_queued

_SPARED_FOR = 300.0  # For so long lastcall's do-not-disrupt blocks Karpenter if passes stop.
_RENEWED_BEFORE = 130.0  # Two ticks.
_BUDGET_RECOVERS_IN = 60.0


def await_successor(handover: Handover) -> Wait | None:
    """Detaches the pod from its ReplicaSet, or waits for the replacement that this starts.

    Returns None if the pod needs no replacement, or there is no more time to wait for one.
    """
    pod = handover.pod
    handover.expect(_last_call_at(handover))
    if pod.detached and _is_better_given_back(handover):
        give_back(handover)
        return handover.wait(BlockerKind.POD, f"{pod.title} to be given back to its owner")
    turns.give_last_try(handover)
    if not (pod.ready and will_replace(handover)):
        return None
    if not pod.detached:
        return _detach(handover) if _is_turn_near(handover) else None
    if handover.is_unread:
        return await_answer(handover)
    missing = what_is_missing(handover)
    if missing and (until := turns.wait_ends(handover)):
        return handover.wait(BlockerKind.SUCCESSOR, missing, until)
    return None


def await_answer(handover: Handover) -> Wait | None:
    """Waits for a failed read of the pod's Services or owner, as long as for a replacement."""
    until = turns.wait_ends(handover)
    return handover.wait_for_answer(until) if until else None


def will_replace(handover: Handover) -> bool:
    """Whether a replacement will be started before the pod stops, as far as can be told."""
    pod = handover.pod
    if handover.drain.why_no_successor(pod) or not (
        handover.judged.verdict.evicts and pod.is_live and handover.can_wait
    ):
        return False
    if pod.detached:
        return True
    if not pod.ready or handover.state.unlisting or handover.reason_against_successor:
        return False
    # With no reason against a successor, only a failed read leaves the workload unknown.
    return not handover.workload or _needs_successor(handover, handover.workload)


def _needs_successor(handover: Handover, workload: Workload) -> bool:
    pod = handover.pod
    surroundings = handover.surroundings
    at_cordon = handover.drain.closing.residents
    # Nobody calls the pod, and it is meant to give way or came after the cordon.
    is_expendable = not handover.services and (
        pod.priority < 0 or (at_cordon is not None and pod.key not in at_cordon)
    )
    if is_expendable or not workload.replicas:
        return False
    if handover.now >= _last_call_at(handover):
        return True
    if surroundings.has_blocking_budget:
        return False
    is_indispensable = (
        not handover.replicas.staying
        or handover.stranded
        or any(budget.lacks_one_pod for budget in surroundings.budgets)
    )
    # The scheduler would count the old pod in its zone, and so send the successor to another. A
    # rollout that has used up the surge may never end.
    is_wanted = (
        (handover.lag.seconds > pod.pre_stop or connection_draining(pod))
        and not pod.spreads_over_zones
        and handover.replicas.surplus < workload.max_surge
    )
    is_held = (
        surroundings.has_spent_budget
        and handover.state.refused_for(handover.now) >= _BUDGET_RECOVERS_IN
    )
    # On a node that may stand by, an evicted pod might find no room, and be missing for hours.
    return bool(
        is_indispensable or is_wanted or is_held
    ) or handover.context.departure.may_stand_by(handover.now)


def what_is_missing(handover: Handover) -> str | None:
    """Says what a pod that left its ReplicaSet still waits for before it can stop, or None."""
    if not handover.workload:
        return None  # Its owner is gone.
    if not handover.has_successor:
        return f"a successor of {handover.pod.title} to be available"
    # A Service such as a leader's gets no other pod while this one runs.
    without_pods = {way.service for way in handover.stranded if not way.is_group}
    for way in handover.stranded:
        if way.service not in without_pods:
            return f"a successor of {handover.pod.title} to be healthy in {way.name}"
    return None


def _last_call_at(handover: Handover) -> float:
    """When to detach a refused pod, so that its replacement is ready by the deadline."""
    if handover.is_budget_overruled:
        return 0.0
    return handover.overruled_at - handover.lag.seconds - handover.settings.replacement_wait


def _is_turn_near(handover: Handover) -> bool:
    """Whether the pod will stop soon enough to start its replacement now.

    An earlier replacement would use up the `maxSurge` that other pods need.
    """
    context = handover.context
    drain = handover.drain
    if handover.move.stop:
        return True
    if not drain.closing.cordoned_at:
        return False
    if handover.now >= turns.latest_end(handover) - handover.settings.replacement_wait:
        return True
    if drain.closing.kept_open:
        return False
    if context.seen.is_stranded(handover.pod):
        return True  # The node's label waits for this successor.
    if is_queued(context) or context.plan.waits_in(
        Stage.CLOSE, BlockerKind.NEW_NODE, BlockerKind.LATER
    ):
        return False
    is_next = handover.judged.verdict.wave is Wave.CRITICAL and not drain.refusals
    return is_next or bool(context.order.move(handover.judged).stop)


def _detach(handover: Handover) -> Wait | None:
    context = handover.context
    pod = handover.pod
    workload = handover.workload
    if not workload:
        return await_answer(handover)
    if not (until := turns.wait_ends(handover)):
        return None
    replicas = handover.replicas
    # A rollout cannot take the last pod's place.
    room = max(1, workload.max_surge - replicas.surplus) - replicas.detached
    if context.seen.is_stranded(pod) and replicas.attached >= workload.replicas:
        room = max(room, 1)  # All successors are on leaving nodes, so no pod could stop.
    if room < 1:
        if context.is_taken_down(pod):
            return None  # Evicted, the pod gets its successor sooner.
        if handover.move.kind is BlockerKind.REFUSAL:
            context.plan.expect(until)
            return handover.wait_as_refused()
        return handover.wait(
            BlockerKind.SUCCESSOR,
            f"room within the maxSurge of {workload.title}, to replace {pod.title}",
            until,
        )
    labels = [HASH] if HASH in pod.labels and _is_hash_unused(handover.surroundings) else []
    to = detachment.begin(pod, workload.name, replicas.serving + pod.is_gated, handover.now, labels)
    context.plan.limit(pod, f"surge of {workload.title}", room)
    tracking.expect_detachment(handover.drain, pod)
    handover.write(
        Change(
            PodStep.DETACH,
            pod,
            to=to,
            controller=workload.reference,
            spared_until=_spared_until(handover),
        )
    )
    return handover.wait(BlockerKind.SUCCESSOR, f"a successor of {pod.title}", until)


def _is_hash_unused(surroundings: Surroundings) -> bool:
    """Whether nothing selects pod-template-hash. Changing it makes spreading rules forget a pod."""
    return (
        surroundings.may_change(HASH)
        and not any(HASH in service.selector for service in surroundings.services)
        and not any(
            rule.key == HASH
            for budget in surroundings.budgets
            for rule in budget.selector.requirements
        )
    )


def renew_sparing(handover: Handover) -> None:
    """Extends a detached pod's do-not-disrupt annotation shortly before it expires.

    The annotation expires at the deadline if Karpenter is to evict the pod from then on.
    """
    pod = handover.pod
    gate = handover.drain.gate
    until = _spared_until(handover) or 0.0
    if not (gate and judging.is_left_running(gate, pod)):
        until = min(until, handover.drain.deadline)
    if 0 < pod.spared_by_us_until < min(handover.now + _RENEWED_BEFORE, until - 1):
        handover.write(Change(PodStep.RENEW_SPARING, pod, spared_until=until))


def _spared_until(handover: Handover) -> float | None:
    """Until when to keep Karpenter from evicting a pod that has left its ReplicaSet.

    Karpenter would otherwise launch capacity for that pod as well as for its replacement.
    """
    node = handover.context.seen.node
    is_exposed = (
        node and NODE_POOL_LABEL in node.labels and handover.now >= spared_until(handover.pod)
    )
    return handover.now + _SPARED_FOR if is_exposed else None


def _is_better_given_back(handover: Handover) -> bool:
    """Whether to return a pod to its ReplicaSet instead of finishing its handover.

    That is so if its owner wants no pods any more, or a PodDisruptionBudget would keep it for long.
    """
    if not handover.workload:
        return False
    if not handover.workload.replicas:
        return True
    if not handover.state.refusal:
        return False
    if handover.drain.why_no_successor(handover.pod):
        return bool(handover.surroundings.miscounting_budget)
    return handover.now < _last_call_at(handover) and handover.surroundings.has_blocking_budget


def would_displace_a_replica(handover: Handover) -> bool:
    """Whether the pod's ReplicaSet, if it got the pod back, would remove a pod that serves."""
    if not (handover.workload and handover.pod.ready):
        return False
    replicas = handover.replicas
    return (
        0
        < handover.workload.replicas
        <= replicas.attached + replicas.gated + replicas.later.get(handover.pod.uid, 0)
    )


def give_back(handover: Handover, successor: Handover | None = None) -> None:
    """Gives a detached pod back to its ReplicaSet, which then has one pod too many.

    The ReplicaSet is made to remove `successor`, if that is given.
    """
    pod = handover.pod
    service, lag = handover.lag
    if successor and handover.drain.balancers and successor.is_only_local_pod:
        lag = max(lag, HEALTH_CHECKS_TAKE)
    if lag > pod.pre_stop and would_displace_a_replica(handover):
        disruptions.record(
            handover.drain,
            Disruption(
                kind=DisruptionKind.UNCOVERED_LAG,
                subject=pod.title,
                text=f"{pod.title} is given back to its ReplicaSet, which then removes a pod while "
                f"Service {service} can still send it requests",
                remedy=disruptions.pre_stop_remedy(lag),
                at=handover.now,
                accepted=accepts_gap(pod),
            ),
        )
    handover.write(Change(PodStep.REATTACH, pod, displaces=successor.pod if successor else None))
