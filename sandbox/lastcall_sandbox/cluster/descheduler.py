"""Simulates the descheduler, which marks no node and never retries within a round."""

import math

from lastcall_sandbox.cluster.drainers import is_daemon
from lastcall_sandbox.cluster.evictions import (
    ACCEPTED,
    Ending,
    Evictions,
    NodeRemoval,
    Steps,
    has_finished,
    is_mirror,
    is_terminating,
)

DESCHEDULER_USER = "system:serviceaccount:kube-system:descheduler"


def deschedule(
    evictions: Evictions, node: str, limit: int | None, every: float, rounds: int
) -> NodeRemoval:
    """Starts to evict the node's pods in rounds, the first of them now.

    `limit` is maxNoOfPodsToEvictPerNode, which applies to each round.
    """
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


def _play_round(evictions: Evictions, removal: NodeRemoval, allowance: float) -> None:
    """Evicts pods until `allowance` are accepted. A refused eviction does not count."""
    for pod in evictions.pods_on(removal.node):
        if allowance < 1:
            return
        if is_daemon(pod) or is_mirror(pod) or is_terminating(pod) or has_finished(pod):
            continue
        if evictions.ask(removal, [pod], DESCHEDULER_USER) == [ACCEPTED]:
            allowance -= 1
