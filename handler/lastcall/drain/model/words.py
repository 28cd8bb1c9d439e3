"""The words that a record stores. A release may add one, and never renames one."""

from enum import StrEnum
from typing import Self


class OpenEnum(StrEnum):
    """A stored word. One that only a newer release knows is kept as it is, and is no error."""

    @classmethod
    def _missing_(cls, value: object) -> Self | None:
        if not isinstance(value, str):
            return None
        member = str.__new__(cls, value)
        member._name_ = member._value_ = value
        return member


class Stage(OpenEnum):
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
    ERROR = "error"  # A read or a write that fails.
    LABEL = "label"  # A mark that is not on the Node yet.
    SCAN = "scan"
    REPLACEMENT = "replacement"
    TARGET = "target"
    POD = "pod"  # One that is stopping.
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
    UNKNOWN = "unknown"
    REGISTERED = "registered"
    DRAINING = "draining"
    LEFT = "left"
