"""The release stage: settles the outcome once nothing is left to wait for, or time is up.

It also records what the other stages' plan would harm, and what the drain still waits for.
"""

from collections import Counter
from collections.abc import Sequence

from lastcall.clock import format_time
from lastcall.drain.balancers import memberships
from lastcall.drain.context import Context
from lastcall.drain.departure.deadline import notice_deadline
from lastcall.drain.handover import withdraw
from lastcall.drain.model import pacing
from lastcall.drain.model.departure import Holder, Phase
from lastcall.drain.model.observed import Observation
from lastcall.drain.model.plan import Plan, Wait
from lastcall.drain.model.record import Blocker, Drain
from lastcall.drain.model.words import BlockerKind, MembershipState, Outcome, Stage
from lastcall.drain.outcome import disruptions, endings, progress
from lastcall.drain.outcome.settling import record_calling_off, record_release, settle
from lastcall.drain.pods.waves import Hold
from lastcall.drain.stages import leave_balancers
from lastcall.drain.stops import exposure
from lastcall.settings import Settings

_STOPPED = "the stopped instance to be started again, or terminated"
_NOWHERE_TO_GO = "the time to cordon the node, because no other node could take its pods"
_QUICKEST_RETURN = 120.0  # Through a warm pool, into service and out again.
_LAG_IS_ROUGH_BY = 15.0  # An NLB's two minutes are an estimate, and as long as a Spot notice.
_OF_PODS = (
    BlockerKind.POD,
    BlockerKind.TURN,
    BlockerKind.LAG,
    BlockerKind.REFUSAL,
    BlockerKind.SESSION,
    BlockerKind.WORK,
)


def run(context: Context) -> None:
    drain = context.drain
    plan = context.plan
    now = context.now
    departure = context.departure
    if departure.phase is Phase.STOPPED:
        context.wait(Wait(BlockerKind.DEPARTURE, "", _STOPPED))
        progress.record_blockers(drain, plan.blockers, now)
        progress.record_stage(drain, plan.blockers, now)
        return
    if context.can_follow_pods and departure.phase is not Phase.CORDONED:
        plan.share(Counter())  # So that only the pods that will stop count as stopping.
        exposure.record_all(context)
        exposure.notice_cut_offs(context)
        withdraw.end_withdrawals(context)
    disruptions.notice_balancers(drain, now)
    if departure.phase is Phase.EMPTYING:
        _take_last_look(context)
    _record_emptiness(context)
    if context.can_follow_pods:
        progress.tell_owners(drain, context.seen, plan.blockers, now)
    progress.record_blockers(drain, plan.blockers, now)
    if plan.blockers:
        _wait_or_time_out(context)
    elif not departure.ends_when_empty:
        record_calling_off(drain, now)
    elif context.is_silent:
        _settle_empty(drain, "its kubelet stopped reporting, so its pods were not waited for", now)
    elif drain.instance.node_absent and not departure.gate:  # An evictor deletes the Node itself.
        _settle_empty(
            drain, "its Node was deleted" if drain.node else "the instance has no Node", now
        )
    else:
        _settle_empty(drain, "", now)
    plan.release = bool(drain.outcome)


def _wait_or_time_out(context: Context) -> None:
    """Goes on waiting for the blockers, or gives them up if the instance's hold is over."""
    drain = context.drain
    plan = context.plan
    now = context.now
    if context.departure.can_be_called_off:  # No hold needs releasing, whatever the time.
        for moment in context.departure.turning_points:
            if moment > now:
                plan.look_by(moment)
        progress.record_stage(drain, plan.blockers, now)
    elif now >= (end := _end_of_wait(context)):
        plan.evict = []
        plan.delete = []
        plan.notices = []
        plan.changes = []
        _time_out(drain, plan.blockers, context.settings, now)
    else:
        plan.look_by(drain.deadline if now < drain.deadline else end)
        progress.record_stage(drain, plan.blockers, now)
        if now >= drain.deadline:
            drain.warn_once(
                now,
                "overtime",
                "The deadline has passed. "
                f"The node's pods get until {format_time(end)} at most to stop",
                "Overtime",
            )


def _record_emptiness(context: Context) -> None:
    """Records whether a drain that began before any hook has emptied its node.

    The drain then waits for what its cause brings, such as the hook or the maintenance.
    """
    plan = context.plan
    departure = context.departure
    emptied_at = None
    if departure.is_early and not departure.ends_when_empty:
        if departure.phase is Phase.STANDING_BY:
            context.wait(
                Wait(BlockerKind.LATER, "", _NOWHERE_TO_GO, departure.due_from), Stage.CLOSE
            )
        elif not plan.blockers:
            if departure.phase.moves_pods:
                emptied_at = context.drain.timing.emptied_at or context.now

            context.wait(Wait(BlockerKind.DEPARTURE, "", departure.awaited))
            if departure.gate:  # The evictor's next step is near, and no event tells of it.
                plan.look_by(pacing.poll(context.now, emptied_at or context.now, share=0.25))
        elif all(blocker.kind is BlockerKind.ERROR for blocker in plan.blockers):
            return  # A failed read says nothing about that.
    context.drain.timing.emptied_at = emptied_at


def plan_unseen(drain: Drain, settings: Settings, now: float) -> Plan:
    """Plans a release without reading the cluster, for a drain that is over or out of time."""
    if drain.outcome:
        # An action that is open by now could be a second termination's, which gets its own drain.
        if (
            drain.departure.comes_back
            and now > (drain.settled_at or drain.started_at) + _QUICKEST_RETURN
        ):
            record_release(drain, now)
    elif not settle_unseen(drain, now) and drain.departure.is_overdue(now):
        notice_deadline(drain, now)
        if now >= Hold.of(drain, settings).latest:
            _time_out(drain, drain.blockers, settings, now)
    return Plan(release=drain.outcome is not None)


def needs_look_after_death(drain: Drain) -> bool:
    """Whether to read a dead node's pods once more, to learn if a Job or session ended in time."""
    is_open = not drain.outcome and drain.departure.holder is Holder.GATE
    if not (is_open and drain.instance.dead and drain.node):
        return False
    return any(state.is_work or state.is_session for state in endings.running(drain).values())


def settle_unseen(drain: Drain, now: float, last_look: Observation | None = None) -> bool:
    """Ends a drain whose instance is dead or never served. Returns whether the drain is over."""
    departure = drain.departure
    dead = drain.instance.dead
    if departure.phase is Phase.STOPPED:
        return False
    if dead and drain.timing.emptied_at and drain.node:
        _settle_empty(drain, "", now)
    elif dead and departure.gate and departure.holder is Holder.GATE:
        endings.notice_death(drain, departure.gate, last_look, now)
        _settle_empty(drain, "", now)
    elif dead:
        _settle_empty(drain, f"the instance is already {dead}", now)
    elif not departure.was_in_service:
        settle(drain, Outcome.NO_NODE, "the instance was in the warm pool, not in service", now)
    return bool(drain.outcome)


def _take_last_look(context: Context) -> None:
    """Has the balancers read again before the release, as the instance may be a target again."""
    drain = context.drain
    if not context.plan.blockers:
        if context.now < drain.deadline and memberships.begin_last_look(
            drain, context.now, context.settings.balancer_rate
        ):
            leave_balancers.run(context)
    # An error does not cancel the last look, or none might ever end.
    elif any(
        blocker.stage is not Stage.LEAVE_BALANCERS and blocker.kind is not BlockerKind.ERROR
        for blocker in context.plan.blockers
    ) or any(membership.state == MembershipState.DRAINING for membership in drain.memberships):
        memberships.cancel_last_look(drain)


def _end_of_wait(context: Context) -> float:
    """When to release a node that still has blockers: at the deadline, or once its pods stop."""
    hold = context.hold
    if any(blocker.kind in _OF_PODS for blocker in context.plan.blockers):
        return hold.latest
    if context.seen.are_pods_unread and not context.drain.progress.pods_gone_at:
        # An outage that has lasted as long as the whole hold is not about to end.
        hopeless_at = (context.drain.timing.failing_since or context.now) + hold.length
        return max(hold.deadline, min(hopeless_at, hold.deadline + hold.slack))
    return hold.deadline


def _time_out(drain: Drain, blockers: Sequence[Blocker], settings: Settings, now: float) -> None:
    if settings.at_deadline == "abandon":
        drain.result = "ABANDON"
    harmful = [blocker for blocker in blockers if not _is_harmless(drain, blocker, settings, now)]
    if harmful or not blockers:
        disruptions.record_unmet(drain, harmful, now)
    unmet = f"the deadline came while waiting for {progress.describe_blockers(blockers)}"
    if drain.forced:
        settle(drain, Outcome.FORCED, f"stopped {', '.join(drain.forced)}; {unmet}", now)
    else:
        settle(drain, Outcome.TIMED_OUT, unmet, now)


def _is_harmless(drain: Drain, blocker: Blocker, settings: Settings, now: float) -> bool:
    """Whether a Spot warning may end this wait, because no load balancer opens new flows now."""
    if not drain.departure.has_fixed_end or blocker.kind not in (
        BlockerKind.TARGET,
        BlockerKind.FLUSH,
    ):
        return False
    return all(
        memberships.new_flows_end(membership, settings) <= now + _LAG_IS_ROUGH_BY
        for membership in drain.memberships
        if membership.name == blocker.subject
    )


def _settle_empty(drain: Drain, absence: str, now: float) -> None:
    """Settles the outcome of a drain that has nothing left to wait for.

    `absence` says why the instance has no working Node, if it has none.
    """
    if drain.forced:
        settle(drain, Outcome.FORCED, f"stopped {', '.join(drain.forced)}", now)
    elif stuck := [membership.name for membership in drain.memberships if membership.given_up]:
        settle(
            drain, Outcome.TIMED_OUT, f"the instance is still registered in {', '.join(stuck)}", now
        )
    else:
        settle(
            drain,
            Outcome.NO_NODE if absence else Outcome.CLEAN,
            absence or "nothing is left to wait for",
            now,
        )
