"""Sums up the finished drains of a period."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from statistics import median

from lastcall.drain.model.record import Drain
from lastcall.drain.model.words import Outcome
from lastcall.drain.outcome.summary import count_of_disruptions, count_of_foreseen
from lastcall.drain.outcome.unverified import EARLIER
from lastcall.durations import format_duration
from lastcall.evictors import Evictor
from lastcall.text import counted
from lastcall_cli.commands.drains import harms, outages, remedies
from lastcall_cli.commands.drains.history_detail import held
from lastcall_cli.commands.drains.naming import evictor_of, short_name
from lastcall_cli.commands.drains.report import Section, some

_BLOCKS_FROM = 60.0  # Every handover waits a little, and budgets refuse while a replica starts.
_LONGEST_WAITS = 5


@dataclass
class _Time:
    """Time that drains spent on one thing."""

    subject: str
    kind: str
    example: str
    seconds: float = 0.0
    nodes: list[str] = field(default_factory=list)


class Summary:
    def __init__(self, drains: Sequence[Drain], skipped: int) -> None:
        """`skipped` records could not be read, so nothing is known of their drains."""
        self._drains, self._skipped = drains, skipped
        observed = [drain for drain in drains if drain.outcome is Outcome.OBSERVED]
        self._handled = [drain for drain in drains if drain.outcome is not Outcome.OBSERVED]
        self._observed = len(observed)
        self._unforeseen = sum(count_of_foreseen(drain) is None for drain in observed)
        self._unknown = [drain for drain in drains if count_of_disruptions(drain) is None]
        self._untimed = sum(
            {wait.kind for wait in drain.waits} == {None} for drain in self._handled
        )
        self._harms = harms.by_workload((drain, drain.disruptions) for drain in drains)
        self._foreseen = harms.by_workload((drain, drain.foreseen) for drain in observed)
        self._outcomes = Counter(str(drain.outcome) for drain in drains).most_common()
        self._evictors = Counter(map(_evictor, drains)).most_common()
        self._stages: Counter[str] = Counter()
        self._waits: list[_Time] = []
        self._blockers: list[_Time] = []
        self._namespaces: Counter[str] = Counter()
        self._add_up_time()
        self._outages = outages.by_workload(drains)
        self._prevented = outages.prevented(self._handled)

    def _add_up_time(self) -> None:
        waits: dict[tuple[str, str], _Time] = {}
        blockers: dict[tuple[str, str], _Time] = {}
        for drain in self._handled:
            longest: dict[tuple[str, str], float] = {}  # A workload's pods wait side by side.
            for wait in drain.waits:
                if wait.kind is None:
                    self._stages[str(wait.stage)] += round(wait.seconds)
                    continue
                key = wait.workload or wait.subject or wait.text, str(wait.kind)
                waits.setdefault(key, _Time(*key, wait.text))
                longest[key] = max(longest.get(key, 0.0), wait.seconds)
            namespaces: Counter[str] = Counter()
            for key, seconds in longest.items():
                totals = [waits[key]]
                if key[1] in remedies.FOR_BLOCKER and seconds >= _BLOCKS_FROM:
                    totals.append(blockers.setdefault(key, _Time(*key, waits[key].example)))
                    if found := re.search(r"([^ ]+)/", key[0]):
                        namespaces[found[1]] = max(namespaces[found[1]], round(seconds))
                for total in totals:
                    total.seconds += round(seconds)
                    total.nodes.append(short_name(drain))
            self._namespaces += namespaces
        self._waits = [wait for wait in _longest_first(waits)[:_LONGEST_WAITS] if wait.seconds]
        self._blockers = _longest_first(blockers)

    @property
    def _known_count(self) -> int:
        return sum(harm.count for harm in self._harms)

    def as_json(self) -> dict[str, object]:
        holds, is_whole = list(map(held, self._handled)), not (self._unknown or self._skipped)
        return {
            "drain_count": len(self._drains),
            "by_outcome": dict(self._outcomes),
            "by_evictor": dict(self._evictors),
            "held_seconds": round(sum(holds)),
            "median_held_seconds": round(median(holds)) if holds else None,
            "longest_held_seconds": round(max(holds)) if holds else None,
            "stage_seconds": dict(self._stages.most_common()),
            "namespace_seconds": dict(self._namespaces.most_common()),
            "longest_waits": [asdict(wait) for wait in self._waits],
            "disruption_count": self._known_count if is_whole else None,
            "disruptions": harms.as_json(self._harms),
            "outages": [asdict(outage) for outage in self._outages],
            "prevented_estimate": [asdict(entry) for entry in self._prevented],
            "foreseen": harms.as_json(self._foreseen),
            "blockers": [
                {"workload": blocker.subject, "remedy": _remedy(blocker)}
                | {key: value for key, value in asdict(blocker).items() if key != "subject"}
                for blocker in self._blockers
            ],
            "unknown": {
                "disruptions": [drain.instance_id for drain in self._unknown],
                "foreseen_count": self._unforeseen,
                "blocker_count": self._untimed,
            },
        }

    def sections(self, title: str, notes: Sequence[str]) -> Iterator[Section]:
        yield Section(title, [*self._overview(), *notes])
        if not self._drains:
            return
        none = "None that lastcall saw." if self._unknown or self._skipped else "None."
        yield harms.section("Workloads that were harmed", self._harms, none)
        yield from outages.sections(self._outages, self._prevented)
        if self._observed:
            none = "None where it could look." if self._unforeseen else "None."
            yield harms.section("Harm that observe mode foresaw", self._foreseen, none)
        if self._handled:
            yield self._blocked()
            yield from self._where_the_time_went()

    def _overview(self) -> Iterator[str]:
        if self._drains:
            yield f"{counted(len(self._drains), 'drain')}. By outcome: {_tally(self._outcomes)}."
            yield f"By evictor: {_tally(self._evictors)}."
            yield self._count_of_harm()
        else:
            yield "No drain that could be read." if self._skipped else "No drain."
        if self._skipped:
            yield f"Not counted: {counted(self._skipped, 'record')} of a newer release."

    def _count_of_harm(self) -> str:
        count = counted(self._known_count, "disruption")
        if not self._unknown:
            return f"At least {count}." if self._skipped else f"{count}."
        names = some([short_name(drain) for drain in self._unknown])
        unknown = f"What {counted(len(self._unknown), 'drain')} harmed is not fully known: {names}."
        return f"At least {count}. {unknown}" if self._known_count else unknown

    def _blocked(self) -> Section:
        lines = [] if self._blockers or self._untimed else ["None."]
        if self._untimed:
            lines = [f"Not known for {counted(self._untimed, 'drain')} of an earlier release."]
        if by_time := self._namespaces.most_common():
            times = (f"{namespace} {format_duration(seconds)}" for namespace, seconds in by_time)
            lines.append(f"By namespace: {', '.join(times)}.")
        return Section(
            f"Workloads that held a node for {format_duration(_BLOCKS_FROM)} or more",
            lines,
            ["Workload", "Kind", "Time", "Nodes", "For example", "Remedy"],
            [
                [
                    blocker.subject,
                    blocker.kind,
                    format_duration(blocker.seconds),
                    some(blocker.nodes),
                    f"Waited for {blocker.example.rstrip('.')}",
                    _remedy(blocker),
                ]
                for blocker in self._blockers
            ],
            sentences=2,
        )

    def _where_the_time_went(self) -> Iterator[Section]:
        holds, longest = list(map(held, self._handled)), max(self._handled, key=held)
        yield Section(
            "Where the time went",
            [
                f"Nodes were held for {format_duration(sum(holds))} in all. The median was "
                f"{format_duration(median(holds))}, and the longest "
                f"{format_duration(held(longest))}, for {short_name(longest)}.",
                "Stages and waits overlap, so their times do not add up.",
            ],
            ["Stage", "Time"],
            [[stage, format_duration(time)] for stage, time in self._stages.most_common() if time],
        )
        if self._waits:
            rows = [
                [format_duration(wait.seconds), len(wait.nodes), wait.example]
                for wait in self._waits
            ]
            yield Section("The longest waits", [], ["Time", "Drains", "For"], rows)


def _evictor(drain: Drain) -> str:
    """Who else evicted its pods, whether or not the gate held that."""
    if evictor := evictor_of(drain):
        return evictor
    if drain.departure.is_by_autoscaler or drain.progress.autoscaler_seen_at is not None:
        return Evictor.AUTOSCALER
    if drain.departure.has_other_evictor:
        return Evictor.EKS
    return "unknown" if EARLIER in drain.unvouched else "none"


def _longest_first(times: dict[tuple[str, str], _Time]) -> list[_Time]:
    return sorted(times.values(), key=lambda time: (-time.seconds, time.subject))


def _remedy(blocker: _Time) -> str:
    return remedies.FOR_BLOCKER[blocker.kind]


def _tally(counts: Sequence[tuple[str, int]]) -> str:
    return ", ".join(f"{word} {count}" for word, count in counts)
