"""What the rules answer: the writes to make now, and what is waited for."""

from dataclasses import dataclass, field

from lastcall.drain.observed import Pod
from lastcall.drain.pacing import AT_THE_TICK
from lastcall.drain.record import MAX_TEXT, Blocker, Stage


@dataclass(frozen=True)
class Notice:
    """An Event on a pod, and the time to put in its annotation, if any."""

    pod: Pod
    reason: str
    text: str
    stop_at: str | None = None


@dataclass
class Plan:
    evict: list[Pod] = field(default_factory=list)
    delete: list[Pod] = field(default_factory=list)
    notices: list[Notice] = field(default_factory=list)
    blockers: list[Blocker] = field(default_factory=list)
    next_look: float = AT_THE_TICK

    def wait(
        self, stage: Stage, kind: str, subject: str, text: str, until: float | None = None
    ) -> None:
        self.blockers.append(
            Blocker(stage=stage, kind=kind, subject=subject, text=text[:MAX_TEXT], until=until)
        )

    def look_by(self, moment: float) -> None:
        self.next_look = min(self.next_look, moment)
