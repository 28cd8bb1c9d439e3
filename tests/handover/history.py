"""What happened in one play, as plain data. Times are in seconds from the hook."""

import bisect
import math
from dataclasses import dataclass, field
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


@dataclass
class History:
    began_at: float = 0.0
    ended_at: float = 0.0
    pods: list[Pod] = field(default_factory=list)
    targets: dict[str, Series] = field(default_factory=dict)  # By workload.
    departures: list[Departure] = field(default_factory=list)
    notes: list[tuple[float, str, str]] = field(default_factory=list)  # Time, workload and text.

    def pods_of(self, workload):
        return [pod for pod in self.pods if pod.workload == workload.name]
