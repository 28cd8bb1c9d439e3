"""What the three stages that stop pods share: from the order of the waves to a plan."""

from collections.abc import Iterable
from dataclasses import replace

from lastcall.clock import format_time
from lastcall.drain.balancers import memberships
from lastcall.drain.context import Context
from lastcall.drain.model import pacing, teardown_marker
from lastcall.drain.model.departure import Phase
from lastcall.drain.model.observed import Pod, Source
from lastcall.drain.model.plan import Change, PodNotice, PodStep
from lastcall.drain.model.words import BlockerKind, Stage
from lastcall.drain.outcome import tracking
from lastcall.drain.pods import waves
from lastcall.drain.pods.judging import STUCK_AFTER
from lastcall.drain.pods.verdicts import STOP_AT, Judged, Wave, spared_until
from lastcall.drain.pods.waves import Move, PodOrder, Stop, goes_after_balancers
from lastcall.drain.stops import later

_ASKS_COME_IN = 2.0  # kubectl sends them side by side, and each reaches a pass alone.


def next_moves(context: Context, wanted: Iterable[Wave]) -> list[tuple[Judged, Move]]:
    """The move of each pod in these waves that the replace stage is done with."""
    being_replaced = context.plan.subjects_of(Stage.REPLACE)
    return [
        (judged, _unless_harmful(context, judged, next_move(context, judged)))
        for judged in context.blocking_pods
        if judged.verdict.wave in wanted and judged.pod.title not in being_replaced
    ]


def next_move(context: Context, judged: Judged) -> Move:
    return context.order.move(judged, _goes_after(context, judged, context.order))


def _unless_harmful(context: Context, judged: Judged, move: Move) -> Move:
    if move.stop and not move.forced and (reason := later.reason_to_leave(context, judged)):
        return waves.later(judged.pod, reason, context.departure.due_from)
    return move


def is_queued(context: Context) -> bool:
    """Whether it lets older drains go first. That ends in time for it to respect its budgets."""
    is_done = context.drain.orders.forcing or context.now >= context.hold.half_time
    return context.seen.queued and not is_done


def add_move(context: Context, stage: Stage, judged: Judged, move: Move) -> None:
    """Adds the move's effect and its wait to the plan."""
    pod = judged.pod
    plan_stop(context, pod, move)
    context.wait(stage, replace(move, look_at=_next_look(context, judged, move)))
    is_kept = move.kind in (BlockerKind.SESSION, BlockerKind.WORK)
    if is_kept and context.departure.has_deadline and move.until is not None:
        _announce(context, pod, move.until)
    if is_kept and pod.is_operators and context.is_due and context.drain.closing.cordoned_at:
        # Such a pod may end only once an eviction has told its operator to move it.
        context.plan.changes.append(Change(PodStep.TELL_OPERATOR, pod))


def plan_stop(context: Context, pod: Pod, move: Move) -> None:
    drain, plan = context.drain, context.plan
    if move.forced:
        tracking.expect_forcing(drain, pod)
    if move.stop is Stop.DELETE:
        plan.delete.append(pod)
    elif move.stop is Stop.EVICT and context.must_ask_first(pod):
        plan.changes.append(Change(PodStep.ASK, pod))
    elif move.stop is Stop.EVICT:
        # On a node that is known to leave, a pod waits for no retry that may come too late.
        pause = drain.gate.profile.retry if drain.gate else 0.0
        is_late = context.now + pause >= context.order.stop_times[pod.uid]
        is_hurried = is_late and not context.departure.only_prepares
        plan.evict.append(replace(pod, is_left_to_evictor=False) if is_hurried else pod)


def _next_look(context: Context, judged: Judged, move: Move) -> float:
    drain, pod = context.drain, judged.pod
    if pod.kill_at is not None:
        return min(context.poll(), pod.kill_at + STUCK_AFTER)
    if move.stop is not None:
        return context.poll(None if drain.state_of(pod).refusal else context.now)
    if move.kind in (BlockerKind.SESSION, BlockerKind.WORK):
        verdict_ends = judged.verdict.until or pacing.AT_THE_TICK
        return min(pacing.poll_session(context.now, drain), verdict_ends)
    is_waiting = context.seen.queued or context.seen.unread
    return context.poll(drain.started_at) if is_waiting else pacing.AT_THE_TICK


def _goes_after(context: Context, judged: Judged, order: PodOrder) -> str | None:
    """What must be over in the other stages before a pod may be evicted."""
    drain, seen, plan, pod = context.drain, context.seen, context.plan, judged.pod
    if drain.closing.cordoned_at is None and not drain.instance.node_absent:
        return "the node is cordoned"
    if context.departure.phase is Phase.SOME_PODS:
        asks_end = context.departure.due_from + _ASKS_COME_IN
        if context.now < asks_end or seen.is_behind:
            plan.look_by(asks_end)
            return "its evictor's other requests have come in"
        if not drain.scan.done and any(service.selects(pod) for service in seen.services):
            return "the search for the node's load balancers"
    # One that is not ready may be the very successor that is awaited, on the wrong node.
    if pod.ready and plan.waits_in(Stage.CLOSE, BlockerKind.REPLACEMENT, BlockerKind.SCAN):
        return "its load balancers have another way in"
    if judged.is_workload and plan.waits_in(Stage.CLOSE, BlockerKind.NEW_NODE):
        return "a new node is ready"
    if judged.is_workload and is_queued(context):
        return "older drains of its group (LASTCALL_MAX_PARALLEL)"
    may_be_needed = Source.TEARDOWN in seen.unread and teardown_marker.is_controller(pod)
    if may_be_needed and not context.has_given_up(Source.TEARDOWN):
        return "it is known whether a teardown needs it"
    if (
        _goes_after_balancers(context, judged)
        and not context.stays_in_balancers
        and plan.waits_in(Stage.LEAVE_BALANCERS)
        and _can_leave_by(context, order.stop_times[pod.uid])
    ):
        return "the node has left its load balancers"
    if plan.waits_in(Stage.VOLUMES):
        return "the volumes are detached"
    return None


def _goes_after_balancers(context: Context, judged: Judged) -> bool:
    drain, seen, settings, pod = context.drain, context.seen, context.settings, judged.pod
    # Without the list of Services, any pod may be behind a Local one.
    if context.anchor is pod or Source.SERVICES in seen.unread:
        return True
    stays_in = drain.closing.kept_open or context.plan.waits_in(Stage.CLOSE, BlockerKind.LATER)
    if stays_in and pod.ready and any(service.selects(pod) for service in seen.services):
        return True  # The label has cut off no Service yet.
    is_dropped = context.is_dropped_by_evictor and judged.is_workload and drain.scan.done
    if is_dropped and settings.order != "strict":
        ends = (memberships.new_flows_end(known, settings) for known in drain.balancers.values())
        if max(ends, default=0.0) <= context.now + pod.pre_stop:
            return False  # It gets no more requests from outside, so its replacement is needed.
    is_replaced = bool(pod.detached) and not drain.why_no_successor(pod)
    return goes_after_balancers(pod, seen, settings, has_successor_coming=is_replaced)


def _can_leave_by(context: Context, stop_at: float) -> bool:
    """Whether the balancers let go by then. After a Spot warning, a hopeless wait costs time."""
    return not context.departure.has_fixed_end or all(
        memberships.expected_end(membership, context.settings, context.now) <= stop_at
        for membership in context.drain.balancers.values()
    )


def _announce(context: Context, pod: Pod, stop_at: float) -> None:
    when = format_time(stop_at)
    # Karpenter then stops asking, so the pod no longer depends on each call of the gate.
    gate = context.departure.gate
    until = spared_until(pod)
    spares = bool(gate and gate.profile.deletes_node) and until <= context.now
    has_own_expired = spares and until > 0 and not pod.spared_by_us_until
    if pod.annotations.get(STOP_AT) != when or has_own_expired:
        text = f"Node {context.drain.node} is leaving. This pod will be stopped at {when}."
        context.plan.notices.append(PodNotice(pod, "StopScheduled", text, when, spares))
