"""What the rules must know of a pod's surroundings. The rest is not read."""

from dataclasses import dataclass


@dataclass(frozen=True)
class PodNeeds:
    endpoints: bool
    replicas: bool  # With its budgets.
    budgets: bool  # Also those of a pod that has no replicas.
    targets_may_age: float | None  # Those of its `ip` target groups. None: they are not needed.
    obstacles: bool  # Its claims and the policies, if its owner allows a successor.
