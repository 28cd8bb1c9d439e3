"""Turns the order of the waves into a plan: which pods are evicted or deleted in this pass.

The stages that stop pods share this. Besides its wave, a pod may have to wait for another stage,
such as for its node to leave the load balancers.
"""

from dataclasses import replace

from lastcall.clock import format_time
from lastcall.drain.balancers import memberships
from lastcall.drain.context import Context
from lastcall.drain.model import pacing
from lastcall.drain.model.departure import Phase
from lastcall.drain.model.observed import Pod, Source
from lastcall.drain.model.pacing import AT_THE_TICK
from lastcall.drain.model.plan import Change, PodNotice, PodStep
from lastcall.drain.model.teardown_marker import is_controller
from lastcall.drain.model.words import BlockerKind, Stage
from lastcall.drain.outcome import tracking
from lastcall.drain.pods.judging import STUCK_AFTER
from lastcall.drain.pods.verdicts import STOP_AT, Wave, spared_until
from lastcall.drain.pods.waves import Move, Stop, goes_after_balancers, left_for_later
from lastcall.drain.stops import exposure
from lastcall.drain.stops.pod_view import PodView

_ASKS_COME_IN = 2.0  # kubectl sends its evictions side by side, and each reaches a pass alone.


def next_moves(context: Context, *wanted: Wave) -> list[tuple[PodView, Move]]:
    """Decides whether to stop each pod of these waves whose handover is over."""
    being_replaced = context.plan.subjects_of(Stage.REPLACE)
    moves = []
    for judged in context.blocking_pods:
        if judged.verdict.wave in wanted and judged.pod.title not in being_replaced:
            view = PodView(context, judged)
            move = next_move(view)
            if move.stop and not move.forced and (reason := exposure.reason_to_leave(view)):
                move = left_for_later(judged.pod, reason, context.departure.due_from)
            moves.append((view, move))
    return moves


def next_move(view: PodView) -> Move:
    """Decides whether to stop the pod now, given its wave of evictions and the other stages."""
    return view.context.order.move(view.judged, _awaited_stage(view))


def is_queued(context: Context) -> bool:
    """Whether the drain lets older drains of its group go first, for half of its hold at most."""
    return (
        context.seen.queued
        and not context.drain.orders.forcing
        and context.now < context.hold.half_time
    )


def add_move(view: PodView, move: Move) -> None:
    """Adds a pod's eviction or deletion, and the wait for that pod, to the plan."""
    context = view.context
    pod = view.pod
    plan_stop(view, move)
    context.wait(replace(move, look_at=_next_look(view, move)))
    if move.kind in (BlockerKind.SESSION, BlockerKind.WORK):
        if context.departure.has_deadline and move.until:
            _announce(context, pod, move.until)
        if pod.is_operators and context.is_due and view.drain.closing.cordoned_at:
            # Such a pod may end only once an eviction has told its operator to move it.
            context.plan.changes.append(Change(PodStep.TELL_OPERATOR, pod))


def plan_stop(view: PodView, move: Move) -> None:
    """Adds a pod's eviction or deletion to the plan, if the decision was to stop the pod."""
    drain = view.drain
    plan = view.context.plan
    pod = view.pod
    if move.forced:
        tracking.expect_forcing(drain, pod)
    if move.stop is Stop.DELETE:
        plan.delete.append(pod)
    elif move.stop and view.must_ask_first:
        plan.changes.append(Change(PodStep.ASK, pod))
    elif move.stop:
        # On a node that is known to leave, a pod waits for no retry that may come too late.
        pause = drain.gate.profile.retry if drain.gate else 0.0
        is_hurried = view.now + pause >= view.stop_at and not drain.departure.only_prepares
        plan.evict.append(replace(pod, is_left_to_evictor=False) if is_hurried else pod)


def _next_look(view: PodView, move: Move) -> float:
    context = view.context
    if view.pod.kill_at:
        return min(context.poll(), view.pod.kill_at + STUCK_AFTER)
    if move.stop:
        return context.poll(None if view.state.refusal else view.now)
    if move.kind in (BlockerKind.SESSION, BlockerKind.WORK):
        return min(
            pacing.poll_session(view.now, view.drain), view.judged.verdict.until or AT_THE_TICK
        )
    return (
        context.poll(view.drain.started_at)
        if context.seen.queued or context.seen.unread
        else AT_THE_TICK
    )


def _awaited_stage(view: PodView) -> str | None:
    """Names what must be over in the other stages before the pod is evicted, or returns None."""
    context = view.context
    drain = view.drain
    pod = view.pod
    seen = context.seen
    plan = context.plan
    if not (drain.closing.cordoned_at or drain.instance.node_absent):
        return "the node is cordoned"
    if context.departure.phase is Phase.SOME_PODS:
        asks_end = context.departure.due_from + _ASKS_COME_IN
        if view.now < asks_end or seen.is_behind:
            plan.look_by(asks_end)
            return "the node's other evictions have been requested"
        if not drain.scan.done and seen.local_services(pod):
            return "the search for the node's load balancers"
    # An unready pod may be the very successor that is awaited, on the wrong node.
    if pod.ready and plan.waits_in(Stage.CLOSE, BlockerKind.REPLACEMENT, BlockerKind.SCAN):
        return "its load balancers have a target on another node"
    if view.judged.is_workload and plan.waits_in(Stage.CLOSE, BlockerKind.NEW_NODE):
        return "a new node is ready"
    if view.judged.is_workload and is_queued(context):
        return "older drains of its group (LASTCALL_MAX_PARALLEL)"
    if (
        Source.TEARDOWN in seen.unread
        and is_controller(pod)
        and not context.has_given_up(Source.TEARDOWN)
    ):
        return "lastcall knows whether a teardown needs the pod"
    # The close stage waits for the departure once it has decided to set no label.
    is_leaving = plan.waits_in(Stage.LEAVE_BALANCERS) and not plan.waits_in(
        Stage.CLOSE, BlockerKind.DEPARTURE
    )
    if _goes_after_balancers(view) and is_leaving:
        # After a Spot warning, a wait that cannot end in time would only cost the pod its grace.
        ends = (
            memberships.expected_end(membership, view.settings, view.now)
            for membership in drain.memberships
        )
        if not context.departure.has_fixed_end or max(ends, default=0.0) <= view.stop_at:
            return "the node has left its load balancers"
    return "the volumes are detached" if plan.waits_in(Stage.VOLUMES) else None


def _goes_after_balancers(view: PodView) -> bool:
    context = view.context
    drain = view.drain
    pod = view.pod
    seen = view.context.seen
    # Without the list of Services, any pod may be behind a Local Service.
    if context.holding_pod is pod or seen.are_services_unread:
        return True
    stays_in = drain.closing.kept_open or context.plan.waits_in(Stage.CLOSE, BlockerKind.LATER)
    if stays_in and pod.ready and seen.local_services(pod):
        return True  # The label has cut off no Service yet.
    if (
        context.is_dropped_by_evictor
        and view.judged.is_workload
        and drain.scan.done
        and view.settings.order != "strict"
        and all(
            memberships.new_flows_end(membership, view.settings) <= view.now + pod.pre_stop
            for membership in drain.memberships
        )
    ):
        return False  # The pod gets no more requests from outside, so its replacement is needed.
    is_replaced = bool(pod.detached) and not drain.why_no_successor(pod)
    return goes_after_balancers(pod, seen, view.settings, has_successor_coming=is_replaced)


def _announce(context: Context, pod: Pod, stop_at: float) -> None:
    """Plans an Event and an annotation that tell the pod's users when it will be stopped."""
    when = format_time(stop_at)
    gate = context.departure.gate
    until = spared_until(pod)
    # With a do-not-disrupt, Karpenter stops asking, so the pod no longer depends on the gate.
    spares = bool(gate and gate.profile.deletes_node) and until <= context.now
    has_own_expired = spares and until and not pod.spared_by_us_until
    if pod.annotations.get(STOP_AT) != when or has_own_expired:
        text = f"Node {context.drain.node} is leaving. This pod will be stopped at {when}."
        context.plan.notices.append(PodNotice(pod, "StopScheduled", text, when, spares))
