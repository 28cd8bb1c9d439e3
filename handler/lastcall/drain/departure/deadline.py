"""A drain's deadline. `pods/stop_times.py` works back from it to each pod's stop."""

from lastcall.drain.model.cause_kinds import CauseKind
from lastcall.drain.model.departure import Phase
from lastcall.drain.model.record import Drain
from lastcall.drain.model.words import BlockerKind

_WARNING = 30 * 60.0
_FAR_AWAY = 400 * 24 * 3600.0


def lower_ceiling(drain: Drain, ceiling: float) -> None:
    drain.ceiling = min(drain.ceiling, ceiling)
    drain.deadline = min(drain.deadline, drain.ceiling)


def set_early_deadline(drain: Drain, now: float) -> None:
    """The earliest of its causes' deadlines. No hook limits it yet."""
    deadlines = [cause.deadline for cause in drain.causes.values() if cause.deadline is not None]
    if deadlines and (drain.timing.open_ended or now >= drain.deadline):
        drain.timing.held_from = now
    ceilings = (cause.ceiling for cause in drain.causes.values())
    drain.ceiling = min([drain.started_at + _FAR_AWAY, *filter(None, ceilings)])
    drain.deadline, drain.timing.open_ended = min([drain.ceiling, *deadlines]), not deadlines


def begin_hold(drain: Drain, hold: float, now: float) -> None:
    """Gives an early drain the deadline that it has once its instance leaves for certain.

    A nearer deadline stays, and so does one that an operator chose.
    """
    own = [cause for cause in drain.causes.values() if cause.deadline == drain.deadline]
    is_chosen = any(cause.chosen for cause in own)
    if now >= drain.deadline or not (is_chosen or drain.deadline <= now + hold):
        drain.deadline, drain.timing.held_from, drain.progress.overtime_from = now + hold, now, None
    elif not is_chosen and own and all(cause.kind is CauseKind.MAINTENANCE for cause in own):
        drain.timing.usual_deadline = now + hold
    drain.timing.open_ended = False


def fit_before_maintenance(drain: Drain) -> None:
    """Ends a hold before the first maintenance, or when it would have ended without any."""
    usual = drain.timing.usual_deadline = drain.timing.usual_deadline or drain.deadline
    windows = (
        cause.deadline or usual
        for cause in drain.causes.values()
        if cause.kind is CauseKind.MAINTENANCE and not cause.chosen
    )
    drain.deadline = min([usual, drain.ceiling, *windows])


def set_deadline(drain: Drain, deadline: float, now: float) -> None:
    if drain.timing.open_ended:
        drain.timing.held_from = now
    drain.deadline, drain.timing.open_ended = min(deadline, drain.ceiling), False
    drain.timing.usual_deadline = None


def notice_deadline(drain: Drain, now: float) -> None:
    """Starts the overtime, so that an outage of lastcall itself cannot use it up."""
    if now >= drain.deadline > (drain.progress.overtime_from or 0.0):
        drain.progress.overtime_from = now


def extend_deadline(drain: Drain, seconds: float) -> None:
    drain.deadline, drain.timing.usual_deadline = min(drain.deadline + seconds, drain.ceiling), None


def is_near_deadline(drain: Drain, now: float) -> bool:
    """Whether to page, while there is time to act. Nobody can act on a Spot warning."""
    stops = [
        blocker.until
        for blocker in drain.blockers
        # Work has a limit of its own, which `lastcall extend` does not move.
        if blocker.can_be_forced
        and (blocker.kind is not BlockerKind.WORK or not drain.departure.is_urgent)
        and not (blocker.until is None and drain.departure.sole_evictor)
    ]
    first = min([drain.deadline, *filter(None, stops)])
    if (
        drain.timing.open_ended
        or drain.timing.emptied_at is not None
        or drain.departure.phase is Phase.STOPPED
    ):
        return False
    if drain.departure.sole_evictor and not (stops and now < drain.deadline):
        return False  # Its deadline stops nothing, and a managed group's is always near.
    return not drain.instance.spot and first - now <= min(
        _WARNING, (first - (drain.timing.held_from or drain.started_at)) / 2
    )
