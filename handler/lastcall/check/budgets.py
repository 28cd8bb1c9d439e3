"""Counts a budget as Kubernetes' disruption controller would, for pods that are only imagined."""

import math
from dataclasses import replace

from lastcall.drain.model.observed import Budget
from lastcall.kube.owners import share_of

# The owners of pods that say how many there should be.
SCALABLE = ("ReplicaSet", "StatefulSet", "ReplicationController")


def counted(budget: Budget, expected: int, healthy: int) -> Budget:
    if budget.max_unavailable is not None:
        needed = max(0, expected - math.ceil(share_of(budget.max_unavailable, expected)))
    elif budget.min_available is not None:
        needed = math.ceil(share_of(budget.min_available, expected))
    else:
        expected = needed = 0  # With neither field, it allows nothing.
    allowed = max(0, healthy - needed) if expected and not budget.sync_failure else 0
    return replace(budget, expected_pods=expected, healthy=healthy, needed=needed, allowed=allowed)
