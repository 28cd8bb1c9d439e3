"""The kinds of cause for which a drain begins before anyone holds its instance."""

from collections.abc import Callable
from dataclasses import dataclass

from lastcall.drain.model.words import OpenEnum
from lastcall.settings import Settings


class CauseKind(OpenEnum):
    AUTOSCALER = "autoscaler"
    MAINTENANCE = "maintenance"
    REBALANCE = "rebalance"
    OPERATOR = "operator"
    EVICTOR = "evictor"


@dataclass(frozen=True)
class CauseRules:
    awaited: str  # What an emptied node waits for.
    is_followed: Callable[[Settings], bool] = lambda settings: True
    lapsed: str = "its time is over"  # Why the drain is called off at the cause's `lapses_at`.


CAUSE_RULES = {
    CauseKind.AUTOSCALER: CauseRules(
        "cluster-autoscaler to terminate it, or to call that off",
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
    CauseKind.OPERATOR: CauseRules("`lastcall reopen`, or its termination"),
    CauseKind.EVICTOR: CauseRules("whoever drained it to remove it, or to take it back"),
}
