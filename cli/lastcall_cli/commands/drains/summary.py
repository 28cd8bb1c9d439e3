"""`lastcall history --summary`: sums up the finished drains of one cluster.

The summary counts outcomes, and says which workloads were harmed, how long they were down, what
harm lastcall prevented, and where the time went. What is not known is never counted as zero.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from statistics import median

from lastcall.drain.model.record import Drain
from lastcall.drain.model.words import DisruptionKind, Outcome
from lastcall.drain.outcome.disruptions import EARLIER, saw_everything
from lastcall.drain.outcome.settling import count_of_foreseen, outage_seconds
from lastcall.durations import format_duration
from lastcall.evictors import Evictor
from lastcall.text import counted, first_few
from lastcall.type_aliases import Json
from lastcall_cli.commands.drains import harms
from lastcall_cli.commands.drains.follow import held
from lastcall_cli.commands.drains.naming import short_name
from lastcall_cli.commands.drains.report import Section

Drains = Sequence[Drain]

_BLOCKS_FROM = 60  # Shorter waits are routine, such as for a new replica to start.
_LONGEST_WAITS = 5


@dataclass
class _WaitTotal:
    """The time that drains spent waiting for one workload, load balancer or other subject."""

    subject: str
    kind: str
    example: str
    seconds: int
    nodes: list[str]


class Summary:
    """The totals of some finished drains, both as JSON and as the sections of a report.

    `skipped` counts the journal records that could not be read, of whose drains nothing is known.
    """

    def __init__(self, title: str, drains: Drains, skipped: int) -> None:
        self.overview: list[str] = []
        self.sections = [Section(title, self.overview)]
        self.json: Json = {"unknown": {}}
        enforced = [drain for drain in drains if drain.outcome is not Outcome.OBSERVED]
        self._add_counts(drains, skipped)
        self._add_harms(drains, skipped)
        self._add_outages(drains)
        self._add_prevented(enforced)
        self._add_foreseen([drain for drain in drains if drain.outcome is Outcome.OBSERVED])
        times = _TimeTotals(enforced)
        self._add_blockers(enforced, times)
        self._add_time(enforced, times)

    def _add_counts(self, drains: Drains, skipped: int) -> None:
        outcomes = Counter(drain.outcome for drain in drains).most_common()
        evictors = Counter(map(_evictor, drains)).most_common()
        self.json.update(
            drain_count=len(drains), by_outcome=dict(outcomes), by_evictor=dict(evictors)
        )
        if drains:
            self.overview += [
                f"{counted(len(drains), 'drain')}. By outcome: {_tally(outcomes)}.",
                f"By evictor: {_tally(evictors)}.",
            ]
        else:
            self.overview.append("No drain that could be read." if skipped else "No drain.")
        if skipped:
            self.overview.append(
                f"Not counted: {counted(skipped, 'record')} of a newer version of lastcall."
            )

    def _add_harms(self, drains: Drains, skipped: int) -> None:
        harmed = harms.by_workload((drain, drain.disruptions) for drain in drains)
        count = sum(harm.count for harm in harmed)
        unseen = [drain for drain in drains if not saw_everything(drain)]
        may_be_more = unseen or skipped
        self.json.update(
            disruption_count=None if may_be_more else count, disruptions=harms.as_json(harmed)
        )
        self.json["unknown"]["disruptions"] = [drain.instance_id for drain in unseen]
        if not drains:
            return
        if count or not may_be_more:
            at_least = "At least " if may_be_more else ""
            self.overview.append(f"{at_least}{counted(count, 'disruption')}.")
        if unseen:
            names = first_few(map(short_name, unseen))
            self.overview.append(
                f"What {counted(len(unseen), 'drain')} harmed is not fully known: {names}."
            )
        if_none = "None that lastcall saw." if may_be_more else "None."
        self.sections.append(harms.section("Workloads that were harmed", harmed, if_none))

    def _add_outages(self, drains: Drains) -> None:
        """Adds how often and how long each workload had no ready pod, with the longest first."""
        durations = defaultdict(list)  # By workload. None is an outage whose end is not known.
        for drain in drains:
            for disruption in drain.disruptions:
                if disruption.kind is DisruptionKind.LAST_REPLICA:
                    workload = disruption.workload or disruption.subject
                    durations[workload].append(outage_seconds(disruption))
        totals = Counter({name: sum(filter(None, durations[name])) for name in sorted(durations)})
        outages = self.json["outages"] = []
        rows = []
        for workload, seconds in totals.most_common():
            count = len(durations[workload])
            unmeasured = durations[workload].count(None)
            outages.append(
                {"workload": workload, "count": count, "seconds": seconds, "unmeasured": unmeasured}
            )
            total = f"{'at least ' if unmeasured else ''}{format_duration(seconds)}"
            rows.append([workload, count, "not known" if unmeasured == count else total])
        if rows:
            self.sections.append(Section("Outages", [], ["Workload", "Times", "Down for"], rows))

    def _add_prevented(self, drains: Drains) -> None:
        rows = [(*harm, count) for harm, count in Counter(_prevented(drains)).most_common()]
        self.json.update(
            prevented_estimate=[
                {"workload": workload, "kind": kind, "count": count}
                for workload, kind, count in rows
            ]
        )
        if rows:
            self.sections.append(
                Section(
                    "Harm that lastcall prevented (an estimate)",
                    ["A plain `kubectl drain` would have done this, by `lastcall check`'s rules."],
                    ["Workload", "Kind", "Drains"],
                    rows,
                )
            )

    def _add_foreseen(self, drains: Drains) -> None:
        foreseen = harms.by_workload((drain, drain.foreseen) for drain in drains)
        without_forecast = list(map(count_of_foreseen, drains)).count(None)
        self.json.update(foreseen=harms.as_json(foreseen))
        self.json["unknown"]["foreseen_count"] = without_forecast
        if drains:
            if_none = (
                "No harm on the nodes that lastcall could read." if without_forecast else "None."
            )
            self.sections.append(harms.section("Harm that observe mode foresaw", foreseen, if_none))

    def _add_blockers(self, drains: Drains, times: "_TimeTotals") -> None:
        namespaces = times.namespaces.most_common()
        without_waits = sum({wait.kind for wait in drain.waits} == {None} for drain in drains)
        self.json["unknown"]["blocker_count"] = without_waits
        self.json.update(namespace_seconds=dict(namespaces), blockers=[])
        rows = []
        for blocker in times.blockers:
            remedy = harms.REMEDIES[blocker.kind]
            shown = asdict(blocker)
            shown.update(workload=shown.pop("subject"), remedy=remedy)
            self.json["blockers"].append(shown)
            rows.append(
                [
                    blocker.subject,
                    blocker.kind,
                    format_duration(blocker.seconds),
                    first_few(blocker.nodes),
                    f"Waited for {blocker.example.rstrip('.')}",
                    remedy,
                ]
            )
        lines = [] if rows else ["None."]
        if without_waits:
            lines = [f"Not known for {counted(without_waits, 'drain')} of an earlier release."]
        if namespaces:
            durations = ((namespace, format_duration(seconds)) for namespace, seconds in namespaces)
            lines.append(f"By namespace: {_tally(durations)}.")
        if drains:
            heading = "Workloads that held a node for a minute or more"
            columns = ["Workload", "Kind", "Time", "Nodes", "For example", "Remedy"]
            self.sections.append(Section(heading, lines, columns, rows, sentences=2))

    def _add_time(self, drains: Drains, times: "_TimeTotals") -> None:
        holds = list(map(held, drains))
        stages = times.stages.most_common()
        self.json.update(
            held_seconds=round(sum(holds)),
            median_held_seconds=round(median(holds)) if holds else None,
            longest_held_seconds=round(max(holds)) if holds else None,
            stage_seconds=dict(stages),
            longest_waits=list(map(asdict, times.longest)),
        )
        if holds:
            self.sections.append(
                Section(
                    "Where the time went",
                    [
                        f"Nodes were held for {format_duration(sum(holds))} in all. The median was "
                        f"{format_duration(median(holds))}, and the longest "
                        f"{format_duration(max(holds))}, for {short_name(max(drains, key=held))}.",
                        "Stages and waits overlap, so their times do not add up.",
                    ],
                    ["Stage", "Time"],
                    [[stage, format_duration(seconds)] for stage, seconds in stages if seconds],
                )
            )
        if rows := [
            [format_duration(wait.seconds), len(wait.nodes), wait.example] for wait in times.longest
        ]:
            self.sections.append(Section("The longest waits", [], ["Time", "Drains", "For"], rows))


class _TimeTotals:
    """The seconds that drains spent in each stage, on each wait, and on each namespace's pods."""

    def __init__(self, drains: Drains) -> None:
        self.stages: Counter[str] = Counter()
        self.namespaces: Counter[str] = Counter()
        waits: dict[object, _WaitTotal] = {}
        blockers: dict[object, _WaitTotal] = {}
        for drain in drains:
            longest: Counter[tuple[str, str]] = Counter()  # A workload's pods wait side by side.
            for wait in drain.waits:
                if wait.kind:
                    key = wait.workload or wait.subject or wait.text, str(wait.kind)
                    waits.setdefault(key, _WaitTotal(*key, wait.text, 0, []))
                    longest[key] = max(longest[key], round(wait.seconds))
                else:
                    self.stages[wait.stage] += round(wait.seconds)
            namespaces: Counter[str] = Counter()
            for key, seconds in longest.items():
                subject, kind = key
                totals = [waits[key]]
                if kind in harms.REMEDIES and seconds >= _BLOCKS_FROM:
                    totals.append(
                        blockers.setdefault(key, replace(waits[key], seconds=0, nodes=[]))
                    )
                    if match := re.search(r"([^ ]+)/", subject):
                        namespaces |= Counter({match[1]: seconds})  # Keeps the greater.
                for total in totals:
                    total.seconds += seconds
                    total.nodes.append(short_name(drain))
            self.namespaces += namespaces
        self.longest = _longest_first(waits)[:_LONGEST_WAITS]
        self.blockers = _longest_first(blockers)


def _longest_first(totals: dict[object, _WaitTotal]) -> list[_WaitTotal]:
    nonzero = (total for total in totals.values() if total.seconds)
    return sorted(nonzero, key=lambda total: (-total.seconds, total.subject))


def _prevented(drains: Drains) -> Iterator[tuple[str, str]]:
    """Yields each workload that a drain left unharmed, and how `kubectl drain` would have hurt it.

    Of several kinds of harm, only the worst is given.
    """
    for drain in drains:
        harmed = {disruption.workload for disruption in drain.disruptions}
        # A disruption that names no workload may have hit any of them.
        if drain.outcome is not Outcome.CALLED_OFF and saw_everything(drain) and "" not in harmed:
            for workload, kinds in (drain.progress.plain_harms or {}).items():
                if workload not in harmed:
                    worst = min(kinds, key=lambda kind: kind is DisruptionKind.UNCOVERED_LAG)
                    yield workload, worst


def _evictor(drain: Drain) -> str:
    """The tool other than lastcall that evicted the drain's pods, or "none", or "unknown"."""
    if evictor := drain.evictor:
        return evictor
    if drain.departure.is_by_autoscaler or drain.progress.autoscaler_seen_at is not None:
        return Evictor.AUTOSCALER
    if drain.departure.has_other_evictor:
        return Evictor.EKS
    return "unknown" if EARLIER in drain.unvouched else "none"


def _tally(totals: Iterable[tuple[object, object]]) -> str:
    return ", ".join(f"{name} {total}" for name, total in totals)
