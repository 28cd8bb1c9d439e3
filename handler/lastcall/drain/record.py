"""What the journal remembers about one drain. Everything else is observed afresh.

Stored records must open in every later release: add fields with defaults, and never rename one.
Defaults are not stored, so they must never change either.
"""

from enum import StrEnum
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

MAX_TIMELINE = 200
MAX_TEXT = 500


class Stage(StrEnum):
    CONFIRM = "confirm"
    CLOSE = "close"
    LEAVE_BALANCERS = "leave-balancers"
    EVICT = "evict"
    SESSIONS = "sessions"
    VOLUMES = "volumes"
    DAEMONS = "daemons"
    RELEASE = "release"


class Outcome(StrEnum):
    CLEAN = "clean"
    FORCED = "forced"
    TIMED_OUT = "timed-out"
    INTERRUPTED = "interrupted"
    NO_NODE = "no-node"
    RELEASED_ELSEWHERE = "released-elsewhere"
    RELEASED_BY_OPERATOR = "released-by-operator"


BalancerKind = Literal["nlb", "alb", "classic"]
Target = dict[str, str | int]  # As the API listed it, since it must be sent back the same.


class Stored(BaseModel):
    # Keeps the fields of a newer release, whose passes can alternate with ours in a deploy.
    model_config = ConfigDict(extra="allow")


class Hook(Stored):
    """Our open lifecycle action."""

    name: str
    heartbeat_timeout: float
    heartbeat_at: float


class Membership(Stored):
    """The instance's place in one target group or Classic load balancer."""

    name: str
    kind: BalancerKind
    state: Literal["unknown", "registered", "draining", "left"]
    seen_at: float
    targets: list[Target] = Field(default_factory=list)
    delay: float | None = None  # Not read yet.
    # When deregistration began is known exactly only if we began it.
    began_after: float | None = None
    began_before: float | None = None
    quiet_at: float = 0.0  # Once left: when an NLB has stopped opening new flows.
    presumed: bool = False  # Never seen in it, but a controller may have been quicker than we.
    last_healthy: bool = False  # Its only healthy targets are on leaving instances.
    recheck: bool = False
    denied: bool = False
    given_up: bool = False
    error: str = ""


class Scan(Stored):
    """How far the search through the account's balancers has come, in a circle of sorted ids."""

    first: str | None = None
    last: str | None = None
    done: bool = False


class Blocker(Stored):
    """One thing that a drain waits for."""

    stage: Stage
    kind: str
    subject: str
    text: str
    until: float | None = None

    @property
    def can_be_forced(self) -> bool:
        """Whether it is a pod that only the deadline, or `lastcall force`, will stop."""
        return self.kind in ("refusal", "session")


class Entry(Stored):
    """One line of a drain's timeline. One with a `reason` also becomes an Event on the Node."""

    at: float
    text: str
    reason: str = ""
    warning: bool = False


class Receipt(Stored):
    """What became of an operator's command."""

    id: str
    verb: str
    caller: str
    at: float
    accepted: bool
    result: str


class Drain(Stored):
    instance_id: str
    group: str
    revision: int = 0  # Raised by each write, which is conditional on it.

    started_at: float
    deadline: float
    ceiling: float  # The latest deadline that the hook or a Spot notice allows.
    hook: Hook | None = None
    spot: bool = False
    warm_pool: Literal["", "returning", "leaving"] = ""
    managed: bool = False  # EKS drains this node too, on its own schedule.
    replacement_coming: bool = False
    attached_balancers: list[str] = Field(default_factory=list)

    vpc_id: str | None = None
    dns_name: str | None = None
    dead: str = ""  # The EC2 state, once the instance is known not to run.
    node: str | None = None
    node_absent: bool = False  # A successful search found no Node.

    cordoned_at: float | None = None
    labelled_at: float | None = None
    excluded_at: float | None = None  # When someone else told the controllers to drop the node.
    moving: dict[str, str] = Field(default_factory=dict)  # Local Service -> the pod sent ahead.

    scan: Scan = Field(default_factory=Scan)
    balancers: dict[str, Membership] = Field(default_factory=dict)

    # Pods are keyed by UID, and named as namespace/name.
    residents: list[str] | None = None  # The pods that were there when the node was closed.
    evicting: bool = True
    stopping: dict[str, str] = Field(default_factory=dict)
    sessions: dict[str, str] = Field(default_factory=dict)
    refusals: dict[str, str] = Field(default_factory=dict)
    warned: list[str] = Field(default_factory=list)
    forced: list[str] = Field(default_factory=list)
    cut: list[str] = Field(default_factory=list)
    progress_at: float = 0.0
    workloads_gone_at: float | None = None
    volumes_done: bool = False
    pods_gone_at: float | None = None
    failing_since: float | None = None

    forcing: bool = False  # An operator has said not to wait for sessions and budgets.
    commands: list[Receipt] = Field(default_factory=list)

    stage: Stage = Stage.CONFIRM
    blockers: list[Blocker] = Field(default_factory=list)
    timeline: list[Entry] = Field(default_factory=list)
    # Written before the action is completed, so that a crash in between does not lose it.
    outcome: Outcome | None = None
    reason: str = ""
    result: Literal["CONTINUE", "ABANDON"] = "CONTINUE"
    released_at: float | None = None

    def note(self, at: float, text: str, reason: str = "", *, warning: bool = False) -> None:
        self.timeline.append(Entry(at=at, text=text[:MAX_TEXT], reason=reason, warning=warning))

    def warn_once(self, at: float, key: str, text: str, reason: str) -> bool:
        """Returns whether the warning is new."""
        if key in self.warned:
            return False
        self.warned.append(key)
        self.note(at, text, reason, warning=True)
        return True

    def trim(self) -> None:
        """Drops the middle of a long timeline, plain lines first, to bound the record's size."""
        excess = len(self.timeline) - MAX_TIMELINE
        if excess > 0:
            middle = range(10, len(self.timeline) - 10)
            dropped = set(sorted(middle, key=lambda at: bool(self.timeline[at].reason))[:excess])
            self.timeline = [each for at, each in enumerate(self.timeline) if at not in dropped]


class Parked(Stored):
    """An instance in a warm pool, whose Node still has our marks."""

    instance_id: str
    node: str
    parked_at: float
