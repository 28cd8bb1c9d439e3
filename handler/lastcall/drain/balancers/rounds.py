"""When to read each balancer, if calls are scarce and nodes have left some seconds apart.

One reading serves every node that has left by then. Reading all groups as soon as the first node is
due spends the whole burst on that node, and the rest then wait a full round for the rate limit.
"""

from collections.abc import Mapping, Sequence

_PAUSE = 0.75  # Of a round. With much less, two rounds do not fit in one burst and its refill.


def reading_times(
    due: Mapping[str, Sequence[float]], read_at: Mapping[str, float], rate: float, burst: int
) -> dict[str, float]:
    """By balancer id. `due` has the time at which each of its targets should have left."""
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
