"""The close stage: cordons and taints the Node, and labels it so that load balancers drop it.

The label waits while it would itself cause an outage, which `close_label.py` decides.
"""

from lastcall.drain.balancers import memberships
from lastcall.drain.context import Context
from lastcall.drain.departure.closing import defer_label, notice_changes, record_marks
from lastcall.drain.model import marks, pacing
from lastcall.drain.model.departure import Phase
from lastcall.drain.model.marks import Mark
from lastcall.drain.model.observed import Node, Observation, Source
from lastcall.drain.model.plan import Plan, Wait
from lastcall.drain.model.record import Drain
from lastcall.drain.model.words import BlockerKind, Stage
from lastcall.drain.outcome import disruptions
from lastcall.drain.stages.close_label import is_needed_in_balancers_again, waits_before_label
from lastcall.drain.stops import exposure
from lastcall.settings import Settings


def run(context: Context) -> None:
    seen = context.seen
    closing = context.drain.closing
    if Source.NODE in seen.unread and not closing.labelled_at:
        context.wait(context.answer(seen.unread[Source.NODE]))
    if seen.launching:
        context.drain.progress.launch_seen_at = context.now
    if not seen.node:
        return
    if (
        seen.is_last_node is None
        and context.departure.may_stand_by(context.now)
        and not closing.cordoned_at
    ):
        # The node need not go yet, and may be the last that takes pods.
        context.wait(
            context.answer("the other Nodes could not be listed", context.departure.due_from)
        )
        return
    _cordon(context, seen.node)
    if context.departure.phase is Phase.EMPTYING and not closing.labelled_at:
        waits = list(filter(context.wait, waits_before_label(context)))
        if not waits and _keeps_rule(context):
            defer_label(context.drain, context.now)
        elif not waits:
            context.ask_for_mark(Mark.LABEL)
    elif closing.is_label_deferred:
        _label_once_out(context)
    elif closing.labelled_at and is_needed_in_balancers_again(context, seen.node):
        exposure.notice_cut_offs(context)
        context.ask_for_mark(Mark.NO_LABEL)
    _notice_lost_rule(context, seen.node)
    _wait_for_new_node(context)


def plan_cordon(drain: Drain, node: Node, settings: Settings, now: float) -> Plan:
    """Plans only the cordon and the taint, which need no more than the Node to be read."""
    context = Context(drain, Observation(node), settings, now)
    _cordon(context, node)
    return context.plan


def _keeps_rule(context: Context) -> bool:
    """Whether to delay the label, as a controller would revoke a security group's rule too early.

    The AWS Load Balancer Controller does that once all nodes of a security group have the label.
    """
    is_denied = any(membership.denied for membership in context.drain.memberships)
    is_pointless = context.expects_no_successor or context.drain.closing.excluded_at
    return context.seen.holds_last_rule and not (
        is_denied or context.settings.watch_only or is_pointless
    )


def _label_once_out(context: Context) -> None:
    """Sets the delayed label that excludes the node from load balancers, once that is harmless.

    It is harmless when no node needs the security group rule that the controller will then revoke.
    """
    until = context.seen.rule_needed_until
    is_out = context.drain.scan.done and memberships.has_left_all(context.drain, context.now)
    if not _keeps_rule(context) or (is_out and context.now >= until):
        context.ask_for_mark(Mark.LABEL)
    elif is_out:
        text = "the other nodes of its security groups to leave their load balancers"
        context.wait(Wait(BlockerKind.TARGET, "", text, until), Stage.LEAVE_BALANCERS)


def _notice_lost_rule(context: Context, node: Node) -> None:
    """Marks the drain unverified if the node was excluded too early for its security group.

    The controller may then have revoked the rule that lets a load balancer's traffic in.
    """
    drain = context.drain
    now = context.now
    is_needed = now < context.seen.rule_needed_until or not memberships.has_left_all(drain, now)
    is_dropped = marks.excluded_at(node, now)
    if (
        context.seen.holds_last_rule
        and is_needed
        and is_dropped
        and not context.expects_no_successor
    ):
        why = "a controller may have revoked its security group's rule while it still sent traffic"
        for name in [membership.name for membership in drain.memberships] or ["a balancer"]:
            disruptions.record_unverified(drain, name, now, why)


def _wait_for_new_node(context: Context) -> None:
    """Waits for an instance refresh's new node, or pods would move to old nodes and move again."""
    drain = context.drain
    if drain.closing.new_node_came or not context.has_workloads:
        return
    until = min(drain.held_from + context.settings.replacement_wait, context.hold.half_time)
    if (
        context.seen.lacks_new_node
        and context.now < until
        and not (drain.orders.forcing or context.departure.has_fixed_end)
    ):
        text = "a new node of its group to be ready, so that its pods move only once"
        poll = pacing.poll(context.now, drain.started_at, least=2.0)
        context.wait(Wait(BlockerKind.NEW_NODE, drain.group, text, until, look_at=poll))
    elif context.departure.is_held:
        drain.closing.new_node_came = True


def _cordon(context: Context, node: Node) -> None:
    """Plans the cordon, and the marks that keep cluster-autoscaler away from the node.

    They harm nothing, so they wait for nothing.
    """
    drain = context.drain
    departure = context.departure
    notice_changes(drain, node, context.now)
    record_marks(drain, node, context.now)
    # With the hard taint, an updated DaemonSet's pod could not come back for hours.
    wanted = {Mark.CORDON, Mark.TAINT if Mark.CORDON in drain.failures else Mark.SOFT_TAINT}
    if (gate := departure.gate) and gate.profile.owns_cordon:
        if gate.closes and departure.can_be_called_off:
            wanted.add(Mark.EVICTORS_CORDON)  # A whole drain relies on it, even if lastcall set it.
        if departure.has_one_cause:
            wanted.remove(Mark.CORDON)  # An uncordon calls the drain off.
            if not gate.closes:
                return
    if evictor := departure.sole_evictor:
        # Under another evictor, the gate holds cluster-autoscaler too, which may be meant to remove
        # the node. Under itself, the annotation keeps it from starting over after it has given up.
        keeps_autoscaler_off = evictor.profile.picks_again
    else:
        keeps_autoscaler_off = departure.phase.moves_pods and not (
            departure.can_be_called_off and departure.is_by_autoscaler
        )
    if keeps_autoscaler_off:
        wanted.add(Mark.NO_SCALE_DOWN)
    if departure.has_left_group:
        wanted.add(Mark.NO_CAPACITY)
    for mark in wanted - marks.marks_on(node):
        context.ask_for_mark(mark, wait=mark is Mark.CORDON and not drain.closing.cordoned_at)
