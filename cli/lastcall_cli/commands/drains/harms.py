"""What `history --summary` and `plan --roll` say of each workload that was harmed or blocked."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field

from lastcall.drain.model.record import Disruption, Drain
from lastcall.drain.model.words import BlockerKind
from lastcall.text import first_few
from lastcall.type_aliases import Json
from lastcall_cli.commands.drains.naming import short_name
from lastcall_cli.commands.drains.report import Section

# The advice about a workload that delayed a drain, by the kind of its wait.
REMEDIES: dict[str, str] = {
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


@dataclass
class Harm:
    """All the disruptions of one kind that drains caused to one workload."""

    workload: str  # Or the disruption's subject, such as a load balancer, if it names none.
    kind: str
    remedy: str
    accepted: bool
    example: str
    count: int = 0
    nodes: list[str] = field(default_factory=list)


def by_workload(drains: Iterable[tuple[Drain, Sequence[Disruption]]]) -> list[Harm]:
    """Groups drains' disruptions by workload and kind, with the most frequent first.

    Disruptions that a workload's owner has accepted come last.
    """
    harms: dict[object, Harm] = {}
    for drain, disruptions in drains:
        for disruption in disruptions:
            workload = disruption.workload or disruption.subject
            key = workload, disruption.kind, disruption.remedy, disruption.accepted
            harm = harms.setdefault(key, Harm(*key, disruption.text))
            harm.count += 1
            if short_name(drain) not in harm.nodes:
                harm.nodes.append(short_name(drain))
    return sorted(harms.values(), key=lambda harm: (harm.accepted, -harm.count, harm.workload))


def as_json(harms: Iterable[Harm]) -> list[Json]:
    return list(map(asdict, harms))


def section(heading: str, harms: Sequence[Harm], otherwise: str = "None.") -> Section:
    """A part of a report with a row for each harm, or the sentence `otherwise` if there is none."""
    rows = [
        [
            harm.workload,
            harm.kind,
            harm.count,
            first_few(harm.nodes),
            harm.example,
            "The workload's owner accepts that" if harm.accepted else harm.remedy,
        ]
        for harm in harms
    ]
    columns = ["Workload", "Kind", "Times", "Nodes", "For example", "Remedy"]
    return Section(heading, [] if harms else [otherwise], columns, rows, sentences=2)
