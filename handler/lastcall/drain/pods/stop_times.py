"""When each pod must be told to stop, so that it is gone by the deadline."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from lastcall.drain.model.record import Drain
from lastcall.drain.pods.verdicts import Judged
from lastcall.notices import SPOT_NOTICE
from lastcall.settings import Settings

_MARGIN = 10.0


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
        begins = (
            max(drain.deadline, drain.progress.overtime_from or 0.0) if overtime else drain.deadline
        )
        latest = max(drain.deadline, min(begins + overtime, drain.ceiling))
        late_by = min(begins, latest) - drain.deadline
        return cls(drain.timing.held_from or drain.started_at, drain.deadline, latest, late_by)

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
        """When to stop each, by UID. That leaves room for its grace period and for later waves."""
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
