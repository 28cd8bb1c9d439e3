"""For `history --summary`: how long each workload was down, and what harm was prevented."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from lastcall.drain.model.record import Drain
from lastcall.drain.model.words import DisruptionKind, Outcome
from lastcall.drain.outcome.summary import count_of_disruptions, outage_seconds
from lastcall.durations import format_duration
from lastcall_cli.commands.drains.report import Section


@dataclass
class Outages:
    workload: str
    count: int = 0
    seconds: int = 0
    unmeasured: int = 0  # How many of them have no known end, and so are not in `seconds`.


@dataclass(frozen=True)
class Prevented:
    workload: str
    kind: str
    count: int


def by_workload(drains: Sequence[Drain]) -> list[Outages]:
    """The longest first."""
    found: dict[str, Outages] = {}
    for harm in (harm for drain in drains for harm in drain.disruptions):
        if harm.kind is DisruptionKind.LAST_REPLICA:
            name, seconds = harm.workload or harm.subject, outage_seconds(harm)
            total = found.setdefault(name, Outages(name))
            total.count += 1
            total.seconds += seconds or 0
            total.unmeasured += seconds is None
    return sorted(found.values(), key=lambda total: (-total.seconds, total.workload))


def prevented(drains: Sequence[Drain]) -> list[Prevented]:
    """The worst harm that a plain drain would have done to each workload that came to none."""
    counts = Counter[tuple[str, str]]()
    for drain in drains:
        if drain.outcome is not Outcome.CALLED_OFF and count_of_disruptions(drain) is not None:
            harmed = {harm.workload for harm in drain.disruptions}
            if "" not in harmed:  # A harm to the whole node may have hit any workload.
                for workload, kinds in (drain.progress.plain_harms or {}).items():
                    if workload not in harmed:
                        counts[workload, min(kinds, key=_is_mild)] += 1
    return [Prevented(*key, count) for key, count in counts.most_common()]


def sections(outages: Sequence[Outages], estimate: Sequence[Prevented]) -> Iterator[Section]:
    if outages:
        rows = [[total.workload, total.count, _time(total)] for total in outages]
        yield Section("Outages", [], ["Workload", "Times", "Down for"], rows)
    if estimate:
        yield Section(
            "Harm that lastcall prevented (an estimate)",
            ["A plain `kubectl drain` would have done this, by the rules of `lastcall check`."],
            ["Workload", "Kind", "Drains"],
            [[entry.workload, entry.kind, entry.count] for entry in estimate],
        )


def _is_mild(kind: DisruptionKind) -> bool:
    return kind is DisruptionKind.UNCOVERED_LAG


def _time(total: Outages) -> str:
    if total.unmeasured == total.count:
        return "not known"
    return "at least " * bool(total.unmeasured) + format_duration(total.seconds)
