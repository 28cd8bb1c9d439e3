"""When to read each load balancer, if calls are scarce and nodes have left some seconds apart.

One reading serves every node that has left by then. Reading all groups as soon as the first node is
due would spend the whole burst on that node, and the other nodes would then wait a full round for
the rate limit.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from lastcall.drain.balancers.memberships import next_reading
from lastcall.drain.model import pacing
from lastcall.drain.model.record import Drain, Membership
from lastcall.drain.model.words import MembershipState
from lastcall.settings import Settings

_SOONEST = 0.3
_PAUSE = 0.75  # Of a round. With much less, two rounds do not fit in one burst and its refill.


def reading_times(
    due: Mapping[str, Sequence[float]], read_at: Mapping[str, float], rate: float, burst: int
) -> dict[str, float]:
    """When to read each balancer, by id.

    `due` has the times at which each balancer's targets should have left.
    """
    if 2 * len(due) <= burst:
        return {key: min(times) for key, times in due.items()}
    one_round = min(len(due), burst) / rate
    pause, planned = _PAUSE * one_round, {}
    for place, key in enumerate(sorted(due), start=1):
        first = min(due[key])
        last = max(time for time in due[key] if time <= first + 2 * pause)
        in_turn = first + pause * (1 + 2 * place / len(due)) / 3
        planned[key] = min(last, max(in_turn, read_at[key] + pause))
    return planned


def put_off(drains: Iterable[Drain], settings: Settings, now: float) -> dict[str, float]:
    """The balancers whose reading should wait a moment, each with the time at which to read it.

    A later reading serves more of the leaving nodes, and so saves calls.
    """
    due, read_at = defaultdict(list), dict[str, float]()
    for drain in drains:
        for key, membership in drain.balancers.items():
            if not drain.outcome and (
                membership.state != MembershipState.LEFT or membership.recheck
            ):
                due[key].append(next_reading(drain, membership, watch_only=settings.watch_only))
                read_at[key] = max(read_at.get(key, 0.0), _read_at(membership))
    planned = reading_times(due, read_at, settings.balancer_rate, settings.balancer_burst)
    return {key: moment for key, moment in planned.items() if min(due[key]) <= now < moment}


def next_readings(
    drains: Sequence[Drain], settings: Settings, now: float
) -> Iterator[tuple[Drain, float]]:
    """Each open drain, with the time at which one of its load balancers must be read next."""
    later = put_off(drains, settings, now)
    for drain in (drain for drain in drains if drain.outcome is None):
        times = [
            later.get(key) or next_reading(drain, membership, watch_only=settings.watch_only)
            for key, membership in drain.balancers.items()
        ]
        if not drain.scan.done:
            times.append(pacing.retry(now, drain.started_at) if drain.scan.error else now)
        yield drain, max(min(times, default=math.inf), now + _SOONEST)


def _read_at(membership: Membership) -> float:
    """When a reading last showed the target draining, or 0.

    Lastcall's own deregistration does not count as a reading.
    """
    return membership.seen_at if membership.seen_at > (membership.began_before or math.inf) else 0.0
