"""The gate stage: decides how the gate answers each eviction that it holds.

It also decides whether Karpenter may delete the Node, and ends a drain that no evictor waits for.
"""

import math

from lastcall.drain.context import Context
from lastcall.drain.departure import causes, evictions
from lastcall.drain.model import marks
from lastcall.drain.model.departure import Phase
from lastcall.drain.model.marks import Mark
from lastcall.drain.model.observed import Node, Source
from lastcall.drain.model.pacing import AT_THE_TICK
from lastcall.drain.model.plan import Wait
from lastcall.drain.model.record import Ask, Gate
from lastcall.drain.model.words import BlockerKind, CauseKind, Stage
from lastcall.drain.outcome import tracking
from lastcall.drain.pods import judging
from lastcall.drain.pods.verdicts import MIRROR, Judged, spared_until
from lastcall.durations import FAR_AWAY

_REBOOT_MAY_FOLLOW_FOR = 300.0
_OWN_FAILURES_FOR = 60.0
_DELETION_IS_RETRIED_WITHIN = 70.0  # Even if no pass writes to the Node.
_WILL_NOT_END = (BlockerKind.REFUSAL, BlockerKind.TURN)


def run(context: Context) -> None:
    gate = context.departure.gate
    seen = context.seen
    plan = context.plan
    if not gate or seen.are_pods_unread or Source.NODE in seen.unread:
        return
    drain = context.drain
    phase = context.departure.phase
    is_out = not (plan.waits_in(Stage.CLOSE) or plan.waits_in(Stage.LEAVE_BALANCERS))
    is_out |= gate.is_out_of_balancers and drain.progress.last_look_at is not None
    is_out &= phase is Phase.EMPTYING
    holding_pod = context.holding_pod
    evictions.record_look(drain, gate, seen.pods, context.now)
    if context.departure.phase is not phase:
        context.wait(
            Wait(
                BlockerKind.LABEL,
                "",
                "the node to be cordoned and taken out of its load balancers",
                look_at=context.now,
            )
        )
    # Nothing keeps the evictor from ending the instance while load balancers still send to it.
    may_end_early = context.departure.needs_holding_pod and not (is_out or holding_pod)
    for judged in context.pods:
        if ask := gate.asks.get(judged.pod.key):
            _answer(context, gate, ask, judged, may_end_early=may_end_early)
    for pod in plan.stops:
        tracking.consent(drain, pod)
    holds_node = gate.holds_node
    until = None
    if gate.profile.deletes_node:
        for pod in seen.pods:
            deleted_at = (gate.ends_at or gate.since + FAR_AWAY) - pod.grace
            tracking.record_sparing(
                drain, pod, min(pod.spared_by_us_until or spared_until(pod), deleted_at)
            )
        if seen.node:
            holds_node, until = _hold_node(context, gate, seen.node, may_end_early=may_end_early)
    evictions.record_holds(gate, is_out=is_out, holds_node=holds_node, node_until=until)
    if gate.gave_up:
        _end_when_done(context)
    elif context.departure.phase is Phase.SOME_PODS and not (gate.asks or plan.blockers):
        _await_more(context, gate)


def _answer(context: Context, gate: Gate, ask: Ask, judged: Judged, *, may_end_early: bool) -> None:
    """Decides how the gate answers one pod's eviction, given what the other stages have planned."""
    drain = context.drain
    plan = context.plan
    pod = judged.pod
    now = context.now
    deadline = context.departure.deadline_of(ask)
    refusal = drain.state_of(pod).refusal
    # Only the evictor can evict such a pod. A failure of lastcall's own must not hold it up.
    is_beyond_us = (
        now >= refusal.since + _OWN_FAILURES_FOR
        if refusal and not refusal.by.is_budget
        else MIRROR in pod.annotations
    )
    is_over = now >= deadline or not context.can_follow_pods or is_beyond_us
    ask.may_be_owed = not (is_over or refusal) and _is_long_hold(context, gate, ask, judged)
    if is_over:
        evictions.let_through(drain, gate, pod)
        if judged.verdict.waits and context.can_follow_pods:
            tracking.expect_forcing(drain, pod)
    else:
        plan.look_by(deadline)
    if (
        pod.finished
        and may_end_early
        and not (is_over or plan.waits_in(Stage.CLOSE, BlockerKind.DEPARTURE))
    ):
        context.wait(
            Wait(
                BlockerKind.TURN,
                pod.title,
                f"{pod.title}, which is removed once the node has left its load balancers",
            )
        )
    elif pod.finished and not ask.is_owed:
        evictions.let_through(drain, gate, pod)
    # An evictor that was told yes waits for the pod to go, and a finished pod never does by itself.
    elif (
        ask.is_owed
        and (pod.finished or now >= deadline)
        and pod.title not in plan.subjects_of(Stage.REPLACE)
        and all(other.uid != pod.uid for other in plan.stops)
    ):
        plan.evict.append(pod)
        context.wait(
            Wait(BlockerKind.POD, pod.title, f"{pod.title} to be removed", look_at=context.poll())
        )
    if not ask.is_owed:
        plan.look_by(max(now + 1, ask.lapses_at or AT_THE_TICK))


def _is_long_hold(context: Context, gate: Gate, ask: Ask, judged: Judged) -> bool:
    """Whether to tell the evictor yes without evicting, so that it waits and stops asking the gate.

    lastcall then owes the eviction. So this is done only if no PodDisruptionBudget would refuse it.
    """
    surroundings = context.seen.surroundings_of(judged.pod)
    moment = ask.first_at + gate.profile.dry_run_after
    if not (judged.blocks and context.order.is_kept(judged)) or surroundings.unread:
        return False
    if context.now < moment:
        context.plan.look_by(moment)
        return False
    is_waiting = ask.is_retried or gate.profile.removes_node
    return is_waiting and not surroundings.has_spent_budget


def _hold_node(
    context: Context, gate: Gate, node: Node, *, may_end_early: bool
) -> tuple[bool, float | None]:
    """Returns whether the gate refuses Karpenter's deletion of the Node, and until when at most.

    Once the Node is deleted, Karpenter sets the exclusion label, and waits only for some pods.
    Until then, it does not stop a pod in time for that pod's grace period.
    """
    until = gate.ends_at
    graces = [
        pod.grace for pod in context.seen.pods if pod.is_live and judging.is_waited_for(gate, pod)
    ]
    if until and graces:
        until -= max(graces) + min(_DELETION_IS_RETRIED_WITHIN, (until - gate.since) / 4)
    unwaited = [
        judged.pod
        for judged in context.pods
        if judged.is_workload and judging.is_left_running(gate, judged.pod)
    ]
    # Only the end of such a pod brings its Service back, and its budget forbids an eviction.
    is_harmful = any(
        context.drain.state_of(pod).refusal and context.is_taken_down(pod) for pod in unwaited
    )
    label_waits = context.plan.waits_in(Stage.CLOSE) or context.drain.closing.is_label_deferred
    is_needed = (label_waits or unwaited or may_end_early) and not is_harmful
    ends_at = min(until or math.inf, context.drain.deadline)
    if is_needed and context.now < ends_at:
        context.plan.look_by(ends_at)
        return True, until
    if node.is_deleted or Mark.MAY_BE_DELETED in marks.marks_on(node):
        return False, until
    if gate.holds_node:  # The gate must know before a write to the Node makes Karpenter try again.
        context.wait(Wait(BlockerKind.LABEL, "", f"the {Mark.MAY_BE_DELETED}", look_at=context.now))
    else:
        context.ask_for_mark(Mark.MAY_BE_DELETED)
    return False, until


def _await_more(context: Context, gate: Gate) -> None:
    """Keeps the drain open after the last eviction, as more evictions or a reboot may follow."""
    until = max(gate.asked_at, context.drain.timing.progress_at) + _REBOOT_MAY_FOLLOW_FOR
    is_rebooting = context.seen.node and not context.seen.node.ready
    if context.now >= (until + _REBOOT_MAY_FOLLOW_FOR if is_rebooting else until):
        why = "the pods whose eviction was requested have gone, and the others stay"
        causes.end(context.drain, CauseKind.EVICTOR, why, context.now)
    else:
        context.wait(Wait(BlockerKind.DEPARTURE, "", "any more evictions", until))


def _end_when_done(context: Context) -> None:
    """Reopens a node that cluster-autoscaler gave up on, once lastcall has moved what it can."""
    is_stuck = all(blocker.kind in _WILL_NOT_END for blocker in context.plan.blockers)
    if is_stuck or context.now >= context.drain.deadline:
        why = "cluster-autoscaler has given up, and can choose the node again"
        causes.end(context.drain, CauseKind.EVICTOR, why, context.now)
        context.plan.look_by(context.now)
