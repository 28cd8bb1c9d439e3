"""What happened in one play, as plain data. Times are seconds from the first departure."""

import bisect
import math
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

NEVER = math.inf


class Series:
    """A value that changes over time."""

    def __init__(self, first):
        self.times, self.values = [-math.inf], [first]

    def set(self, at, value):
        """Returns whether that is a change."""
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
    name: str
    workload: str
    is_old_version: bool
    node: str = ""
    address: str = ""
    shown: Series = field(default_factory=lambda: Series(ABSENT))
    started_at: float = NEVER
    stopped_at: float = NEVER  # Its program takes no more requests.
    gone_at: float = NEVER
    broken: tuple[float, float] = (NEVER, NEVER)  # By a mishap.
    has_finished: bool = False
    removed_at: float = NEVER  # It was told to stop, or lost its instance.
    removed_by: str = ""  # eviction, deletion (by a drain), controller or power.
    slipped: bool = False  # Its evictor's own request went through.


class Answer(StrEnum):
    HELD = "held"  # Refused, or turned into a dry run.
    ALLOWED = "allowed"
    GONE = "gone"
    FAILED = "failed"


class Ask(NamedTuple):
    """An evictor's call to the gate, for a pod or for a Node."""

    at: float
    name: str
    node: str
    pod: Pod | None  # That had the name then.
    answer: Answer
    took_pod: bool


class Disruption(NamedTuple):
    kind: str
    subject: str
    text: str


@dataclass
class Departure:
    node: str
    began_at: float
    off_at: float = NEVER
    outcome: str = ""  # As lastcall stored it. A plain drain has none.
    disruptions: tuple[Disruption, ...] = ()
    # The rest is only for a departure with an evictor.
    unseen: tuple[str, ...] = ()  # What the record says that it cannot vouch for.
    records: int = 0
    attempts: list[float] = field(default_factory=list)  # When each began.
    kills_at: float = NEVER  # The NodeClaim's deadline.
    is_withdrawn: bool = False  # The evictor has left the node as it found it.


@dataclass
class History:
    began_at: float = 0.0
    ended_at: float = 0.0
    pods: list[Pod] = field(default_factory=list)
    targets: dict[str, Series] = field(default_factory=dict)  # By workload.
    departures: list[Departure] = field(default_factory=list)
    asks: list[Ask] = field(default_factory=list)
    leftovers: list[str] = field(default_factory=list)
    balancers: dict[str, str] = field(default_factory=dict)  # Their kinds, by workload.
    notes: list[tuple[float, str, str]] = field(default_factory=list)  # Time, workload and text.

    def pods_of(self, workload):
        return [pod for pod in self.pods if pod.workload == workload.name]
