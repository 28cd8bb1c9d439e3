"""The close stage: cordons, taints and labels the Node.

The label waits while it would itself cause an outage: see `close_label.py`.
"""

from lastcall.drain.balancers import memberships
from lastcall.drain.context import Context
from lastcall.drain.departure.closing import defer_label, notice_changes, record_marks
from lastcall.drain.handover import successor_wait
from lastcall.drain.model import marks, pacing
from lastcall.drain.model.departure import Departure, Phase
from lastcall.drain.model.marks import Mark
from lastcall.drain.model.observed import Node, Observation, Source
from lastcall.drain.model.plan import Plan, Wait
from lastcall.drain.model.record import Drain
from lastcall.drain.model.words import BlockerKind, Stage
from lastcall.drain.outcome import unverified
from lastcall.drain.stages.close_label import is_needed_in_balancers_again, waits_before_label
from lastcall.drain.stops import exposure
from lastcall.settings import Settings


def run(context: Context) -> None:
    drain, seen = context.drain, context.seen
    if Source.NODE in seen.unread and drain.closing.labelled_at is None:
        context.wait(Stage.CLOSE, context.answer(seen.unread[Source.NODE]))
    successor_wait.record_launch(context)
    if seen.node is not None and not _wait_for_the_others(context):
        _cordon(context, seen.node)
        if context.departure.phase is Phase.EMPTYING and drain.closing.labelled_at is None:
            waits = [
                wait for wait in waits_before_label(context) if context.wait(Stage.CLOSE, wait)
            ]
            if not waits and _keeps_rule(context):
                defer_label(drain, context.now)
            elif not waits:
                context.ask_for_mark(Stage.CLOSE, Mark.LABEL)
        elif drain.closing.is_label_deferred:
            _label_once_out(context)
        elif drain.closing.labelled_at is not None and is_needed_in_balancers_again(context):
            exposure.notice_cut_offs(context)
            context.ask_for_mark(Stage.CLOSE, Mark.NO_LABEL)
        _notice_lost_rule(context, seen.node)
        _wait_for_new_node(context)


def plan_cordon(drain: Drain, node: Node, settings: Settings, now: float) -> Plan:
    """The stage's first part alone, which needs nothing but the Node."""
    context = Context(drain, Observation(node), settings, now)
    _cordon(context, node)
    return context.plan


def _keeps_rule(context: Context) -> bool:
    """Whether the label would cost a security group its rule, and lastcall can do without it."""
    drain, seen = context.drain, context.seen
    is_denied = any(membership.denied for membership in drain.balancers.values())
    is_pointless = context.expects_no_successor or drain.closing.excluded_at is not None
    return seen.holds_last_rule and not (is_denied or context.settings.watch_only or is_pointless)


def _label_once_out(context: Context) -> None:
    """Sets a deferred label once no balancer sends to a node that needs the rule."""
    drain, now, until = context.drain, context.now, context.seen.rule_needed_until
    is_out = drain.scan.done and memberships.has_left_all(drain, now)
    if not _keeps_rule(context) or (is_out and now >= until):
        context.ask_for_mark(Stage.CLOSE, Mark.LABEL)
    elif is_out:
        text = "the other nodes of its security groups to leave their load balancers"
        context.wait(Stage.LEAVE_BALANCERS, Wait(BlockerKind.TARGET, "", text, until))


def _notice_lost_rule(context: Context, node: Node) -> None:
    """Records a label or a taint that came while balancers still needed the node's rule."""
    drain, seen, now = context.drain, context.seen, context.now
    is_needed = now < seen.rule_needed_until or not memberships.has_left_all(drain, now)
    is_dropped = marks.excluded_at(node, now) is not None
    if seen.holds_last_rule and is_needed and is_dropped and not context.expects_no_successor:
        why = "a controller may have revoked its security group's rule while it still sent traffic"
        for name in [membership.name for membership in drain.balancers.values()] or ["a balancer"]:
            unverified.record(drain, name, now, why)


def _wait_for_the_others(context: Context) -> bool:
    """Adds a blocker if the node need not go, and may be the last that takes pods. Says if so."""
    drain = context.drain
    is_unknown = context.seen.is_last_node is None and context.departure.may_stand_by(context.now)
    if is_unknown and drain.closing.cordoned_at is None:
        context.wait(
            Stage.CLOSE,
            context.answer("the other Nodes could not be listed", context.departure.due_from),
        )
    return is_unknown and drain.closing.cordoned_at is None


def _wait_for_new_node(context: Context) -> None:
    """Waits for a refresh's new node. Pods would otherwise go to old ones, and move again."""
    drain, now = context.drain, context.now
    if drain.closing.new_node_came or not any(judged.is_workload for judged in context.pods):
        return
    until = min(context.hold.started_at + context.settings.replacement_wait, context.hold.half_time)
    if (
        context.seen.lacks_new_node
        and now < until
        and not (drain.orders.forcing or context.departure.has_fixed_end)
    ):
        text = "a new node of its group to be ready, so that its pods move only once"
        poll = pacing.poll(now, drain.started_at, least=2.0)
        context.wait(
            Stage.CLOSE, Wait(BlockerKind.NEW_NODE, drain.group, text, until, look_at=poll)
        )
    elif context.departure.is_held:
        drain.closing.new_node_came = True


def _cordon(context: Context, node: Node) -> None:
    """Asks for the marks that keep new pods away. These can do no harm, and never wait."""
    drain = context.drain
    notice_changes(drain, node, context.now)
    record_marks(drain, node, context.now)
    # With the hard taint, an updated DaemonSet's pod could not come back for hours.
    hard = Mark.CORDON in drain.failures
    wanted = {Mark.CORDON, Mark.TAINT if hard else Mark.SOFT_TAINT}
    gate = context.departure.gate
    if gate and gate.profile.owns_cordon and gate.closes and context.departure.can_be_called_off:
        wanted.add(Mark.EVICTORS_CORDON)  # A whole drain relies on it, even if lastcall had set it.
    if gate and gate.profile.owns_cordon and context.departure.has_one_cause:
        wanted.remove(Mark.CORDON)  # An uncordon calls the drain off.
        if not gate.closes:
            return
    if _keeps_autoscaler_off(context.departure):
        wanted.add(Mark.NO_SCALE_DOWN)
    if context.departure.has_left_group:
        wanted.add(Mark.NO_CAPACITY)
    for mark in wanted - marks.marks_on(node):
        context.ask_for_mark(
            Stage.CLOSE, mark, wait=mark is Mark.CORDON and drain.closing.cordoned_at is None
        )


def _keeps_autoscaler_off(departure: Departure) -> bool:
    """Whether cluster-autoscaler must not pick the node.

    Once it is evicting, the annotation only keeps it from beginning again after it has given up.
    Under another evictor, the gate holds it too, and it may well be meant to remove the node.
    """
    if gate := departure.sole_evictor:
        return gate.profile.picks_again
    return departure.phase.moves_pods and not (
        departure.can_be_called_off and departure.is_by_autoscaler
    )
