"""The disruptions of many drains, by workload."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field

from lastcall.drain.model.record import Disruption, Drain
from lastcall_cli.commands.drains.naming import short_name
from lastcall_cli.commands.drains.report import Section, some


@dataclass
class Harm:
    """One kind of harm to one workload."""

    workload: str  # Or the disruption's subject, such as a balancer, where it names none.
    kind: str
    remedy: str
    accepted: bool
    example: str
    count: int = 0
    nodes: list[str] = field(default_factory=list)


def by_workload(found: Iterable[tuple[Drain, Sequence[Disruption]]]) -> list[Harm]:
    """The most frequent first, and last those that their owners accept."""
    harms: dict[tuple[str, str, str, bool], Harm] = {}
    for drain, disruptions in found:
        for disruption in disruptions:
            workload = disruption.workload or disruption.subject
            key = workload, disruption.kind, disruption.remedy, disruption.accepted
            harm = harms.setdefault(key, Harm(*key, disruption.text))
            harm.count += 1
            if short_name(drain) not in harm.nodes:
                harm.nodes.append(short_name(drain))
    return sorted(harms.values(), key=lambda harm: (harm.accepted, -harm.count, harm.workload))


def as_json(harms: Iterable[Harm]) -> list[dict[str, object]]:
    return [asdict(harm) for harm in harms]


def section(heading: str, harms: Sequence[Harm], otherwise: str = "None.") -> Section:
    rows = [
        [
            harm.workload,
            harm.kind,
            harm.count,
            some(harm.nodes),
            harm.example,
            "Its owner accepts that" if harm.accepted else harm.remedy,
        ]
        for harm in harms
    ]
    columns = ["Workload", "Kind", "Times", "Nodes", "For example", "Remedy"]
    return Section(heading, [] if harms else [otherwise], columns, rows, sentences=2)
