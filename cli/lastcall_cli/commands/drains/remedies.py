"""What to do about a workload that holds a node up."""

from lastcall.drain.model.words import BlockerKind

FOR_BLOCKER: dict[str, str] = {
    BlockerKind.REFUSAL: "Make its budget or webhook allow one eviction: see `lastcall check`",
    BlockerKind.SESSION: (
        "End it before the node goes, or annotate it lastcall/drain: evict if it may be stopped"
    ),
    BlockerKind.WORK: "Let it finish before the node goes, or lower JobWait",
    BlockerKind.KEPT: "See with `lastcall check` if a replica on another node is safe",
    BlockerKind.SUCCESSOR: "See with `kubectl describe` why its new pods are slow to be available",
    BlockerKind.REPLACEMENT: "Give it a healthy target on another node before this one leaves",
}
