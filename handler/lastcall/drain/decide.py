"""From one observation to one plan. These functions update the record that they are given."""

from lastcall.drain import balancers, closing, pacing, residents, teardown
from lastcall.drain.observed import Observation
from lastcall.drain.plan import Notice, Plan
from lastcall.drain.record import MAX_TEXT, Drain, Outcome, Stage
from lastcall.drain.verdicts import Action
from lastcall.drain.waves import Waves
from lastcall.durations import format_duration
from lastcall.settings import Settings

MAX_BLOCKERS = 100
_ORDER = list(Stage)
_SHOWN_FIRST = ("error", "refusal", "session")


def decide(drain: Drain, seen: Observation, settings: Settings, now: float) -> Plan:
    """Sets `drain.outcome` once the instance may go."""
    drain.failing_since = None
    if settle_unseen(drain, now):
        return Plan()
    judged = residents.judge_all(drain, seen.pods, settings, now)
    residents.track(drain, judged, now)

    if seen.node is not None and drain.labelled_at is None:
        plan = closing.hold_label(drain, seen, settings, now)
        if not plan.blockers:
            plan.wait(Stage.CLOSE, "label", "", "the exclusion label")
            plan.look_by(now)
        return _conclude(drain, plan, settings, now)

    plan = Plan()
    balancers.leave(drain, settings, plan, now)
    absence = ""
    if residents.is_silent(seen, now):
        absence = "its kubelet stopped reporting, so its pods were not waited for"
        plan.evict = [
            each.pod
            for each in judged
            if each.is_workload and each.verdict.action is Action.EVICT and not each.pod.kill_at
        ]
    else:
        Waves(drain, seen, settings, plan, now).decide(judged)
        if seen.node is None:
            absence = "its Node was deleted" if drain.node else "the instance has no Node"
    for each in judged:
        warning = each.verdict.warning
        if warning and drain.warn_once(now, each.pod.uid, warning, "UnknownAnnotationValue"):
            plan.notices.append(Notice(each.pod, "UnknownAnnotationValue", warning))

    if not plan.blockers and now < drain.deadline and balancers.ask_for_last_look(drain, now):
        balancers.leave(drain, settings, plan, now)
        plan.look_by(now)
    teardown.overrule_budgets(plan, seen.teardown)
    return _conclude(drain, plan, settings, now, absence)


def decide_blind(drain: Drain, error: str, settings: Settings, now: float) -> Plan:
    """When the node cannot be observed or closed, only the deadline can end its drain."""
    if settle_unseen(drain, now):
        return Plan()
    if drain.failing_since is None:
        drain.failing_since = now
        drain.note(now, f"Holding and trying again: {error}", warning=True)
    plan = Plan()
    just_closed = drain.stage is Stage.CONFIRM and drain.labelled_at is not None
    plan.wait(Stage.EVICT if just_closed else drain.stage, "error", "", f"an answer: {error}")
    if drain.labelled_at is not None:
        balancers.leave(drain, settings, plan, now)
    plan.look_by(pacing.retry(now, drain.failing_since))
    return _conclude(drain, plan, settings, now)


def settle_unseen(drain: Drain, now: float) -> bool:
    """Ends a drain that has nothing to protect, whatever Kubernetes says."""
    if drain.dead:
        drain.cut += drain.sessions.values()
        settle(drain, *_outcome(drain, f"the instance is already {drain.dead}"), now)
    elif drain.warm_pool == "leaving":
        settle(drain, Outcome.NO_NODE, "the instance was in the warm pool, not in service", now)
    return drain.outcome is not None


def settle(drain: Drain, outcome: Outcome, reason: str, now: float) -> None:
    drain.outcome, drain.reason, drain.stage = outcome, reason[: 4 * MAX_TEXT], Stage.RELEASE
    if outcome is not Outcome.TIMED_OUT:
        drain.blockers = []
    held = format_duration(now - drain.started_at)
    text = f"Releasing after {held}, {outcome}: {reason}"
    drain.note(now, text, "Released", warning=outcome not in (Outcome.CLEAN, Outcome.NO_NODE))


def _conclude(drain: Drain, plan: Plan, settings: Settings, now: float, absence: str = "") -> Plan:
    plan.blockers.sort(key=lambda each: (_ORDER.index(each.stage), each.kind not in _SHOWN_FIRST))
    drain.blockers = sorted(plan.blockers, key=lambda each: each.kind not in _SHOWN_FIRST)
    del drain.blockers[MAX_BLOCKERS:]
    if not plan.blockers:
        settle(drain, *_outcome(drain, absence), now)
    elif now >= drain.deadline:
        plan.evict, plan.delete, plan.notices = [], [], []
        if settings.at_deadline == "abandon":
            drain.result = "ABANDON"
        unmet = f"the deadline came while waiting for {_summary(plan)}"
        if drain.forced:
            settle(drain, Outcome.FORCED, f"{_forced(drain)}; {unmet}", now)
        else:
            settle(drain, Outcome.TIMED_OUT, unmet, now)
    else:
        plan.look_by(drain.deadline)
        if plan.blockers[0].stage is not drain.stage:
            drain.stage = plan.blockers[0].stage
            drain.note(now, f"Stage {drain.stage}: waiting for {_summary(plan)}", "Waiting")
    return plan


def _outcome(drain: Drain, absence: str) -> tuple[Outcome, str]:
    if drain.forced:
        return Outcome.FORCED, _forced(drain)
    if stuck := [each.name for each in drain.balancers.values() if each.given_up]:
        return Outcome.TIMED_OUT, f"the instance is still registered in {', '.join(stuck)}"
    if drain.cut:
        return Outcome.INTERRUPTED, f"something else may have cut {', '.join(drain.cut)}"
    if absence:
        return Outcome.NO_NODE, absence
    return Outcome.CLEAN, "nothing is left to wait for"


def _forced(drain: Drain) -> str:
    return f"stopped {', '.join(drain.forced)}"


def _summary(plan: Plan) -> str:
    others = sum(each.kind != "turn" for each in plan.blockers[1:])
    return plan.blockers[0].text + (f", and {others} more" if others else "")
