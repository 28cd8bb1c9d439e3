"""What the stages answer: the writes to make now, and what is waited for."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from enum import Enum, auto
from typing import Any

from lastcall.drain.model.marks import Mark
from lastcall.drain.model.observed import Detachment, IpGroup, Node, Pod
from lastcall.drain.model.pacing import AT_THE_TICK
from lastcall.drain.model.record import MAX_TEXT, Blocker
from lastcall.drain.model.words import BlockerKind, Stage


@dataclass(frozen=True)
class GivingUp:
    """The disruption that is recorded if a wait runs out."""

    text: str
    remedy: str
    reason: str  # Of its Event.


@dataclass(frozen=True)
class Wait:
    """What a rule waits for, until when, and what happens then. `Context.wait` acts on it."""

    kind: BlockerKind
    subject: str
    text: str
    until: float | None = None
    _: KW_ONLY
    look_at: float = AT_THE_TICK  # When it may be over, if that is before `until`.
    on_expiry: GivingUp | None = None
    cause: str = ""  # Of an error, a refusal or a kept pod: why, without the subject.
    refuser: str = ""


@dataclass(frozen=True)
class PodNotice:
    """An Event on a pod, and the time to put in its annotation, if any."""

    pod: Pod
    reason: str
    text: str
    stop_at: str | None = None
    spares: bool = False  # The pod also gets a do-not-disrupt that ends then.


class PodStep(Enum):
    DETACH = auto()
    ASK = auto()  # An eviction in a dry run, and nothing else.
    TELL_OPERATOR = auto()  # The same. Only if a webhook refuses it does a real eviction follow.
    RENEW_SPARING = auto()  # The do-not-disrupt of a detached pod.
    UNLIST = auto()
    DEREGISTER_NODE = auto()  # From the balancers of a Local Service that has only this pod there.
    RELIST = auto()
    REATTACH = auto()


@dataclass(frozen=True)
class Change:
    """The writes of one step in a pod's handover."""

    step: PodStep
    pod: Pod
    _: KW_ONLY
    to: Detachment | None = None  # The labels and the annotation that it is to have.
    controller: Mapping[str, Any] | None = None  # For DETACH.
    spared_until: float | None = None  # When its do-not-disrupt is to end.
    displaces: Pod | None = None  # For REATTACH: the pod that its ReplicaSet is to remove.
    ports: Mapping[str, list[int]] = field(default_factory=dict)  # For DEREGISTER_NODE, by group.
    # For UNLIST.
    asks: bool = False  # Nothing is done unless an eviction in a dry run is allowed.
    is_blocked: bool = False  # No eviction can pass its budget, so a real one is safe to send.
    only_groups: bool = False  # It stays in its Services, as one of them has no other pod.
    sets_unready: bool = False
    leaves: tuple[IpGroup, ...] = ()  # Its address is deregistered from these.
    lag: float = 0.0  # Of its target groups.
    relies_on: tuple[str, ...] = ()


@dataclass(kw_only=True)
class Plan:
    """Its effects are all the writes of a drain. Only `reconcile/write/` carries them out."""

    # On the Node.
    node: Node | None = None
    marks: set[Mark] = field(default_factory=set)  # To put on.
    reopen: bool = False  # Take all our marks off.

    # On balancers, by id.
    deregister: list[str] = field(default_factory=list)
    register: list[str] = field(default_factory=list)  # Those that we took it out of.

    # On pods.
    changes: list[Change] = field(default_factory=list)
    evict: list[Pod] = field(default_factory=list)
    delete: list[Pod] = field(default_factory=list)
    notices: list[PodNotice] = field(default_factory=list)
    unannounce: list[Pod] = field(default_factory=list)  # Their stop time is taken off.
    # By pod UID: what its change or eviction uses up, and how much of that all drains have.
    limits: dict[str, dict[str, int]] = field(default_factory=dict)

    release: bool = False  # Complete the action, and file the record.

    # What is waited for.
    blockers: list[Blocker] = field(default_factory=list)
    next_look: float = AT_THE_TICK
    turning_points: list[float] = field(default_factory=list)  # Besides the blockers' ends.
    _kinds: dict[Stage, set[BlockerKind]] = field(default_factory=dict, repr=False)
    _failures: set[str] = field(default_factory=set, repr=False)

    def add_blocker(self, stage: Stage, wait: Wait) -> None:
        """Stages that wait for the same failure share one blocker."""
        if wait.kind is BlockerKind.ERROR:
            if wait.cause in self._failures:
                return
            self._failures.add(wait.cause)
        self._kinds.setdefault(stage, set()).add(wait.kind)
        blocker = Blocker(
            stage=stage,
            kind=wait.kind,
            subject=wait.subject,
            text=wait.text[:MAX_TEXT],
            until=wait.until,
            cause=wait.cause[:MAX_TEXT],
            refuser=wait.refuser,
        )
        self.blockers.append(blocker)

    def waits_in(self, stage: Stage, *kinds: BlockerKind) -> bool:
        """Whether that stage has a blocker, of these kinds or else of any."""
        return stage in self._kinds and not (kinds and self._kinds[stage].isdisjoint(kinds))

    def subjects_of(self, stage: Stage) -> set[str]:
        return {blocker.subject for blocker in self.blockers if blocker.stage is stage}

    def look_by(self, moment: float) -> None:
        self.next_look = min(self.next_look, moment)

    def expect(self, moment: float) -> None:
        """Names a time at which the rules will answer otherwise, even if nothing else changes."""
        self.turning_points.append(moment)
        self.look_by(moment)

    def limit(self, pod: Pod, shared: str, room: int) -> None:
        self.limits.setdefault(pod.uid, {})[shared] = room
