"""What the stages decide in one pass: the writes to make now, and what the drain waits for.

The rules do no I/O. They fill in a `Plan`, which `reconcile/write/` carries out, and which
`lastcall plan` plays on an imagined cluster.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from enum import Enum, auto

from lastcall.drain.model.marks import Mark
from lastcall.drain.model.observed import Detachment, IpGroup, Node, Pod
from lastcall.drain.model.pacing import AT_THE_TICK
from lastcall.drain.model.record import MAX_TEXT, Blocker
from lastcall.drain.model.words import BlockerKind, Stage
from lastcall.type_aliases import Json


@dataclass(frozen=True)
class GivingUp:
    """The text and the remedy of the disruption that is recorded if a wait runs out."""

    text: str
    remedy: str
    reason: str | None = None  # Of its Event. None if the timeline tells of it already.


@dataclass(frozen=True)
class Wait:
    """What a rule waits for, until when, and what happens if that time runs out.

    `Context.wait` turns it into one of the drain's blockers.
    """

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
    """An Event to post on a pod, with the stop time to put in the pod's annotation, if any."""

    pod: Pod
    reason: str
    text: str
    stop_at: str | None = None
    spares: bool = False  # The pod also gets a do-not-disrupt that ends then.


class PodStep(Enum):
    """The kinds of write that hand a pod over, or undo its handover."""

    DETACH = auto()  # From its ReplicaSet, which then starts a successor.
    ASK = auto()  # An eviction in a dry run, and nothing else.
    TELL_OPERATOR = auto()  # A dry run. Only if a webhook refuses it does a real eviction follow.
    RENEW_SPARING = auto()  # The do-not-disrupt of a detached pod.
    UNLIST = auto()  # Takes the running pod out of its Services and target groups.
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
    controller: Json | None = None  # For DETACH.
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
    """All the writes that one pass is to make for one drain, and what the drain still waits for."""

    # On the Node.
    node: Node | None = None
    marks: set[Mark] = field(default_factory=set)  # To put on.
    reopen: bool = False  # Take all our marks off.

    # On balancers, by id.
    deregister: list[str] = field(default_factory=list)
    register: list[str] = field(default_factory=list)  # To undo a deregistration.

    # On pods.
    changes: list[Change] = field(default_factory=list)
    evict: list[Pod] = field(default_factory=list)
    delete: list[Pod] = field(default_factory=list)
    notices: list[PodNotice] = field(default_factory=list)
    unannounce: list[Pod] = field(default_factory=list)  # Their stop time is taken off.
    # By pod UID: what its change or eviction uses up, and how much of that all drains have.
    limits: dict[str, dict[str, float]] = field(default_factory=dict)

    release: bool = False  # Complete the action, and file the record.

    # What is waited for.
    blockers: list[Blocker] = field(default_factory=list)
    next_look: float = AT_THE_TICK
    turning_points: list[float] = field(default_factory=list)  # Besides the blockers' ends.
    _kinds: dict[Stage, set[BlockerKind]] = field(default_factory=dict, repr=False)
    _failures: set[str] = field(default_factory=set, repr=False)

    def add_blocker(self, stage: Stage, wait: Wait) -> None:
        """Adds a blocker for the wait. Stages that wait for the same failure share one blocker."""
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
        """Whether the stage has a blocker of one of these kinds, or with no kinds, any blocker."""
        return stage in self._kinds and not (kinds and self._kinds[stage].isdisjoint(kinds))

    def subjects_of(self, stage: Stage) -> set[str]:
        """The pods, load balancers and other things that a stage waits for."""
        return {blocker.subject for blocker in self.blockers if blocker.stage is stage}

    def look_by(self, moment: float) -> None:
        """Asks for another pass at that time or earlier."""
        self.next_look = min(self.next_look, moment)

    def expect(self, moment: float) -> None:
        """Asks for a pass at a time when the rules will decide otherwise on the same facts."""
        self.turning_points.append(moment)
        self.look_by(moment)

    def limit(self, pod: Pod, shared: str, room: float) -> None:
        """Notes that stopping the pod uses up one of `room` places that all drains share.

        An example is the number of disruptions that a PodDisruptionBudget allows.
        """
        self.limits.setdefault(pod.uid, {})[shared] = room

    @property
    def stops(self) -> list[Pod]:
        """The pods to evict or to delete."""
        return self.evict + self.delete

    def share(self, used: Counter[str]) -> None:
        """Drops the writes to pods that exceed a `limit`. A later pass plans them again.

        `used` counts the places that other plans have taken, and gains this plan's.
        """

        def take(pod: Pod) -> bool:
            limits = self.limits.get(pod.uid, {})
            if any(used[key] >= room for key, room in limits.items()):
                return False
            used.update(limits.keys())
            return True

        self.changes = [change for change in self.changes if take(change.pod)]
        self.evict = list(filter(take, self.evict))
