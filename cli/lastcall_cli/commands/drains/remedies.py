"""The advice that reports give about a workload that delayed a drain, by the kind of its wait."""

from lastcall.drain.model.words import BlockerKind

FOR_BLOCKER: dict[str, str] = {
    BlockerKind.REFUSAL: (
        "Make its PodDisruptionBudget or admission webhook allow one eviction: see `lastcall check`"
    ),
    BlockerKind.SESSION: (
        "End the session before the node is removed. If it may be stopped, annotate its pod "
        "lastcall/drain: evict"
    ),
    BlockerKind.WORK: "Let the Job finish before the node is removed, or lower JobWait",
    BlockerKind.KEPT: "Run `lastcall check` to see whether it can safely run a second replica",
    BlockerKind.SUCCESSOR: "See with `kubectl describe` why its new pods are slow to be available",
    BlockerKind.REPLACEMENT: (
        "Give the load balancer a healthy target on another node before this node leaves"
    ),
}
