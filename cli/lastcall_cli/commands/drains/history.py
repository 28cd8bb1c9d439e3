"""`lastcall history`: reads finished drains from the journal, and shows them.

It lists them one on a line, or shows one node's drains in detail, or has `summary.py` sum them up.
"""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, islice

from rich.text import Text

from lastcall.aws.session import Aws
from lastcall.clock import format_time, format_time_or_none
from lastcall.drain.model.record import Drain, TimeSpent
from lastcall.drain.model.words import BlockerKind, Outcome, Stage
from lastcall.drain.outcome.disruptions import saw_everything
from lastcall.drain.outcome.progress import longest_wait
from lastcall.drain.outcome.settling import count_of_foreseen, in_full
from lastcall.durations import format_duration
from lastcall.errors import ApiError, LastcallError
from lastcall.text import counted
from lastcall.type_aliases import Json
from lastcall_cli.aws.activities import cause_of_leaving
from lastcall_cli.commands.drains import report
from lastcall_cli.commands.drains.follow import held, show_disruptions
from lastcall_cli.commands.drains.naming import (
    in_group,
    is_named,
    short_name,
    title,
)
from lastcall_cli.commands.drains.summary import Summary
from lastcall_cli.connect import Connection
from lastcall_cli.fleet import Fleet
from lastcall_cli.options import Exit, Format, Repeated
from lastcall_cli.output import console, plain, progress, say, show_json, show_table, warn

_BAR_WIDTH = 30
_BAR_COLOURS = {None: "blue", BlockerKind.REFUSAL: "yellow", BlockerKind.ERROR: "red"}
# How long before and after a drain its Auto Scaling group's activity can begin.
_BEFORE_THE_HOOK = 2 * 3600  # A group first drains the load balancers that are attached to it.
_AFTER_THE_HOOK = 60
_AFTER_NO_HOOK = 16 * 60  # A group takes minutes to notice that a Spot instance is gone.


@dataclass(frozen=True)
class DrainFilter:
    """Which finished drains the user has asked for."""

    node: str | None
    limit: int | None
    since: float | None
    outcomes: Repeated
    groups: Repeated

    def matches(self, drain: Drain) -> bool:
        return (
            is_named(drain, self.node)
            and (not self.outcomes or drain.outcome in self.outcomes)
            and (not self.groups or drain.group in self.groups)
        )

    def __str__(self) -> str:
        """The filter as words that can follow "drains", such as " finished since 2026-03-09"."""
        text = "" if self.node is None else f" of {self.node!r}"
        if self.groups:
            text += f" in group {' or '.join(self.groups)}"
        text += " finished"
        if self.outcomes:
            text += f" as {' or '.join(self.outcomes)}"
        if self.since:
            return f"{text} since {format_time(self.since)}"
        return f"{text} in the last 30 days"


class _History:
    """The finished drains of one cluster that match a filter, newest first."""

    def __init__(self, connection: Connection, wanted: DrainFilter) -> None:
        self.connection = connection
        self.cluster = connection.settings.cluster_name
        errors: list[str] = []
        finished = connection.journal.read_finished(errors.append, since=wanted.since)
        matching = filter(wanted.matches, finished)
        self.drains = list(islice(matching, wanted.limit))
        self.has_more = any(matching)
        self.skipped = len(errors)
        if errors:
            warn(
                f"Skipped {counted(self.skipped, 'journal record')} that this version of lastcall "
                f"cannot read: {errors[0]}. Upgrade the lastcall command."
            )

        self.json: Json = {
            "cluster": self.cluster,
            "skipped": self.skipped,
            "has_more": self.has_more,
        }


def show_summary(fleet: Fleet, wanted: DrainFilter, output: Format) -> Exit:
    """Prints one report for each cluster, which sums up the drains that match the filter."""
    since = format_time_or_none(wanted.since)
    shown = []
    reports = []
    for history in _read_with_progress(fleet, wanted):
        heading = f"Cluster {history.cluster}: drains{wanted}"
        summary = Summary(heading, history.drains, history.skipped)
        if history.has_more:
            summary.overview.append("Older drains are left out by --limit.")
        shown.append(history.json | {"since": since, "summary": summary.json})
        reports.append(summary.sections)
    for failure in fleet.failures:  # Whoever reads the report in a ticket does not see stderr.
        heading = f"Cluster {failure['cluster']}: not known"
        reports.append([report.Section(heading, [failure["error"]])])
    if output == "json":
        show_json(fleet.as_json(shown))
    else:
        for number, sections in enumerate(reports):
            if number:
                say()
            report.show(sections, output)
    return fleet.exit_code()


def show_drains(fleet: Fleet, wanted: DrainFilter, output: Format) -> Exit:
    """Lists the drains that match the filter. If that names a node, shows each drain in detail."""
    if fleet.is_all:
        histories = _read_with_progress(fleet, wanted)
    else:
        histories = [_History(fleet.connections[0], wanted)]
    drains = [(history, drain) for history in histories for drain in history.drains]
    drains.sort(key=lambda pair: pair[1].started_at)  # The newest ends up next to the prompt.
    in_detail = wanted.node is not None
    if in_detail and not drains and not fleet.failures:
        raise LastcallError(f"No drain{wanted}. If the node is still held, see `lastcall status`.")
    if output == "json":
        for history in histories:
            aws = history.connection.aws
            history.json["drains"] = [
                in_full(drain) | ({"why": _why_it_left(drain, aws)} if in_detail else {})
                for drain in history.drains
            ]
        show_json(fleet.as_json([history.json for history in histories]))
        return fleet.exit_code()
    if not drains:
        say(f"No drain{wanted}{' in the clusters that could be read' if fleet.failures else ''}.")
    elif in_detail:
        for history, drain in drains:
            if fleet.is_all:
                say(f"In cluster {history.cluster}:")
            _show_in_detail(drain, history.connection.aws)
    else:
        _show_list(drains, with_cluster=fleet.is_all)
    if any(history.has_more for history in histories):
        say("There are older drains. To see them, pass --since or a higher --limit.", stderr=True)
    return fleet.exit_code()


def _read_with_progress(fleet: Fleet, wanted: DrainFilter) -> list[_History]:
    def read(connection: Connection) -> _History:
        tell(f"Reading the drains of cluster {connection.settings.cluster_name}", "")
        return _History(connection, wanted)

    with progress() as tell:
        return fleet.each(read)


def _show_list(drains: Sequence[tuple[_History, Drain]], *, with_cluster: bool) -> None:
    """Prints a line for each drain, how many had disruptions, and the command to see the worst."""
    rows = [
        {
            "CLUSTER": history.cluster,
            "STARTED": format_time(drain.started_at),
            "NODE": short_name(drain),
            "GROUP": drain.group or "-",
            "OUTCOME": plain(drain.outcome, "red" if drain.alarms else ""),
            "HELD": format_duration(held(drain)),
            "HARMS": _harms_cell(drain),
            "EVICTOR": drain.evictor or "-",
            "LONGEST WAIT": _longest_wait_cell(drain),
        }
        for history, drain in drains
    ]
    columns = list(rows[0])
    if not with_cluster:
        columns.remove("CLUSTER")
    if all(row["EVICTOR"] == "-" for row in rows):
        columns.remove("EVICTOR")
    show_table(columns, (map(row.get, columns) for row in rows), one_line=True)

    disrupted = sum(bool(drain.disruptions) for _, drain in drains)
    unknown = sum(not (drain.disruptions or saw_everything(drain)) for _, drain in drains)
    tally = counted(len(drains), "drain")
    if unknown < len(drains):
        tally += f", {disrupted or 'none'} with disruptions"
    if unknown:
        tally += f", {unknown} whose disruptions are not known"
    say()
    say(f"{tally}.")
    history, worst = max(drains, key=lambda pair: _badness(pair[1]))
    command = f"lastcall history {worst.instance_id}{history.connection.flag}"
    say(f"The {'worst' if worst.disruptions or worst.foreseen else 'longest'}: {command}")


def _badness(drain: Drain) -> tuple[int, int, float]:
    return len(drain.disruptions), len(drain.foreseen), held(drain)


def _harms_cell(drain: Drain) -> str:
    """The number of a drain's disruptions, for the table. What is unknown is never shown as 0."""
    count = len(drain.disruptions)
    at_least = f"{count} or more" if count else "unknown"
    if (foreseen := count_of_foreseen(drain)) is not None:
        return f"{at_least}, {foreseen} foreseen" if drain.evictor else f"{foreseen} foreseen"
    if not saw_everything(drain):
        return at_least
    return f"{count} accepted" if count and not drain.alarms else str(count)


def _longest_wait_cell(drain: Drain) -> str:
    wait = longest_wait(drain)
    return (wait.text or f"stage {wait.stage}") if wait else "-"


def _show_in_detail(drain: Drain, aws: Aws) -> None:
    """Prints one drain's timeline, where its time went, why it began, and what it disrupted.

    The timeline comes first, so that the conclusions are next to the prompt.
    """
    say(f"{title(drain)}  {drain.outcome}, from {format_time(drain.started_at)}", "bold")
    for entry in drain.timeline:
        offset = "+" + format_duration(entry.at - drain.started_at)
        say(f"{offset:>11}  {entry.text}", "yellow" if entry.warning else "")
    if drain.dropped:
        say(
            f"This timeline was cut, by {counted(drain.dropped, 'line')} from its middle. "
            "The function's log has all of it.",
            "yellow",
        )
    say()
    say(f"Held for {format_duration(held(drain))}, {in_group(drain)}.", "bold")
    _show_chart(drain)
    say()
    for reason in _why_it_left(drain, aws):
        say(f"Why: {reason.rstrip('.')}.")
    say(f"Ended as {drain.outcome}: {drain.reason}.")
    if drain.observed_evictor:
        say("lastcall only watched the evictions, so it knows of no harm beyond theirs.", "yellow")
    elif drain.outcome is not Outcome.OBSERVED:
        if not saw_everything(drain):
            say("lastcall did not see all of this drain, so more may have been harmed.", "yellow")
        elif not drain.disruptions:
            say("No disruption is recorded.")
    show_disruptions("  Disruption", drain.disruptions)
    show_disruptions("  Foreseen", drain.foreseen)
    say()


def _why_it_left(drain: Drain, aws: Aws) -> list[str]:
    """Returns why the instance left: the causes that lastcall recorded, then its group's reason."""
    reasons = [cause.text for cause in drain.causes.values()]
    if drain.observed_evictor:
        reasons.append(f"The node was drained by {drain.observed_evictor}")
    if drain.departure.has_fixed_end:
        reasons.append("EC2 interrupted this Spot instance")
    if drain.outcome is Outcome.CALLED_OFF:
        return [*reasons, f"The instance stayed: {drain.reason}"]
    if not drain.group:
        return reasons or ["Not known"]
    start = drain.started_at - _BEFORE_THE_HOOK
    end = drain.started_at + held(drain) + (_AFTER_THE_HOOK if drain.hook else _AFTER_NO_HOOK)
    try:
        if cause := cause_of_leaving(aws, drain.group, drain.instance_id, start, end):
            reasons.append(" ".join(cause.split()))
    except ApiError as error:
        reasons.append(f"The Auto Scaling group's own reason is not known, because {error}")
    return reasons or ["Not known. The Auto Scaling group lists no activity that removed it"]


def _show_chart(drain: Drain) -> None:
    """Prints a bar on the drain's time axis for each stage, and below it for each of its waits."""
    order = {stage: place for place, stage in enumerate(Stage)}
    for wait in sorted(
        drain.waits,
        key=lambda wait: (order.get(wait.stage, len(order)), bool(wait.kind), wait.began_at),
    ):
        if wait.seconds > 0.5 or not wait.kind:
            line = Text.assemble(
                "  |",
                (_bar(wait, drain), _BAR_COLOURS.get(wait.kind, "cyan")),
                f"| {format_duration(wait.seconds):>8}  ",
                plain(f"  {wait.text}") if wait.kind else plain(wait.stage, "bold"),
            )
            console().print(line, soft_wrap=True)


def _bar(wait: TimeSpent, drain: Drain) -> str:
    """Draws the parts of the drain's time during which a stage or a wait lasted.

    The record keeps only a wait's longest breaks. If it had more, the bar is drawn lighter.
    """
    scale = _BAR_WIDTH / max(held(drain), 1e-3)
    times = sorted([wait.began_at, *chain(*wait.breaks), wait.ended_at or wait.began_at])
    edges = [(moment - drain.started_at) * scale for moment in times]
    starts = edges[::2]
    ends = edges[1::2]
    solid, light = "█░" if (sys.stdout.encoding or "").lower().startswith("utf") else "#-"
    fill = light if sum(ends) - sum(starts) - wait.seconds * scale >= 1 else solid
    filled: set[int] = set()
    for start, end in zip(starts, ends, strict=True):
        first = max(0, min(_BAR_WIDTH - 1, int(start)))
        filled.update(range(first, round(end)), [first])
    return "".join(fill if cell in filled else " " for cell in range(_BAR_WIDTH))
