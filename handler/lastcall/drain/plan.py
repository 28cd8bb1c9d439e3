"""What the stages answer: the writes to make now, and what is waited for."""

from dataclasses import dataclass, field
from enum import Enum, auto

from lastcall.drain.marks import Mark
from lastcall.drain.observed import Detachment, Node, Pod
from lastcall.drain.pacing import AT_THE_TICK
from lastcall.drain.record import MAX_TEXT, Blocker, BlockerKind, Stage


@dataclass(frozen=True)
class Notice:
    """An Event on a pod, and the time to put in its annotation, if any."""

    pod: Pod
    reason: str
    text: str
    stop_at: str | None = None


class Step(Enum):
    DETACH = auto()
    UNLIST = auto()  # Only if an eviction in a dry run is allowed.
    RECOUNT = auto()  # Has its budget counted again.
    REATTACH = auto()


@dataclass(frozen=True)
class Change:
    """A write of the replace stage to one pod."""

    step: Step
    pod: Pod
    workload: str
    to: Detachment | None = None
    witness: Pod | None = None  # Another pod of a budget that this one leaves.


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
    register: list[str] = field(default_factory=list)  # Those that we took it out of.
    unannounce: list[Pod] = field(default_factory=list)  # Their stop time is taken off.
    release: bool = False  # Complete the action, and file the record.
    changes: list[Change] = field(default_factory=list)
    # By pod UID: what its change or eviction uses up, and how much of that all drains have.
    limits: dict[str, dict[str, int]] = field(default_factory=dict)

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

    def subjects_of(self, stage: Stage) -> set[str]:
        return {blocker.subject for blocker in self.blockers if blocker.stage is stage}

    def look_by(self, moment: float) -> None:
        self.next_look = min(self.next_look, moment)
