"""A drain's deadline, and from it the time at which each pod must be told to stop."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from lastcall.drain.record import BlockerKind, CauseKind, Drain
from lastcall.drain.verdicts import Judged
from lastcall.notices import SPOT_NOTICE
from lastcall.settings import Settings

_MARGIN = 10.0
_WARNING = 30 * 60.0
_FAR_AWAY = 400 * 24 * 3600.0


@dataclass(frozen=True)
class Hold:
    """The time that a drain has. Past the deadline, it waits only for pods to stop gracefully."""

    started_at: float
    deadline: float
    latest: float  # The end of that overtime.
    late_by: float = 0.0  # For how long no pass ran after the deadline.

    @classmethod
    def of(cls, drain: Drain, settings: Settings) -> Self:
        overtime = settings.max_overtime if settings.at_deadline == "stop" else 0.0
        begins = max(drain.deadline, drain.overtime_from or 0.0) if overtime else drain.deadline
        latest = max(drain.deadline, min(begins + overtime, drain.ceiling))
        late_by = min(begins, latest) - drain.deadline
        return cls(drain.held_from or drain.started_at, drain.deadline, latest, late_by)

    @property
    def length(self) -> float:
        return self.deadline - self.started_at

    @property
    def half_time(self) -> float:
        """Waits that come before stopping the pods end here."""
        return self.started_at + self.length / 2

    @property
    def slack(self) -> float:
        """How late a pod may be told to stop. The other half of the overtime is for its grace."""
        return (self.latest - self.deadline + self.late_by) / 2

    def stop_times(self, pods: Sequence[Judged]) -> dict[str, float]:
        """By pod UID. Each leaves room for the pod's grace period and for the waves after it."""
        end = self.deadline - min(_MARGIN, self.length / 10)
        # Long grace periods take half of the hold at most, and run on into the overtime. A Spot
        # notice has none, and is too short to share.
        most = max(self.length / 2, SPOT_NOTICE)
        longest: dict[int, float] = {}
        for judged in pods:
            wave = judged.verdict.wave
            longest[wave] = max(longest.get(wave, 0.0), judged.pod.grace)

        times = {}
        for judged in pods:
            grace = judged.pod.grace
            later = sum(span for wave, span in longest.items() if wave > judged.verdict.wave)
            room = max(0.0, min(later, self.length / 4, (end - grace - self.started_at) / 2))
            times[judged.pod.uid] = max(self.started_at, end - min(grace + room, most))
        return times


def lower_ceiling(drain: Drain, ceiling: float) -> None:
    drain.ceiling = min(drain.ceiling, ceiling)
    drain.deadline = min(drain.deadline, drain.ceiling)


def set_early_deadline(drain: Drain, now: float) -> None:
    """The earliest of its causes' deadlines. No hook limits it yet."""
    deadlines = [cause.deadline for cause in drain.causes.values() if cause.deadline is not None]
    if deadlines and (drain.open_ended or now >= drain.deadline):
        drain.held_from = now
    drain.ceiling = drain.started_at + _FAR_AWAY
    drain.deadline, drain.open_ended = min([drain.ceiling, *deadlines]), not deadlines


def begin_hold(drain: Drain, hold: float, now: float) -> None:
    """Gives an early drain the deadline that it has once its instance leaves for certain.

    A nearer deadline stays, and so does one that an operator chose.
    """
    own = [cause for cause in drain.causes.values() if cause.deadline == drain.deadline]
    is_chosen = any(cause.chosen for cause in own)
    if now >= drain.deadline or not (is_chosen or drain.deadline <= now + hold):
        drain.deadline, drain.held_from, drain.overtime_from = now + hold, now, None
    elif not is_chosen and own and all(cause.kind is CauseKind.MAINTENANCE for cause in own):
        drain.usual_deadline = now + hold
    drain.open_ended = False


def fit_before_maintenance(drain: Drain) -> None:
    """Ends a hold before the first maintenance, or when it would have ended without any."""
    usual = drain.usual_deadline = drain.usual_deadline or drain.deadline
    windows = (
        cause.deadline or usual
        for cause in drain.causes.values()
        if cause.kind is CauseKind.MAINTENANCE and not cause.chosen
    )
    drain.deadline = min([usual, drain.ceiling, *windows])


def set_deadline(drain: Drain, deadline: float, now: float) -> None:
    if drain.open_ended:
        drain.held_from = now
    drain.deadline, drain.open_ended = min(deadline, drain.ceiling), False
    drain.usual_deadline = None


def notice_deadline(drain: Drain, now: float) -> None:
    """Starts the overtime, so that an outage of lastcall itself cannot use it up."""
    if now >= drain.deadline > (drain.overtime_from or 0.0):
        drain.overtime_from = now


def extend_deadline(drain: Drain, seconds: float) -> None:
    drain.deadline, drain.usual_deadline = min(drain.deadline + seconds, drain.ceiling), None


def is_near_deadline(drain: Drain, now: float) -> bool:
    """Whether to page, while there is time to act. Nobody can act on a Spot warning."""
    stops = [
        blocker.until
        for blocker in drain.blockers
        # Work has a limit of its own, which `lastcall extend` does not move.
        if blocker.can_be_forced and (blocker.kind is not BlockerKind.WORK or not drain.is_urgent)
    ]
    first = min([drain.deadline, *filter(None, stops)])
    if drain.open_ended or drain.emptied_at is not None or drain.is_stopped:
        return False
    return not drain.spot and first - now <= min(
        _WARNING, (first - (drain.held_from or drain.started_at)) / 2
    )
