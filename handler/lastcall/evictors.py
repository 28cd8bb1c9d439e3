"""The programs that evict pods by themselves, such as kubectl and Karpenter, and how each behaves.

The rules never name an evictor. They read its `Profile`.
"""

import math
from collections.abc import Set
from dataclasses import dataclass
from enum import Enum, StrEnum, auto


class Evictor(StrEnum):
    KUBECTL = "kubectl"  # Or anyone else who evicts under a cordon, such as kured or a descheduler.
    EKS = "eks"  # For a managed node group.
    AUTOSCALER = "cluster-autoscaler"
    KARPENTER = "karpenter"  # Or Auto Mode.


class Sign(Enum):
    """What the cluster or AWS shows of a node that an evictor is emptying.

    lastcall tells evictors apart by these signs, because a request's user name proves nothing.
    """

    DELETED_CLAIM = auto()  # Or Karpenter's Node is deleted.
    AUTOSCALER_TAINT = auto()
    GROUP_UPDATE = auto()  # The node is cordoned, and EKS is updating or shrinking its group.
    CORDON = auto()


@dataclass(frozen=True, kw_only=True)
class Profile:
    """How one evictor behaves: what it does to the node, how it retries, and when it gives up."""

    sign: Sign
    title: str = ""  # Without one, the record names the request's user.
    # The node is known to leave, so lastcall evicts. Otherwise lastcall only prepares each pod.
    removes_node: bool = True
    owns_cordon: bool = False  # It cordons the node, and an uncordon calls the drain off.
    hook_follows: bool = False  # It has the node's group terminate the instance.
    # It deletes the Node first, wants daemons gone too, and honours do-not-disrupt.
    deletes_node: bool = False
    picks_again: bool = False  # After giving up, it takes its marks back and may start over.

    # How it asks, in seconds.
    retry: float = 10.0  # Its longest pause after a refusal.
    ask_lasts: float | None = None  # After so long with no retry, it has given up.
    dry_run_after: float = 40.0  # From when a yes that stops no pod makes it wait without asking.

    # How long it waits, in seconds.
    patience: float | None = None  # From its first ask until it fails.
    opens_before: float = 0.0  # The gate lets everything through so long before it fails.
    gone_before: float = 0.0  # A pod's grace period ends so long before it fails.


# The first row whose sign shows is the evictor.
PROFILES: dict[str, Profile] = {
    Evictor.KARPENTER: Profile(
        sign=Sign.DELETED_CLAIM,
        title="Karpenter",
        deletes_node=True,
        dry_run_after=math.inf,  # After a yes, it asks again each second.
        gone_before=10.0,
    ),
    Evictor.AUTOSCALER: Profile(
        sign=Sign.AUTOSCALER_TAINT,
        title="cluster-autoscaler",
        hook_follows=True,
        picks_again=True,
        dry_run_after=0.0,  # It gives up on a refusal after 2 minutes, but waits 10 after a yes.
    ),
    Evictor.EKS: Profile(
        sign=Sign.GROUP_UPDATE,
        title="EKS",
        owns_cordon=True,
        hook_follows=True,
        retry=45.0,
        ask_lasts=180.0,
        patience=15 * 60.0,
        opens_before=3 * 60.0,
        gone_before=60.0,
    ),
    Evictor.KUBECTL: Profile(
        sign=Sign.CORDON,
        removes_node=False,
        owns_cordon=True,
        ask_lasts=50.0,  # Longer than the pause of any drain, and shorter than VPA's minute.
    ),
}


def evictor_for(signs: Set[Sign]) -> str | None:
    """The evictor that these signs on a node point to, or None if there is no sign."""
    return next((evictor for evictor, row in PROFILES.items() if row.sign in signs), None)


def profile_of(evictor: str) -> Profile:
    """The evictor's profile.

    An evictor that only a newer release knows is treated as kubectl, for which lastcall does least.
    """
    return PROFILES.get(evictor) or PROFILES[Evictor.KUBECTL]
