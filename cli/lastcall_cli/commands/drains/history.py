"""`lastcall history`: chooses finished drains, and lists them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import islice

from lastcall.aws.journal import Journal
from lastcall.clock import format_time
from lastcall.drain.model.record import Drain
from lastcall.drain.outcome.summary import count_of_disruptions, count_of_foreseen, in_full
from lastcall.drain.outcome.unverified import saw_everything
from lastcall.drain.outcome.waits import longest_wait
from lastcall.durations import format_duration
from lastcall.errors import LastcallError
from lastcall.text import counted
from lastcall_cli.commands.drains import history_detail, report
from lastcall_cli.commands.drains.naming import evictor_of, is_named, short_name
from lastcall_cli.commands.drains.summary import Summary
from lastcall_cli.connect import Connection
from lastcall_cli.fleet import Fleet
from lastcall_cli.options import Exit, Format, ReportFormat
from lastcall_cli.output import plain, progress, say, show_json, show_table

_MOST_TEXT = 60


@dataclass(frozen=True)
class DrainFilter:
    """Which drains to show."""

    node: str | None = None
    limit: int | None = None
    since: float | None = None
    outcomes: Sequence[str] = ()
    groups: Sequence[str] = ()

    def takes(self, drain: Drain) -> bool:
        return (
            is_named(drain, self.node)
            and (not self.outcomes or drain.outcome in self.outcomes)
            and (not self.groups or drain.group in self.groups)
        )

    def __str__(self) -> str:
        return "".join(
            [
                "" if self.node is None else f" of {self.node!r}",
                f" in group {' or '.join(self.groups)}" * bool(self.groups),
                " finished",
                f" as {' or '.join(self.outcomes)}" * bool(self.outcomes),
                f" since {format_time(self.since)}" if self.since else " in the last 30 days",
            ]
        )


@dataclass
class _Found:
    connection: Connection
    drains: list[Drain]  # Newest first.
    has_more: bool
    skipped: list[str] = field(default_factory=list)


def show_drains(fleet: Fleet, wanted: DrainFilter, output: Format) -> Exit:
    found = _read_each(fleet, wanted, tells=fleet.is_all)
    drains = sorted(
        ((listing.connection, drain) for listing in found for drain in listing.drains),
        key=lambda pair: pair[1].started_at,  # The newest ends up next to the prompt.
    )
    if wanted.node is not None and not drains and not fleet.failures:
        raise LastcallError(f"No drain{wanted}. If it is still held, see `lastcall status`.")
    if output is Format.JSON:
        show_json(fleet.as_json([_as_json(listing, wanted) for listing in found]))
        return fleet.exit_code()
    if not drains:
        say(f"No drain{wanted}{' in the clusters that could be read' * bool(fleet.failures)}.")
    elif wanted.node is not None:
        for connection, drain in drains:
            if fleet.is_all:
                say(f"In cluster {connection.settings.cluster_name}:")
            history_detail.show(drain, connection.aws)
    else:
        _show_lines(drains, with_cluster=fleet.is_all)
    if any(listing.has_more for listing in found):
        say("There are older ones. For those, pass --since or a higher --limit.", stderr=True)
    return fleet.exit_code()


def show_summary(fleet: Fleet, wanted: DrainFilter, output: ReportFormat) -> Exit:
    found = _read_each(fleet, wanted, tells=True)
    summaries = [Summary(listing.drains, len(listing.skipped)) for listing in found]
    if output is ReportFormat.JSON:
        since = wanted.since and format_time(wanted.since)
        shown = [
            _heading_as_json(listing) | {"since": since, "summary": summary.as_json()}
            for listing, summary in zip(found, summaries, strict=True)
        ]
        show_json(fleet.as_json(shown))
        return fleet.exit_code()
    reports = []
    for listing, summary in zip(found, summaries, strict=True):
        title = f"Cluster {listing.connection.settings.cluster_name}: drains{wanted}"
        notes = ["Older ones are left out by --limit."] * listing.has_more
        reports.append(list(summary.sections(title, notes)))
    for failure in fleet.failures:  # Whoever reads the ticket does not see stderr.
        title, why = f"Cluster {failure['cluster']}: not known", str(failure["error"])
        reports.append([report.Section(title, [why])])
    for number, sections in enumerate(reports):
        if number:
            say()
        report.show(sections, output)
    return fleet.exit_code()


def _read_each(fleet: Fleet, wanted: DrainFilter, *, tells: bool) -> list[_Found]:
    if not tells:
        return fleet.each(partial(_read, wanted, lambda step, how_far: None))
    with progress() as tell:
        return fleet.each(partial(_read, wanted, tell))


def _read(wanted: DrainFilter, tell: Callable[[str, str], None], connection: Connection) -> _Found:
    skipped: list[str] = []
    tell(f"Reading the drains of cluster {connection.settings.cluster_name}", "")
    journal = Journal(connection.aws, connection.settings)
    chosen = filter(wanted.takes, journal.read_finished(skipped.append, since=wanted.since))
    drains = list(islice(chosen, wanted.limit and wanted.limit + 1))
    if skipped:
        count = counted(len(skipped), "record")
        text = f"Skipped {count} that this release cannot read: {skipped[0]}. Upgrade lastcall."
        say(text, "yellow", stderr=True)
    shown = drains[: wanted.limit]
    return _Found(connection, shown, len(drains) > len(shown), skipped)


def _as_json(found: _Found, wanted: DrainFilter) -> dict[str, object]:
    drains = [in_full(drain) for drain in found.drains]
    if wanted.node is not None:
        for shown, drain in zip(drains, found.drains, strict=True):
            shown["why"] = history_detail.why_it_left(drain, found.connection.aws)
    return _heading_as_json(found) | {"drains": drains}


def _heading_as_json(found: _Found) -> dict[str, object]:
    return {
        "cluster": found.connection.settings.cluster_name,
        "skipped": len(found.skipped),
        "has_more": found.has_more,
    }


def _show_lines(drains: Sequence[tuple[Connection, Drain]], *, with_cluster: bool) -> None:
    rows = [
        {"CLUSTER": connection.settings.cluster_name} | _row(drain) for connection, drain in drains
    ]
    is_shown = {"CLUSTER": with_cluster, "EVICTOR": any(evictor_of(drain) for _, drain in drains)}
    columns = [column for column in rows[0] if is_shown.get(column, True)]
    show_table(columns, ([row[column] for column in columns] for row in rows), one_line=True)

    harmful = sum(bool(drain.disruptions) for _, drain in drains)
    connection, worst = max(drains, key=lambda pair: _badness(pair[1]))
    command = f"lastcall history {worst.instance_id}{connection.flag}"
    say()
    unknown = sum(not (drain.disruptions or saw_everything(drain)) for _, drain in drains)
    unsure = f", {unknown} where that is not known" if unknown else ""
    tally = f", {harmful or 'none'} with disruptions" if unknown < len(drains) else ""
    if not tally:
        unsure = ", of which it is not known what was harmed"
    say(f"{counted(len(drains), 'drain')}{tally}{unsure}.")
    say(f"The {'worst' if worst.disruptions or worst.foreseen else 'longest'}: {command}")


def _row(drain: Drain) -> dict[str, object]:
    wait = longest_wait(drain)
    text = (wait.text or f"stage {wait.stage}") if wait else "-"
    return {
        "STARTED": format_time(drain.started_at),
        "NODE": short_name(drain),
        "GROUP": drain.group or "-",
        "OUTCOME": plain(drain.outcome, "red" if drain.alarms else ""),
        "HELD": format_duration(history_detail.held(drain)),
        "HARMS": _harms(drain),
        "EVICTOR": evictor_of(drain) or "-",
        "LONGEST WAIT": text if len(text) <= _MOST_TEXT else text[: _MOST_TEXT - 3] + "...",
    }


def _harms(drain: Drain) -> str:
    if (foreseen := count_of_foreseen(drain)) is not None:
        cost = f"{len(drain.disruptions)} or more" if drain.disruptions else "unknown"
        return f"{cost}, {foreseen} foreseen" if evictor_of(drain) else f"{foreseen} foreseen"
    if count_of_disruptions(drain) is None:
        return f"{len(drain.disruptions)} or more" if drain.disruptions else "unknown"
    accepted = " accepted" if drain.disruptions and not drain.alarms else ""
    return f"{len(drain.disruptions)}{accepted}"


def _badness(drain: Drain) -> tuple[int, int, float]:
    return len(drain.disruptions), len(drain.foreseen), history_detail.held(drain)
