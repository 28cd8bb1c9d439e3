"""What happened in one play, as plain data. Times are seconds from the first departure."""

import bisect
import math
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

NEVER = math.inf
RETRY_WITHIN = 50.0  # A user's next ask for a pod is a retry if it comes this soon.
CATCHES_UP_WITHIN = 60.0  # Once passes go on again.


class Series:
    """A value that changes over time."""

    def __init__(self, first):
        self.times = [-math.inf]
        self.values = [first]

    def set(self, at, value):
        """Records the value from that time on, and returns whether the value has changed."""
        if value == self.values[-1]:
            return False
        self.times.append(at)
        self.values.append(value)
        return True

    def at(self, moment):
        return self.values[bisect.bisect_right(self.times, moment) - 1]


class Shown(NamedTuple):
    """A pod, as the API server shows it."""

    labels: dict
    is_ready: bool = False
    is_terminating: bool = False
    controller: str = ""


ABSENT = Shown({})


class Target(NamedTuple):
    id: str  # A node's name, or a pod's address.
    health: str
    deregistered_at: float
    deregistered_by: str


@dataclass(eq=False)
class Pod:
    """One pod's life: what the API server showed, and what its program really did."""

    name: str
    workload: str
    is_old_version: bool
    node: str = ""
    address: str = ""
    shown: Series = field(default_factory=lambda: Series(ABSENT))
    started_at: float = NEVER
    stopped_at: float = NEVER  # Its program takes no more requests.
    gone_at: float = NEVER
    broken: tuple[float, float] = (NEVER, NEVER)  # From when to when a mishap broke it.
    has_finished: bool = False
    removed_at: float = NEVER  # It was told to stop, or lost its instance.
    removed_by: str = ""  # eviction, deletion (by a drain), controller or power.
    grace: int | None = None  # The grace period that its removal gave it.
    slipped_through: bool = False  # An eviction got past the gate, and was not a prepared retry.
    do_not_disrupt: Series = field(default_factory=lambda: Series(None))

    @property
    def created_at(self):
        return self.shown.times[1]

    def is_live(self, at):
        """Whether the pod had started at that time, and had neither ended nor been told to stop."""
        return self.started_at <= at < min(self.removed_at, self.stopped_at)


class Standing(StrEnum):
    """What the cluster and AWS show about whether a node is leaving."""

    OPEN = "open"
    CORDONED = "cordoned"
    TAINTED = "tainted"  # By Karpenter, which can still take that back.
    LEAVING = "leaving"  # The autoscaler's taint, a deleted NodeClaim, an upgrade or a hook.


class Answer(StrEnum):
    """What the gate answered to an evictor's request."""

    REFUSED = "refused"
    DRY_RUN = "dry run"
    ALLOWED = "allowed"
    GONE = "gone"
    FAILED = "failed"


class Ask(NamedTuple):
    """An evictor's call to the gate, for a pod or for a Node."""

    at: float
    name: str
    node: str
    pod: Pod | None  # The pod that had the name at that time.
    answer: Answer
    took_pod: bool
    user: str
    since: float  # The first of this user's asks for the pod that have followed each other closely.
    grace: int | None  # The grace period that it asked for.

    @property
    def is_held(self):
        return self.answer in (Answer.REFUSED, Answer.DRY_RUN)

    @property
    def is_retry(self):
        return self.since < self.at


class Disruption(NamedTuple):
    kind: str
    subject: str
    text: str


@dataclass
class Departure:
    """One node's departure, and what lastcall recorded about it."""

    node: str
    began_at: float
    off_at: float = NEVER
    outcome: str = ""  # As lastcall stored it. A plain drain has none.
    disruptions: tuple[Disruption, ...] = ()
    # The rest is only for a departure with an evictor.
    unseen: tuple[str, ...] = ()  # What the record says that lastcall did not see.
    records: tuple[tuple[float, float], ...] = ()  # When each was opened, and when it was closed.
    attempts: list[float] = field(default_factory=list)  # When each attempt of the evictor began.
    kills_at: float = NEVER  # The NodeClaim's deadline.
    is_withdrawn: bool = False  # The evictor has left the node as it found it.
    uncordoned_at: float = NEVER  # By the operator, whose cordon had been there from the start.
    marks_under_cordon: tuple[str, ...] = ()  # What else was on the node just before that.


@dataclass
class History:
    began_at: float = 0.0
    ended_at: float = 0.0
    pods: list[Pod] = field(default_factory=list)
    targets: dict[str, Series] = field(default_factory=dict)  # By workload.
    departures: list[Departure] = field(default_factory=list)
    asks: list[Ask] = field(default_factory=list)
    standings: dict[str, Series] = field(default_factory=dict)  # By node.
    writes: list[tuple[float, str]] = field(default_factory=list)  # lastcall's, to Kubernetes.
    pass_outages: list[tuple[float, float]] = field(default_factory=list)
    bought: list[str] = field(default_factory=list)  # The nodes that an autoscaler added.
    blocked: dict[str, Series] = field(default_factory=dict)  # By node: by its security group.
    leftovers: list[str] = field(default_factory=list)
    balancers: dict[str, str] = field(default_factory=dict)  # Their kinds, by workload.
    notes: list[tuple[float, str, str]] = field(default_factory=list)  # Time, workload and text.

    def pods_of(self, workload):
        return [pod for pod in self.pods if pod.workload == workload.name]

    def standing(self, node, at):
        return self.standings[node].at(at) if node in self.standings else Standing.OPEN

    def is_blocked(self, node, at):
        return node in self.blocked and self.blocked[node].at(at)

    @property
    def idle_nodes(self):
        """The nodes that an autoscaler added, and that never ran any pod but a DaemonSet's."""
        used = {pod.node for pod in self.pods if pod.shown.values[1].controller != "DaemonSet"}
        return [node for node in self.bought if node not in used]

    def lacks_passes(self, at):
        """Whether passes had stopped at that time, or had not yet caught up."""
        return any(begin <= at < end + CATCHES_UP_WITHIN for begin, end in self.pass_outages)

    def is_in_mishap(self, ask):
        """Whether the call to the gate failed, or came while passes had stopped."""
        return ask.answer is Answer.FAILED or self.lacks_passes(ask.at)

    def add_ask(self, at, user, name, pod, answer, *, took_pod=False, grace=None):
        """Adds a call to the gate, in order of time. With no pod, `name` may be a Node's."""
        own = (ask for ask in self.asks[::-1] if (ask.user, ask.name, ask.pod) == (user, name, pod))
        last = next(own, None)
        since = last.since if last and at - last.at <= RETRY_WITHIN else at
        ask = Ask(at, name, pod.node if pod else name, pod, answer, took_pod, user, since, grace)
        self.asks.append(ask)
        if took_pod:
            pod.slipped_through = self.is_in_mishap(ask) or not self._is_own_try(ask)

    def _is_own_try(self, ask):
        """Whether the gate is meant to allow the eviction: a retry, on a node that may stay."""
        return ask.is_retry and self.standing(ask.node, ask.at) is not Standing.LEAVING
