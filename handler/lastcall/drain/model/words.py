"""The base class and the enums of everything that the journal stores.

A release may add a value to an enum, but never renames a value, because stored records must open in
every later release.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from typing import Self

from pydantic import BaseModel, ConfigDict

from lastcall.settings import Settings

Target = dict[str, str | int]  # As the API listed it, since it must be sent back the same.


class Stored(BaseModel):
    """The base of every model in the journal."""

    # Keeps the fields of a newer release, whose passes can alternate with ours in a deploy.
    model_config = ConfigDict(extra="allow")


class OpenEnum(StrEnum):
    """An enum that keeps a value that only a newer release knows, instead of raising an error."""

    @classmethod
    def _missing_(cls, value: object) -> Self | None:
        if not isinstance(value, str):
            return None
        member = str.__new__(cls, value)
        member._name_ = member._value_ = value
        return member


class Stage(OpenEnum):
    """The steps of a drain, in the order in which a pass runs them."""

    CONFIRM = "confirm"
    CLOSE = "close"
    LEAVE_BALANCERS = "leave-balancers"
    REPLACE = "replace"
    EVICT = "evict"
    SESSIONS = "sessions"
    VOLUMES = "volumes"
    DAEMONS = "daemons"
    GATE = "gate"
    REOPEN = "reopen"
    RELEASE = "release"


class Outcome(OpenEnum):
    """How a drain ended. docs/drain.md defines each value."""

    CLEAN = "clean"
    DISRUPTED = "disrupted"
    FORCED = "forced"
    TIMED_OUT = "timed-out"
    INTERRUPTED = "interrupted"
    NO_NODE = "no-node"
    RELEASED_ELSEWHERE = "released-elsewhere"
    RELEASED_BY_OPERATOR = "released-by-operator"
    UNVERIFIED = "unverified"
    CALLED_OFF = "called-off"
    OBSERVED = "observed"


class BlockerKind(OpenEnum):
    """What kind of thing a drain is waiting for."""

    ERROR = "error"  # A read or a write that fails.
    LABEL = "label"  # A mark that is not on the Node yet.
    SCAN = "scan"
    REPLACEMENT = "replacement"
    TARGET = "target"
    POD = "pod"  # A pod that is stopping.
    TURN = "turn"  # A pod that goes after something else.
    REFUSAL = "refusal"
    SESSION = "session"  # Or any pod that has until the deadline.
    VOLUME = "volume"
    FLUSH = "flush"
    WORK = "work"  # A pod that runs to completion, and has a limit of its own.
    KEPT = "kept"  # A pod that stays, and that the label would cut off.
    SUCCESSOR = "successor"
    LAG = "lag"  # Traffic may still reach a pod that has left its Services.
    NEW_NODE = "new-node"  # In a refresh, so that its pods move only once.
    LATER = "later"  # Moving it could do harm, and the node need not go yet.
    DEPARTURE = "departure"  # The node is empty, and its instance may yet stay.


class DisruptionKind(OpenEnum):
    """How a drain may have cost a request or someone's work. docs/drain.md defines each value."""

    LAST_REPLICA = "last-replica"
    UNCOVERED_LAG = "uncovered-lag"
    WORK_CUT_SHORT = "work-cut-short"
    WAIT_GIVEN_UP = "wait-given-up"
    DIED_SERVING = "died-serving"
    NO_CONNECTION_DRAINING = "no-connection-draining"
    SESSION_LOST = "session-lost"
    SLIPPED_THROUGH = "slipped-through"
    DIED_IN_BALANCER = "died-in-balancer"


class MembershipState(OpenEnum):
    """How far an instance has come in leaving one target group or Classic load balancer."""

    UNKNOWN = "unknown"
    REGISTERED = "registered"
    DRAINING = "draining"
    LEFT = "left"


class CauseKind(OpenEnum):
    """Why a drain began before any lifecycle hook held its instance."""

    AUTOSCALER = "autoscaler"
    MAINTENANCE = "maintenance"
    REBALANCE = "rebalance"
    OPERATOR = "operator"
    EVICTOR = "evictor"


@dataclass(frozen=True)
class CauseRules:
    """The rules for one kind of cause that starts a drain before the lifecycle hook fires."""

    awaited: str  # What an emptied node waits for.
    is_enabled: Callable[[Settings], bool] = lambda settings: True  # Whether it starts drains.
    lapsed: str = "its time is over"  # Why the drain is called off at the cause's `lapses_at`.


CAUSE_RULES = {
    CauseKind.AUTOSCALER: CauseRules(
        "cluster-autoscaler to terminate the instance, or to give up",
        lambda settings: settings.follow_autoscaler,
    ),
    CauseKind.MAINTENANCE: CauseRules(
        "the maintenance to be over",
        lambda settings: settings.follow_maintenance,
        "the window has ended",
    ),
    CauseKind.REBALANCE: CauseRules(
        "an interruption to follow the rebalance recommendation",
        lambda settings: settings.on_rebalance != "ignore",
        "nothing followed the recommendation",
    ),
    CauseKind.OPERATOR: CauseRules("`lastcall reopen`, or the instance's termination"),
    CauseKind.EVICTOR: CauseRules("whoever drained the node to remove it, or to uncordon it"),
}
