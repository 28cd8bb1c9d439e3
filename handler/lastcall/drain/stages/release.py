"""The release stage: settles the outcome once nothing is left to wait for, or time is up."""

from collections.abc import Sequence

from lastcall.clock import format_time
from lastcall.drain.balancers import memberships
from lastcall.drain.context import Context
from lastcall.drain.departure import causes
from lastcall.drain.departure.deadline import notice_deadline
from lastcall.drain.handover import withdraw
from lastcall.drain.model import pacing
from lastcall.drain.model.departure import Holder, Phase
from lastcall.drain.model.observed import Observation, Source
from lastcall.drain.model.plan import Plan, Wait
from lastcall.drain.model.record import Blocker, Drain
from lastcall.drain.model.words import BlockerKind, MembershipState, Outcome, Stage
from lastcall.drain.outcome import disruptions, endings, owners, progress, slips
from lastcall.drain.outcome.settling import record_calling_off, record_release, settle
from lastcall.drain.pods import judging
from lastcall.drain.pods.allowances import Allowances
from lastcall.drain.pods.stop_times import Hold
from lastcall.drain.stages import leave_balancers
from lastcall.drain.stops import exposure
from lastcall.settings import Settings

_STOPPED = "the stopped instance to be started again, or terminated"
_NOWHERE_TO_GO = "closing the node: no other could take its pods"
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
    drain, plan, now = context.drain, context.plan, context.now
    if context.departure.phase is Phase.STOPPED:
        context.wait(Stage.RELEASE, Wait(BlockerKind.DEPARTURE, "", _STOPPED))
        progress.record_blockers(drain, plan.blockers, now)
        progress.record_stage(drain, plan.blockers, now)
        return
    if context.can_follow_pods and context.departure.phase is not Phase.CORDONED:
        Allowances().trim(plan)  # So that only the pods that will stop count as stopping.
        exposure.record_all(context)
        exposure.notice_cut_offs(context)
        withdraw.end_withdrawals(context)
    disruptions.notice_balancers(drain, now)
    if context.departure.phase is Phase.EMPTYING:
        _take_last_look(context)
    _record_emptiness(context)
    if context.can_follow_pods:
        owners.notice(drain, context.seen, plan.blockers, now)
    progress.record_blockers(drain, plan.blockers, now)
    if context.departure.ends_when_empty and not plan.blockers:
        settle(drain, *_outcome(drain, _absence(context)), now)
    elif context.departure.can_be_called_off:
        _await_departure(context)
    elif now >= (end := _end_of_wait(context)):
        plan.evict, plan.delete, plan.notices, plan.changes = [], [], [], []
        _time_out(drain, plan.blockers, context.settings, now)
    else:
        plan.look_by(drain.deadline if now < drain.deadline else end)
        _record_wait(drain, plan.blockers, end, now)
    plan.release = drain.outcome is not None


def _record_emptiness(context: Context) -> None:
    """Has an early drain with nothing else to wait for, wait for what comes of its causes."""
    drain, plan = context.drain, context.plan
    if not context.departure.is_early or context.departure.ends_when_empty:
        drain.timing.emptied_at = None
    elif context.departure.phase is Phase.STANDING_BY:
        drain.timing.emptied_at = None
        context.wait(
            Stage.CLOSE, Wait(BlockerKind.LATER, "", _NOWHERE_TO_GO, context.departure.due_from)
        )
    elif not plan.blockers:
        drain.timing.emptied_at = (
            (drain.timing.emptied_at or context.now) if context.departure.phase.moves_pods else None
        )
        context.wait(Stage.RELEASE, Wait(BlockerKind.DEPARTURE, "", causes.awaited(drain)))
        if context.departure.gate:  # Its next step is near, and no event tells of it.
            plan.look_by(
                pacing.poll(context.now, drain.timing.emptied_at or context.now, share=0.25)
            )
    elif any(blocker.kind is not BlockerKind.ERROR for blocker in plan.blockers):
        drain.timing.emptied_at = None


def _await_departure(context: Context) -> None:
    """Waits on, whatever the time, or ends a called-off drain. No hold needs releasing."""
    drain, plan, now = context.drain, context.plan, context.now
    if not plan.blockers:
        record_calling_off(drain, now)
        return
    for moment in context.departure.turning_points:
        if moment > now:
            plan.look_by(moment)
    progress.record_stage(drain, plan.blockers, now)


def plan_unseen(drain: Drain, settings: Settings, now: float) -> Plan:
    """Releases a drain that is settled, dead or out of time. It needs no look at the cluster."""
    if drain.outcome is not None:
        if _may_have_come_back(drain, now):
            record_release(drain, now)
    elif not settle_unseen(drain, now) and drain.departure.is_overdue(now):
        notice_deadline(drain, now)
        if now >= Hold.of(drain, settings).latest:
            _time_out(drain, drain.blockers, settings, now)
    return Plan(release=drain.outcome is not None)


def needs_look_after_death(drain: Drain) -> bool:
    """Whether a last look may show that work or a session had ended, just before the instance."""
    is_open = drain.outcome is None and drain.departure.holder is Holder.GATE
    if not (is_open and drain.instance.dead and drain.node):
        return False
    return any(state.is_work or state.is_session for state in endings.running(drain).values())


def settle_unseen(drain: Drain, now: float, last_look: Observation | None = None) -> bool:
    """Ends a drain that has nothing to protect, whatever Kubernetes says."""
    if drain.departure.phase is Phase.STOPPED:
        return False
    if drain.instance.dead and drain.timing.emptied_at is not None and drain.node:
        settle(drain, *_outcome(drain, ""), now)
    elif drain.instance.dead and drain.departure.holder is Holder.GATE:
        slips.notice_death(drain, last_look, now)
        settle(drain, *_outcome(drain, ""), now)
    elif drain.instance.dead:
        settle(drain, *_outcome(drain, f"the instance is already {drain.instance.dead}"), now)
    elif not drain.departure.was_in_service:
        settle(drain, Outcome.NO_NODE, "the instance was in the warm pool, not in service", now)
    return drain.outcome is not None


def _may_have_come_back(drain: Drain, now: float) -> bool:
    """Whether an open action could be a second termination's. If so, it gets a drain of its own."""
    settled_at = drain.settled_at or drain.started_at
    return drain.departure.comes_back and now > settled_at + _QUICKEST_RETURN


def _take_last_look(context: Context) -> None:
    drain, plan = context.drain, context.plan
    if not plan.blockers:
        rate = context.settings.balancer_rate
        if context.now < drain.deadline and memberships.begin_last_look(drain, context.now, rate):
            leave_balancers.run(context)
    elif any(map(_outlasts_last_look, plan.blockers)) or any(
        membership.state == MembershipState.DRAINING for membership in drain.balancers.values()
    ):
        memberships.cancel_last_look(drain)


def _outlasts_last_look(blocker: Blocker) -> bool:
    """Whether it cancels the last look. An error does not, or no last look might ever end."""
    return blocker.stage is not Stage.LEAVE_BALANCERS and blocker.kind is not BlockerKind.ERROR


def _end_of_wait(context: Context) -> float:
    """The deadline, unless pods would then die without SIGTERM or their grace period."""
    drain, hold = context.drain, context.hold
    if any(blocker.kind in _OF_PODS for blocker in context.plan.blockers):
        return hold.latest
    if Source.PODS in context.seen.unread and drain.progress.pods_gone_at is None:
        # An outage that has lasted as long as the whole hold is not about to end.
        hopeless_at = (drain.timing.failing_since or context.now) + hold.length
        return max(hold.deadline, min(hopeless_at, hold.deadline + hold.slack))
    return hold.deadline


def _record_wait(drain: Drain, blockers: Sequence[Blocker], end: float, now: float) -> None:
    progress.record_stage(drain, blockers, now)
    if now >= drain.deadline:
        text = f"Past the deadline. Its pods get until {format_time(end)} at most to stop"
        drain.warn_once(now, "overtime", text, "Overtime")


def _time_out(drain: Drain, blockers: Sequence[Blocker], settings: Settings, now: float) -> None:
    if settings.at_deadline == "abandon":
        drain.result = "ABANDON"
    harmful = [blocker for blocker in blockers if not _is_harmless(drain, blocker, settings, now)]
    if harmful or not blockers:
        disruptions.record_unmet(drain, harmful, now)
    unmet = f"the deadline came while waiting for {progress.summary(blockers)}"
    if drain.forced:
        settle(drain, Outcome.FORCED, f"{_forced(drain)}; {unmet}", now)
    else:
        settle(drain, Outcome.TIMED_OUT, unmet, now)


def _is_harmless(drain: Drain, blocker: Blocker, settings: Settings, now: float) -> bool:
    """Whether a Spot notice may end that wait. It is shorter than the usual delay."""
    if not drain.departure.has_fixed_end or blocker.kind not in (
        BlockerKind.TARGET,
        BlockerKind.FLUSH,
    ):
        return False
    return all(
        memberships.new_flows_end(membership, settings) <= now + _LAG_IS_ROUGH_BY
        for membership in drain.balancers.values()
        if membership.name == blocker.subject
    )


def _absence(context: Context) -> str:
    if judging.is_silent(context.seen, context.now):
        return "its kubelet stopped reporting, so its pods were not waited for"
    # An evictor deletes the Node once it is done.
    if context.drain.instance.node_absent and not context.departure.gate:
        return "its Node was deleted" if context.drain.node else "the instance has no Node"
    return ""


def _outcome(drain: Drain, absence: str) -> tuple[Outcome, str]:
    if drain.forced:
        return Outcome.FORCED, _forced(drain)
    if stuck := [membership.name for membership in drain.balancers.values() if membership.given_up]:
        return Outcome.TIMED_OUT, f"the instance is still registered in {', '.join(stuck)}"
    if absence:
        return Outcome.NO_NODE, absence
    return Outcome.CLEAN, "nothing is left to wait for"


def _forced(drain: Drain) -> str:
    return f"stopped {', '.join(drain.forced)}"
