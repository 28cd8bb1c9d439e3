"""From when the node of an early drain must go, and whether it stays open until then."""

from lastcall.clock import format_time
from lastcall.drain.balancers import memberships
from lastcall.drain.model.observed import Observation
from lastcall.drain.model.record import Closing, Drain, Progress
from lastcall.drain.outcome import tracking
from lastcall.drain.pods import judging
from lastcall.drain.pods.stop_times import Hold
from lastcall.drain.pods.verdicts import Action
from lastcall.settings import Settings


def review(drain: Drain, seen: Observation, settings: Settings, now: float) -> None:
    """Brings both up to date, for a drain that still has a cause."""
    if not drain.departure.is_early:
        return
    _update_due_time(drain, seen, settings, now)
    stands_by = drain.progress.standing_by if seen.is_last_node is None else seen.is_last_node
    stands_by = stands_by and drain.departure.may_stand_by(now)
    if stands_by and not drain.progress.standing_by:
        drain.progress.standing_by = True
        until = (
            f" until {format_time(drain.departure.due_from)}"
            if drain.departure.has_deadline
            else ""
        )
        drain.note(now, f"No other node could take its pods, so it stays open{until}", "StandingBy")
    elif drain.progress.standing_by and not stands_by:
        due = drain.progress.due_at, drain.progress.due_for
        start_over(drain, now)
        drain.progress.due_at, drain.progress.due_for = due


def start_over(drain: Drain, now: float) -> None:
    """Has the stages begin again. A node that was open may have new pods and new balancers."""
    drain.closing = Closing()
    drain.progress = Progress()
    tracking.forget_refusals(drain)
    memberships.read_all_again(drain, now)


def make_due(drain: Drain, now: float) -> None:
    """Starts the short waits, for a node that must go from now on. An operator's run on."""
    drain.progress.due_at = (
        min(drain.progress.due_at or now, now) if drain.departure.is_urgent else now
    )


def _update_due_time(drain: Drain, seen: Observation, settings: Settings, now: float) -> None:
    """Works out when the node must go. Once that has come it stays, unless the deadline moves."""
    has_come = drain.progress.due_at is not None and now >= drain.progress.due_at
    if drain.departure.is_urgent or drain.orders.forcing or seen.teardown_in_force(now):
        drain.progress.due_at = min(drain.progress.due_at or now, now)
    elif not drain.departure.has_deadline:
        drain.progress.due_at = None
    elif not has_come or drain.progress.due_for != drain.deadline:
        drain.progress.due_at = max(now, _latest_safe_time(drain, seen, settings, now))
    drain.progress.due_for = drain.deadline


def _latest_safe_time(drain: Drain, seen: Observation, settings: Settings, now: float) -> float:
    """The last start that leaves room for a successor, the balancers and each grace period."""
    judged = [judging.judge_pod(pod, settings, now) for pod in seen.pods if pod.is_live]
    evicted = [entry for entry in judged if entry.verdict.action is Action.EVICT]
    first_stop = min([drain.deadline, *Hold.of(drain, settings).stop_times(evicted).values()])
    leaving_takes = max(memberships.time_to_leave(drain, settings), settings.nlb_min_drain)
    return first_stop - leaving_takes - settings.replacement_wait
