"""A drain's two times: its deadline, and its due time, from which the node must go.

A node that a hook holds is due at once. A drain that began early, as for maintenance, harms nothing
until its due time. `pods/waves.py` works back from the deadline to each pod's stop.
"""

import math

from lastcall.clock import format_time
from lastcall.drain.balancers import memberships
from lastcall.drain.model.departure import Phase
from lastcall.drain.model.observed import Observation
from lastcall.drain.model.record import Closing, Drain, Progress
from lastcall.drain.model.words import BlockerKind, CauseKind
from lastcall.drain.outcome import tracking
from lastcall.drain.pods import judging
from lastcall.drain.pods.waves import Hold
from lastcall.durations import FAR_AWAY
from lastcall.settings import Settings

_WARNING = 30 * 60.0


def lower_ceiling(drain: Drain, ceiling: float) -> None:
    """Lowers the latest time to which the drain's deadline can be moved."""
    drain.ceiling = min(drain.ceiling, ceiling)
    drain.deadline = min(drain.deadline, drain.ceiling)


def set_early_deadline(drain: Drain, now: float) -> None:
    """Sets the deadline of a drain with no lifecycle hook to the earliest that its causes have."""
    deadlines = [cause.deadline for cause in drain.causes.values() if cause.deadline is not None]
    if deadlines and (drain.timing.open_ended or now >= drain.deadline):
        drain.timing.held_from = now
    ceilings = (cause.ceiling for cause in drain.causes.values())
    drain.ceiling = min([drain.started_at + FAR_AWAY, *filter(None, ceilings)])
    drain.deadline = min([drain.ceiling, *deadlines])
    drain.timing.open_ended = not deadlines


def begin_hold(drain: Drain, hold: float, now: float) -> None:
    """Gives an early drain its usual deadline, now that its instance is certain to leave.

    A nearer deadline stays, and so does a deadline that an operator chose.
    """
    own = [cause for cause in drain.causes.values() if cause.deadline == drain.deadline]
    is_chosen = any(cause.chosen for cause in own)
    if now >= drain.deadline or not (is_chosen or drain.deadline <= now + hold):
        drain.deadline = now + hold
        drain.timing.held_from = now
        drain.progress.overtime_from = None
    elif not is_chosen and own and all(cause.kind is CauseKind.MAINTENANCE for cause in own):
        drain.timing.usual_deadline = now + hold
    drain.timing.open_ended = False


def fit_before_maintenance(drain: Drain) -> None:
    """Moves the drain's deadline to before the first maintenance window that EC2 has scheduled.

    If no window is scheduled any more, the deadline moves back.
    """
    usual = drain.timing.usual_deadline = drain.timing.usual_deadline or drain.deadline
    windows = (
        cause.deadline or usual
        for cause in drain.causes.values()
        if cause.kind is CauseKind.MAINTENANCE and not cause.chosen
    )
    drain.deadline = min([usual, drain.ceiling, *windows])


def set_deadline(drain: Drain, deadline: float, now: float) -> None:
    """Moves the drain's deadline to the given time, or as near as AWS's limit allows."""
    if drain.timing.open_ended:
        drain.timing.held_from = now
    drain.deadline = min(deadline, drain.ceiling)
    drain.timing.open_ended = False
    drain.timing.usual_deadline = None


def notice_deadline(drain: Drain, now: float) -> None:
    """Starts the overtime when a pass first finds the deadline passed.

    So an outage of lastcall itself cannot use up the time that pods get to stop.
    """
    if now >= drain.deadline > (drain.progress.overtime_from or 0.0):
        drain.progress.overtime_from = now


def is_near_deadline(drain: Drain, now: float) -> bool:
    """Whether pods will soon be stopped by force, so that an operator should be paged in time."""
    departure = drain.departure
    if (
        drain.timing.open_ended
        or drain.timing.emptied_at
        or drain.instance.spot
        or departure.phase is Phase.STOPPED
    ):
        return False  # Nothing will be stopped, or nobody could act in time.
    stops = [
        blocker.until
        for blocker in drain.blockers
        # Work has a limit of its own, which `lastcall extend` does not move.
        if blocker.can_be_forced
        and (blocker.kind is not BlockerKind.WORK or not departure.is_urgent)
        and not (blocker.until is None and departure.sole_evictor)
    ]
    first = min([drain.deadline, *filter(None, stops)])
    if departure.sole_evictor and not (stops and now < drain.deadline):
        return False  # Its deadline stops nothing, and a managed group's is always near.
    return first - now <= min(_WARNING, (first - drain.held_from) / 2)


def review_due_time(drain: Drain, seen: Observation, settings: Settings, now: float) -> None:
    """Updates the time from which a node must be emptied, for a drain that no hook started.

    Before that time lastcall moves only the pods that can move without harm. If no other node could
    take the pods, the node also stays uncordoned until then.
    """
    if not drain.departure.is_early:
        return
    progress = drain.progress
    departure = drain.departure
    if departure.is_urgent or drain.orders.forcing or seen.teardown_in_force(now):
        progress.due_at = min(progress.due_at or now, now)
    elif not departure.has_deadline:
        progress.due_at = None
    # Once the due time has come, it stays, unless the deadline moves.
    elif now < (progress.due_at or math.inf) or progress.due_for != drain.deadline:
        progress.due_at = max(now, _latest_safe_time(drain, seen, settings, now))
    progress.due_for = drain.deadline
    stands_by = progress.standing_by if seen.is_last_node is None else seen.is_last_node
    stands_by = stands_by and departure.may_stand_by(now)
    if stands_by and not progress.standing_by:
        progress.standing_by = True
        until = f" until {format_time(departure.due_from)}" if departure.has_deadline else ""
        drain.note(
            now,
            f"No other node could take this node's pods, so it stays uncordoned{until}",
            "StandingBy",
        )
    elif progress.standing_by and not stands_by:
        start_over(drain, now)
        drain.progress = Progress(due_at=progress.due_at, due_for=progress.due_for)


def start_over(drain: Drain, now: float) -> None:
    """Restarts the drain's stages, as an uncordoned node may have new pods and load balancers."""
    drain.closing = Closing()
    drain.progress = Progress()
    tracking.forget_refusals(drain)
    memberships.read_all_again(drain, now)


def make_due(drain: Drain, now: float) -> None:
    """Records that the node must be emptied from now on, which starts the waits such as JobWait."""
    drain.progress.due_at = (
        min(drain.progress.due_at or now, now) if drain.departure.is_urgent else now
    )


def _latest_safe_time(drain: Drain, seen: Observation, settings: Settings, now: float) -> float:
    """The latest time to start a drain so that it ends before its deadline.

    It leaves time for a replacement pod, for the load balancers, and for each grace period.
    """
    pods = [judging.judge_pod(pod, settings, now) for pod in seen.pods if pod.is_live]
    evicted = [judged for judged in pods if judged.verdict.evicts]
    first_stop = min([drain.deadline, *Hold.of(drain, settings).stop_times(evicted).values()])
    leaving_takes = max(memberships.time_to_leave(drain, settings), settings.nlb_min_drain)
    return first_stop - leaving_takes - settings.replacement_wait
