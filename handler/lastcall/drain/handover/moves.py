"""What the three stages that stop pods share: from the order of the waves to a plan."""

from collections.abc import Iterable
from dataclasses import replace

from lastcall.clock import format_time
from lastcall.drain.balancers import memberships
from lastcall.drain.context import Context
from lastcall.drain.handover import later
from lastcall.drain.handover.successor_wait import why_given_up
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
    is_done = context.drain.forcing or context.now >= context.hold.half_time
    return context.seen.queued and not is_done


def add_move(context: Context, stage: Stage, judged: Judged, move: Move) -> None:
    """Adds the move's effect and its blocker to the plan, and says when to look again."""
    drain, plan, now, pod = context.drain, context.plan, context.now, judged.pod
    plan.wait(
        stage, move.kind, pod.title, move.text, move.until, cause=move.cause, refuser=move.refuser
    )
    if move.forced:
        tracking.decide_to_force(drain, pod)
    if move.stop is Stop.DELETE:
        plan.delete.append(pod)
    elif move.stop is Stop.EVICT and context.must_ask_first(pod):
        plan.changes.append(Change(PodStep.ASK, pod))
    elif move.stop is Stop.EVICT:
        # On a node that is known to leave, a pod waits for no retry that may come too late.
        pause = drain.gate.profile.retry if drain.gate else 0.0
        is_late = now + pause >= context.order.stop_times[pod.uid]
        is_hurried = is_late and not context.departure.only_prepares
        plan.evict.append(replace(pod, is_left_to_evictor=False) if is_hurried else pod)

    if pod.kill_at is not None:
        plan.look_by(min(pacing.poll(now, drain.progress_at), pod.kill_at + STUCK_AFTER))
        return
    if move.until is not None and move.until > now:
        plan.look_by(move.until)
    if move.stop is not None:
        plan.look_by(pacing.poll(now, drain.progress_at if pod.uid in drain.refusals else now))
    elif move.kind in (BlockerKind.SESSION, BlockerKind.WORK):
        plan.look_by(pacing.poll_session(now, drain))
        plan.look_by(judged.verdict.until or pacing.AT_THE_TICK)
        if context.departure.has_deadline and move.until is not None:
            _announce(context, pod, move.until)
    elif context.seen.queued or context.seen.unread:
        plan.look_by(pacing.poll(now, drain.started_at))


def _goes_after(context: Context, judged: Judged, order: PodOrder) -> str | None:
    """What must be over in the other stages before a pod may be evicted."""
    drain, seen, plan, pod = context.drain, context.seen, context.plan, judged.pod
    if drain.cordoned_at is None and not drain.node_absent:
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
    stays_in = drain.kept_open or context.plan.waits_in(Stage.CLOSE, BlockerKind.LATER)
    if stays_in and pod.ready and any(service.selects(pod) for service in seen.services):
        return True  # The label has cut off no Service yet.
    is_dropped = context.is_dropped_by_evictor and judged.is_workload and drain.scan.done
    if is_dropped and settings.order != "strict":
        ends = (memberships.new_flows_end(known, settings) for known in drain.balancers.values())
        if max(ends, default=0.0) <= context.now + pod.pre_stop:
            return False  # It gets no more requests from outside, so its replacement is needed.
    is_replaced = bool(pod.detached) and not why_given_up(drain, pod)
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
    has_own_expired = spares and until > 0 and not pod.is_spared_by_us
    if pod.annotations.get(STOP_AT) != when or has_own_expired:
        text = f"Node {context.drain.node} is leaving. This pod will be stopped at {when}."
        context.plan.notices.append(PodNotice(pod, "StopScheduled", text, when, spares))
