"""A stand-in for the descheduler, which marks no node and never retries within a round."""

import math

from lastcall_sandbox.cluster.drainers import is_daemon
from lastcall_sandbox.cluster.evictions import (
    ACCEPTED,
    Ending,
    Evictions,
    Removal,
    Steps,
    has_finished,
    is_mirror,
    is_terminating,
)

DESCHEDULER_USER = "system:serviceaccount:kube-system:descheduler"


def deschedule(
    evictions: Evictions, node: str, limit: int | None, every: float, rounds: int
) -> Removal:
    """Plays the first round now. `limit` is maxNoOfPodsToEvictPerNode, which is for each round."""
    removal = evictions.removal(node, undo=lambda: None)
    allowance = math.inf if limit is None else limit

    def steps() -> Steps:
        for number in range(rounds):
            if number:
                yield evictions.pause(every)
            _play_round(evictions, removal, allowance)
        removal.end(Ending.SUCCEEDED)

    evictions.play(removal, steps())
    return removal


def _play_round(evictions: Evictions, removal: Removal, allowance: float) -> None:
    """Only an accepted eviction counts towards the limit, so a refusal leads to the next pod."""
    for pod in evictions.pods_on(removal.node):
        if allowance < 1:
            return
        if is_daemon(pod) or is_mirror(pod) or is_terminating(pod) or has_finished(pod):
            continue
        if evictions.ask(removal, [pod], DESCHEDULER_USER) == [ACCEPTED]:
            allowance -= 1
