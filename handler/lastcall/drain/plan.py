"""What the stages answer: the writes to make now, and what is waited for."""

from dataclasses import dataclass, field

from lastcall.drain.marks import Mark
from lastcall.drain.observed import Node, Pod
from lastcall.drain.pacing import AT_THE_TICK
from lastcall.drain.record import MAX_TEXT, Blocker, BlockerKind, Stage


@dataclass(frozen=True)
class Notice:
    """An Event on a pod, and the time to put in its annotation, if any."""

    pod: Pod
    reason: str
    text: str
    stop_at: str | None = None


@dataclass
class Plan:
    """Its effects are all the writes of a drain. Only `reconcile/execute.py` carries them out."""

    evict: list[Pod] = field(default_factory=list)
    delete: list[Pod] = field(default_factory=list)
    notices: list[Notice] = field(default_factory=list)
    blockers: list[Blocker] = field(default_factory=list)
    next_look: float = AT_THE_TICK
    node: Node | None = None  # For the two effects below.
    marks: set[Mark] = field(default_factory=set)  # To put on.
    reopen: bool = False  # Take all our marks off.
    deregister: list[str] = field(default_factory=list)  # Balancer ids.
    release: bool = False  # Complete the action, and file the record.

    def wait(
        self, stage: Stage, kind: BlockerKind, subject: str, text: str, until: float | None = None
    ) -> None:
        self.blockers.append(
            Blocker(stage=stage, kind=kind, subject=subject, text=text[:MAX_TEXT], until=until)
        )

    def waits_in(self, stage: Stage, *kinds: BlockerKind) -> bool:
        """Whether that stage has a blocker, of these kinds or else of any."""
        return any(
            blocker.stage is stage and (not kinds or blocker.kind in kinds)
            for blocker in self.blockers
        )

    def look_by(self, moment: float) -> None:
        self.next_look = min(self.next_look, moment)
