"""The search for the balancers that list an instance.

AWS cannot be asked which target groups hold an instance, so each must be read. That can take many
passes, and groups come and go meanwhile. So a drain remembers each group that it has ruled out.
"""

import base64
import hashlib
from collections.abc import Iterable, Sequence, Set
from functools import lru_cache

from lastcall.drain.model.observed import Balancer
from lastcall.drain.model.record import MAX_TEXT, Drain, Scan

_SKIPPED = (
    "Not reading the target groups that lack the cluster's tag, "
    "and did not have the instance when lastcall read them in the last 30m"
)


def may_hold(balancer: Balancer, drain: Drain) -> bool:
    """Whether the balancer could list the drain's instance, because they may be in the same VPC."""
    return (
        not balancer.vpc_id or not drain.instance.vpc_id or balancer.vpc_id == drain.instance.vpc_id
    )


def is_ruled_out(drain: Drain, balancer: Balancer) -> bool:
    return drain.scan.done or _digest(balancer.id) in drain.scan.searched


def unread(drain: Drain, listed: Iterable[Balancer]) -> list[Balancer]:
    """The listed balancers that the drain's search has yet to read."""
    return [
        balancer
        for balancer in listed
        if balancer.id not in drain.balancers
        and may_hold(balancer, drain)
        and not is_ruled_out(drain, balancer)
    ]


def rule_out(drain: Drain, balancer: Balancer) -> None:
    """Records that the balancer does not list the drain's instance."""
    if _digest(balancer.id) not in drain.scan.searched:
        drain.scan.searched += _digest(balancer.id)


def skip_surveyed(drain: Drain, groups: Sequence[Balancer], now: float) -> None:
    """Rules out the target groups in which a recent tick did not find the drain's instance.

    The timeline says so once, because the instance may have been registered since.
    """
    for group in groups:
        rule_out(drain, group)
    if groups and all(entry.text != _SKIPPED for entry in drain.timeline):
        drain.note(now, _SKIPPED)


def record_progress(
    drain: Drain, listed: Sequence[Balancer], likely: Set[str], listed_at: float, error: str
) -> None:
    """Records how far the search for the instance's balancers has come.

    With an `error`, `listed` is incomplete.
    """
    left, scan = unread(drain, listed), drain.scan
    scan.error, scan.listed_at = error[:MAX_TEXT], listed_at
    scan.done = not left and not error
    # With one list missing, the label does not wait for it: the other stages' wait is enough.
    scan.likely_done = bool(listed or not error) and not any(
        balancer.id in likely for balancer in left
    )


def restart(drain: Drain, now: float) -> None:
    """Starts the search for the instance's balancers again, as it may have joined any of them."""
    drain.scan = Scan(list_after=now)


def look_for_new(drain: Drain, since: float) -> None:
    """Reopens the search for target groups that were created during the drain.

    It does nothing if the drain's list of target groups is from after `since`.
    """
    scan = drain.scan
    if max(scan.listed_at or 0.0, scan.list_after) < since:
        scan.done, scan.list_after = False, since


@lru_cache(maxsize=8192)
def _digest(balancer_id: str) -> str:
    """A short hash of a balancer's id, with a space after it.

    A record has no room for hundreds of ARNs.
    """
    return base64.b64encode(hashlib.sha256(balancer_id.encode()).digest()[:6]).decode() + " "
