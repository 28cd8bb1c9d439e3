"""The gate stage: decides the gate's answers, and ends a drain that nobody waits for."""

from lastcall.drain.context import Context
from lastcall.drain.departure import asks, causes, evictions
from lastcall.drain.model import marks, pacing
from lastcall.drain.model.cause_kinds import CauseKind
from lastcall.drain.model.departure import Phase
from lastcall.drain.model.marks import Mark
from lastcall.drain.model.observed import Node, Pod, Source
from lastcall.drain.model.plan import Wait
from lastcall.drain.model.record import Ask, Gate
from lastcall.drain.model.words import BlockerKind, Stage
from lastcall.drain.outcome import tracking
from lastcall.drain.pods import wanted
from lastcall.drain.pods.verdicts import MIRROR, Action, Judged, spared_until

_REBOOT_MAY_FOLLOW_FOR = 300.0
_OWN_FAILURES_FOR = 60.0
_DELETION_IS_RETRIED_WITHIN = 70.0  # Even if no pass writes to the Node.
_WILL_NOT_END = (BlockerKind.REFUSAL, BlockerKind.TURN)


def run(context: Context) -> None:
    gate, seen, plan = context.departure.gate, context.seen, context.plan
    if gate is None or Source.PODS in seen.unread or Source.NODE in seen.unread:
        return
    drain, now, phase = context.drain, context.now, context.departure.phase
    is_out = not (plan.waits_in(Stage.CLOSE) or plan.waits_in(Stage.LEAVE_BALANCERS))
    is_out |= gate.is_out_of_balancers and drain.progress.last_look_at is not None
    is_out &= phase is Phase.EMPTYING
    has_anchor = context.anchor is not None
    asks.record_look(drain, gate, seen.pods, now)
    if context.departure.phase is not phase:
        context.wait(Stage.GATE, Wait(BlockerKind.LABEL, "", "the node to be closed", look_at=now))
    lacks_anchor = context.departure.needs_an_anchor and not (is_out or has_anchor)
    for judged in context.pods:
        if ask := gate.asks.get(judged.pod.key):
            _answer(context, gate, ask, judged, lacks_anchor=lacks_anchor)
    for pod in seen.pods if gate.profile.deletes_node else ():
        deleted_at = (gate.ends_at or gate.since + wanted.NEVER) - pod.grace
        spared = pod.spared_by_us_until or spared_until(pod)
        tracking.record_sparing(drain, pod, min(spared, deleted_at))
    for pod in (*plan.evict, *plan.delete):
        tracking.consent(drain, pod)
    holds_node, until = gate.holds_node, None
    if gate.profile.deletes_node and seen.node is not None:
        holds_node, until = _hold_node(context, gate, seen.node, lacks_anchor=lacks_anchor)
    evictions.record_holds(gate, is_out=is_out, holds_node=holds_node, node_until=until)
    if gate.gave_up:
        _end_when_done(context)
    elif context.departure.phase is Phase.SOME_PODS and not (gate.asks or plan.blockers):
        _await_more(context, gate)


def _answer(context: Context, gate: Gate, ask: Ask, judged: Judged, *, lacks_anchor: bool) -> None:
    """Decides what becomes of one ask, beside what the stages that stop pods have planned."""
    pod, plan, now = judged.pod, context.plan, context.now
    deadline = context.departure.deadline_of(ask)
    is_over = now >= deadline or not context.can_follow_pods or _cannot_be_evicted(context, pod)
    asks.offer_dry_run(ask, is_offered=not is_over and _is_long_hold(context, gate, ask, judged))
    if is_over:
        asks.let_through(context.drain, gate, pod)
        if judged.verdict.action is Action.WAIT and context.can_follow_pods:
            tracking.expect_forcing(context.drain, pod)
    else:
        plan.look_by(deadline)
    if pod.finished and lacks_anchor and not (is_over or context.stays_in_balancers):
        text = f"{pod.title}, which is removed once the node has left its load balancers"
        context.wait(Stage.GATE, Wait(BlockerKind.TURN, pod.title, text))
    elif pod.finished and not ask.is_owed:
        asks.let_through(context.drain, gate, pod)
    # An evictor that was told yes waits for the pod to go, and a finished pod never does by itself.
    elif ask.is_owed and (pod.finished or now >= deadline) and not _is_planned(context, pod):
        plan.evict.append(pod)
        text = f"{pod.title} to be removed"
        context.wait(Stage.GATE, Wait(BlockerKind.POD, pod.title, text, look_at=context.poll()))
    if not ask.is_owed:
        plan.look_by(max(now + 1, ask.lapses_at or pacing.AT_THE_TICK))


def _is_planned(context: Context, pod: Pod) -> bool:
    """Whether another stage is stopping the pod, or handing it over."""
    plan = context.plan
    is_stopped = any(other.uid == pod.uid for other in (*plan.evict, *plan.delete))
    return is_stopped or pod.title in plan.subjects_of(Stage.REPLACE)


def _is_long_hold(context: Context, gate: Gate, ask: Ask, judged: Judged) -> bool:
    """Whether to tell the evictor yes, so that the pod no longer depends on each call of the gate.

    The gate cannot see a budget refuse the dry run, and lastcall would then owe what was refused.
    """
    around, moment = context.seen.around(judged.pod), ask.first_at + gate.profile.dry_run_after
    if not (judged.blocks and context.order.is_kept(judged)) or around.unread:
        return False
    if context.drain.state_of(judged.pod).refusal:
        return False
    if context.now < moment:
        context.plan.look_by(moment)
        return False
    is_waiting = ask.is_retried or gate.profile.removes_node
    return is_waiting and all(budget.allowed >= 1 for budget in around.budgets)


def _cannot_be_evicted(context: Context, pod: Pod) -> bool:
    """Whether only the evictor can. A failure that is lastcall's own must not hold it up."""
    refusal = context.drain.state_of(pod).refusal
    if refusal is None or refusal.by.is_budget:
        return MIRROR in pod.annotations
    return context.now >= refusal.since + _OWN_FAILURES_FOR


def _hold_node(
    context: Context, gate: Gate, node: Node, *, lacks_anchor: bool
) -> tuple[bool, float | None]:
    """Whether the Node's deletion is refused, and until when at most.

    Once the Node is deleted, Karpenter sets the exclusion label, and waits only for some pods.
    Until then, it does not stop a pod in time for that pod's grace period.
    """
    plan, until = context.plan, gate.ends_at
    graces = [
        pod.grace for pod in context.seen.pods if pod.is_live and wanted.is_waited_for(gate, pod)
    ]
    if until is not None and graces:
        until -= max(graces) + min(_DELETION_IS_RETRIED_WITHIN, (until - gate.since) / 4)
    unwaited = [
        judged.pod
        for judged in context.pods
        if judged.is_workload and wanted.is_left_running(gate, judged.pod)
    ]
    # Only the end of such a pod brings its Service back, and its budget forbids an eviction.
    is_harmful = any(
        context.drain.state_of(pod).refusal is not None and context.is_cut_off(pod)
        for pod in unwaited
    )
    label_waits = plan.waits_in(Stage.CLOSE) or context.drain.closing.is_label_deferred
    is_needed = (label_waits or unwaited or lacks_anchor) and not is_harmful
    ends_at = min(until or context.drain.deadline, context.drain.deadline)
    if is_needed and context.now < ends_at:
        plan.look_by(ends_at)
        return True, until
    if node.is_deleted or Mark.MAY_BE_DELETED in marks.marks_on(node):
        return False, until
    if gate.holds_node:  # The gate must know before a write to the Node makes Karpenter try again.
        text = f"the {Mark.MAY_BE_DELETED}"
        context.wait(Stage.GATE, Wait(BlockerKind.LABEL, "", text, look_at=context.now))
    else:
        context.ask_for_mark(Stage.GATE, Mark.MAY_BE_DELETED)
    return False, until


def _await_more(context: Context, gate: Gate) -> None:
    """Keeps the record open after the last pod, as more evictions or a reboot may follow."""
    until = max(gate.asked_at, context.drain.timing.progress_at) + _REBOOT_MAY_FOLLOW_FOR
    is_rebooting = context.seen.node is not None and not context.seen.node.ready
    if context.now >= until and not (is_rebooting and context.now < until + _REBOOT_MAY_FOLLOW_FOR):
        why = "the pods that were asked for have gone, and the others stay"
        causes.end(context.drain, CauseKind.EVICTOR, why, context.now)
    else:
        context.wait(Stage.GATE, Wait(BlockerKind.DEPARTURE, "", "any more evictions", until))


def _end_when_done(context: Context) -> None:
    """Reopens a node that cluster-autoscaler gave up on. It can then have it with no wait."""
    drain, plan = context.drain, context.plan
    is_stuck = all(blocker.kind in _WILL_NOT_END for blocker in plan.blockers)
    if is_stuck or context.now >= drain.deadline:
        why = "cluster-autoscaler has given up, and can pick it again"
        causes.end(drain, CauseKind.EVICTOR, why, context.now)
        plan.look_by(context.now)
