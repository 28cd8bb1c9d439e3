"""`lastcall status`. It reads only the journal, so it works while Kubernetes is down."""

import json
import time
from collections.abc import Iterator

from rich.console import Group
from rich.live import Live
from rich.text import Text

from lastcall.aws.journal import Contents, Journal
from lastcall.cli.connect import Connection
from lastcall.cli.naming import find_open_drain, is_named, title
from lastcall.cli.options import Format
from lastcall.cli.output import console, plain, say, show_json
from lastcall.clock import format_time
from lastcall.drain import disruptions
from lastcall.drain.deadline import Hold
from lastcall.drain.record import Blocker, BlockerKind, Drain
from lastcall.drain.summary import in_full
from lastcall.durations import format_duration
from lastcall.errors import ThrottledError, UnreachableError
from lastcall.settings import Settings

_SHOWN = 8
_REFRESH = 2.0
_STALE_AFTER = 5 * 60.0  # Heartbeats are at most three minutes apart.


def show_status(connection: Connection, node: str | None, output: Format) -> None:
    settings = connection.settings
    journal = Journal(connection.aws, settings)
    contents = journal.read_open() if node is None else Contents([find_open_drain(journal, node)])
    if output is Format.JSON:
        show_json(_as_json(contents, settings))
    else:
        console().print(Group(*_lines(contents, settings, time.time())))


def watch_status(connection: Connection, node: str | None, output: Format) -> None:
    """A terminal is redrawn. A pipe gets the status, or a line of JSON, at each change."""
    settings, screen = connection.settings, console()
    readings = _readings(Journal(connection.aws, settings), node)
    if output is Format.TEXT and screen.is_terminal:
        with Live(console=screen, auto_refresh=False) as live:
            for contents in readings:
                live.update(Group(*_lines(contents, settings, time.time())), refresh=True)
    last = None
    for contents in readings:
        current = _as_json(contents, settings)
        if current != last and output is Format.JSON:
            print(json.dumps(current), flush=True)
        elif current != last:
            screen.print(Group(*_lines(contents, settings, time.time()), ""))
        last = current


def _readings(journal: Journal, node: str | None) -> Iterator[Contents]:
    while True:
        try:
            contents = journal.read_open()
        except (ThrottledError, UnreachableError) as error:
            say(f"{error}. Trying again.", "yellow", stderr=True)
        else:
            contents.drains = [drain for drain in contents.drains if is_named(drain, node)]
            yield contents
        time.sleep(_REFRESH)


def _as_json(contents: Contents, settings: Settings) -> dict[str, object]:
    drains = [
        in_full(drain) | {"at_deadline": settings.at_deadline} for drain in _by_deadline(contents)
    ]
    return {"drains": drains, "unreadable": contents.unreadable}


def _by_deadline(contents: Contents) -> list[Drain]:
    return sorted(contents.drains, key=lambda drain: drain.deadline)


def _lines(contents: Contents, settings: Settings, now: float) -> Iterator[Text]:
    if not contents.drains and not contents.unreadable:
        yield plain(f"No drain is open in cluster {settings.cluster_name}.")
    for number, drain in enumerate(_by_deadline(contents)):
        if number:
            yield plain("")
        yield from _drain_lines(drain, settings, now)
    for instance_id, why in contents.unreadable.items():
        yield plain(f"{instance_id} is held, but its record cannot be read: {why}", "red")


def _drain_lines(drain: Drain, settings: Settings, now: float) -> Iterator[Text]:
    held = format_duration(now - drain.started_at)
    yield Text.assemble(
        plain(title(drain), "bold"), plain(f"  stage {drain.stage}, held for {held}")
    )
    if drain.outcome is not None:
        yield plain(f"  being released as {drain.outcome}: {drain.reason}")
        return
    for blocker in drain.blockers[:_SHOWN]:
        style = "yellow" if blocker.kind in (BlockerKind.REFUSAL, BlockerKind.ERROR) else ""
        yield plain(f"  waiting for {blocker.text}{_time_left(blocker, now)}", style)
    if len(drain.blockers) > _SHOWN:
        yield plain(f"  and for {len(drain.blockers) - _SHOWN} more, which -o json lists")

    then = "What is left is stopped in time for it, and the instance terminates."
    if settings.at_deadline == "abandon":
        then = "The action is then abandoned, which normally terminates the instance."
    left = format_duration(drain.deadline - now)
    latest = Hold.of(drain, settings).latest
    if drain.deadline < now < latest:
        then = f"Its pods get until {format_time(latest)} at most to stop."
    when = f"in {left}" if now <= drain.deadline else "passed"
    yield plain(f"  deadline {format_time(drain.deadline)}, {when}. {then}")
    if drain.disruptions:
        yield plain(f"  disrupted so far: {disruptions.summary(drain)}", "yellow")
    if any(blocker.can_be_forced for blocker in drain.blockers):
        name = drain.instance_id
        yield plain(f"  To stop them now: lastcall force {name}", "dim")
        yield plain(f"  To wait longer: lastcall extend {name} 2h", "dim")
    if drain.hook and now - drain.hook.heartbeat_at > _STALE_AFTER:
        quiet = format_duration(now - drain.hook.heartbeat_at)
        yield plain(
            f"  No heartbeat for {quiet}, so this may be old. Run `lastcall doctor`.", "red"
        )


def _time_left(blocker: Blocker, now: float) -> str:
    if blocker.until is None or blocker.kind is BlockerKind.TURN:
        return ""
    left = format_duration(blocker.until - now)
    if blocker.can_be_forced:
        return f" (will be stopped in {left})"
    return (
        f" ({left} left)"
        if blocker.kind in (BlockerKind.TARGET, BlockerKind.FLUSH, BlockerKind.LAG)
        else f" ({left} at most)"
    )
