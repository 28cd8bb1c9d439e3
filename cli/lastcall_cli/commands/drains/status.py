"""`lastcall status`. Drains come from the journal alone, so it works while Kubernetes is down."""

import json
import shlex
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import nullcontext, suppress
from typing import TypeVar

import typer
from rich.console import Group
from rich.live import Live
from rich.text import Text

from lastcall.aws.journal import Contents, Journal
from lastcall.clock import format_time
from lastcall.drain.departure.commands import refusal_to_extend
from lastcall.drain.model.departure import Holder, Phase
from lastcall.drain.model.record import Blocker, Drain
from lastcall.drain.model.words import BlockerKind, Outcome
from lastcall.drain.outcome import disruptions, refusals
from lastcall.drain.outcome.summary import in_full
from lastcall.drain.pods.stop_times import Hold
from lastcall.durations import format_duration
from lastcall.errors import LastcallError, ThrottledError, UnreachableError
from lastcall.settings import Settings
from lastcall_cli.commands.drains import follow, locate, reminders_view
from lastcall_cli.commands.drains.naming import evictor_of, find_open_drain, title
from lastcall_cli.connect import Connection
from lastcall_cli.fleet import Fleet
from lastcall_cli.options import Exit, Format
from lastcall_cli.output import console, plain, say, show_json

T = TypeVar("T")

_SHOWN = 8
_USER_KEYS = ("openanalytics.eu/sp-user-id", "hub.jupyter.org/username")
_REFRESH = 2.0
_KUBE_PATIENCE = 3.0
_CALLED_OFF_COUNTS_FOR = 15 * 60.0  # After that, the one who watches expects a new drain.
_FAR = 48 * 3600.0
_STALE_AFTER = 5 * 60.0  # Heartbeats are at most three minutes apart.


def show_status(connection: Connection, node: str | None, output: Format) -> None:
    as_json, lines = _read(connection, node, _teardown_notes)
    if output is Format.JSON:
        show_json(as_json)
    else:
        console().print(Group(*lines))


def show_fleet(fleet: Fleet, output: Format, *, watch: bool) -> Exit:
    """Shows the status of each installation. With `watch`, again at each change."""
    notes: dict[int, list[str]] = {}

    def first_notes(connection: Connection) -> list[str]:
        if id(connection) not in notes:
            notes[id(connection)] = _teardown_notes(connection)
        return notes[id(connection)]

    last = None
    while True:
        found = fleet.each(lambda connection: _read(connection, None, first_notes))
        current = fleet.as_json([as_json for as_json, _ in found])
        if current != last and output is Format.JSON:
            print(json.dumps(current, indent=None if watch else 2), flush=True)
        elif current != last:
            for as_json, lines in found:
                console().print(Group(plain(f"Cluster {as_json['cluster']}", "bold"), *lines, ""))
        if not watch:
            return fleet.exit_code()
        last = current
        time.sleep(_REFRESH)


def _read(
    connection: Connection, node: str | None, notes_of: Callable[[Connection], list[str]]
) -> tuple[dict[str, object], list[Text]]:
    settings = connection.settings
    journal = Journal(connection.aws, settings)
    contents = journal.read_open() if node is None else Contents([find_open_drain(journal, node)])
    notes = notes_of(connection)
    lines = [*_lines(contents, connection, time.time()), *(plain(note, "yellow") for note in notes)]
    return _as_json(contents, settings) | ({"teardown": notes} if notes else {}), lines


def _teardown_notes(connection: Connection) -> list[str]:
    return _from_cluster(connection.teardown_notes) or []


def _from_cluster(ask: Callable[[], T]) -> T | None:
    """The answer, or None if the cluster gives none soon. A sign-in plugin can wait for ever."""
    answers: list[T] = []

    def read() -> None:
        with suppress(LastcallError):
            answers.append(ask())

    reader = threading.Thread(target=read, daemon=True)
    reader.start()
    reader.join(_KUBE_PATIENCE)
    return next(iter(answers), None)


def watch_status(connection: Connection, node: str | None, output: Format) -> None:
    """Keeps showing the status.

    A terminal is redrawn. A pipe gets the status, or a line of JSON, at each change. With a node,
    it ends when that node's drain does, and exits with 1 if that has disruptions.
    """
    settings, screen = connection.settings, console()
    journal, last = Journal(connection.aws, settings), None
    for note in _teardown_notes(connection):
        say(note, "yellow", stderr=True)
    is_live = output is Format.TEXT and screen.is_terminal
    with Live(console=screen, auto_refresh=False) if is_live else nullcontext() as live:
        for contents in _readings(connection, journal, node):
            ended = next(filter(follow.has_ended, contents.drains if node else ()), None)
            current = _as_json(contents, settings)
            if live is not None:
                live.update(Group(*_lines(contents, connection, time.time())), refresh=True)
            elif current != last and output is Format.JSON:
                print(json.dumps(current), flush=True)
            elif current != last and ended is None:
                screen.print(Group(*_lines(contents, connection, time.time()), ""))
            last = current
            if ended is not None:
                break
    if ended is not None:
        follow.show_end(ended, stderr=output is Format.JSON)
        raise typer.Exit(follow.exit_code(ended))


def _is_last_word(connection: Connection, name: str, drain: Drain) -> bool:
    """Whether no later drain can be the one meant. A new instance can get an old node's name."""
    is_recent = time.time() < (drain.released_at or 0.0) + _CALLED_OFF_COUNTS_FOR
    if not (follow.has_left_for_good(drain) or (drain.outcome is Outcome.CALLED_OFF and is_recent)):
        return False
    heir = _from_cluster(lambda: locate.instance_of(connection.kube, name))
    if heir not in (None, drain.instance_id):
        return False
    ended = format_time(drain.released_at or drain.started_at)
    say(f"The last drain of {title(drain)} ended at {ended}.", stderr=True)
    return True


def _readings(connection: Connection, journal: Journal, node: str | None) -> Iterator[Contents]:
    follower = None
    if node is not None:
        follower = follow.Follower(journal, node, time.time())
        if (last := follower.last_finished()) and _is_last_word(connection, node, last):
            yield Contents([last])
    while True:
        try:
            if follower is None:
                yield journal.read_open()
            else:
                yield Contents([drain] if (drain := follower.read()) else [])
        except (ThrottledError, UnreachableError) as error:
            say(f"{error}. Trying again.", "yellow", stderr=True)
        time.sleep(_REFRESH)


def _as_json(contents: Contents, settings: Settings) -> dict[str, object]:
    drains = [
        in_full(drain) | {"at_deadline": settings.at_deadline} for drain in _by_deadline(contents)
    ]
    shown = {"cluster": settings.cluster_name, "drains": drains, "unreadable": contents.unreadable}
    return shown | reminders_view.as_json(contents.reminders, time.time())


def _by_deadline(contents: Contents) -> list[Drain]:
    return sorted(contents.drains, key=lambda drain: drain.deadline)


def _lines(contents: Contents, connection: Connection, now: float) -> Iterator[Text]:
    settings = connection.settings
    if not contents.drains and not contents.unreadable:
        yield plain(f"No drain is open in cluster {settings.cluster_name}.")
    for number, drain in enumerate(_by_deadline(contents)):
        if number:
            yield plain("")
        yield from _drain_lines(drain, settings, connection.flag, now)
    for instance_id, why in contents.unreadable.items():
        yield plain(f"{instance_id} is held, but its record cannot be read: {why}", "red")
    yield from reminders_view.lines(contents.reminders, now)


def _drain_lines(drain: Drain, settings: Settings, flag: str, now: float) -> Iterator[Text]:
    held = format_duration(now - drain.started_at)
    is_holding = drain.departure.holder is Holder.GATE and now < drain.deadline
    how = "open" if drain.departure.can_be_called_off else "held"
    state = f"  stage {drain.stage}, {'held by the gate' if is_holding else how} for {held}"
    state += f", evictor {evictor_of(drain)}" if drain.gate else ""
    yield Text.assemble(plain(title(drain), "bold"), plain(state))
    if drain.outcome is not None:
        yield plain(f"  being released as {drain.outcome}: {drain.reason}")
        return
    for cause in drain.causes.values():
        yield plain(f"  cause: {cause.text}")
    blockers = refusals.grouped(drain.blockers)
    for blocker in blockers[:_SHOWN]:
        style = "yellow" if blocker.kind in (BlockerKind.REFUSAL, BlockerKind.ERROR) else ""
        yield plain(f"  {_blocker_text(drain, blocker, now)}", style)
    if len(blockers) > _SHOWN:
        yield plain(f"  and for {len(blockers) - _SHOWN} more, which -o json lists")
    if (
        not (drain.timing.open_ended or drain.departure.phase is Phase.STOPPED)
        and drain.timing.emptied_at is None
    ):
        yield plain(f"  {_deadline(drain, settings, now)}")
    if drain.disruptions:
        yield plain(f"  disrupted so far: {disruptions.summary(drain)}", "yellow")
    for hint in (*_hints(drain, flag), *_gate_hints(drain, flag, now)):
        yield plain(f"  {hint}", "dim")
    if drain.hook and now - drain.hook.heartbeat_at > _STALE_AFTER:
        quiet = format_duration(now - drain.hook.heartbeat_at)
        yield plain(
            f"  No heartbeat for {quiet}, so this may be old. Run `lastcall doctor`.", "red"
        )
    elif (gate := drain.departure.gate) and now - gate.seen_at > _STALE_AFTER:
        quiet = format_duration(now - gate.seen_at)
        yield plain(f"  No look for {quiet}, so this may be old. Run `lastcall doctor`.", "red")


def _blocker_text(drain: Drain, blocker: Blocker, now: float) -> str:
    is_far = drain.timing.open_ended and (blocker.until or 0) > now + _FAR
    if blocker.kind is not BlockerKind.LATER:
        return f"waiting for {blocker.text}{'' if is_far else _time_left(blocker, now)}"
    due_from = drain.departure.due_from
    when = f"{format_time(due_from)} (in {format_duration(due_from - now)})"
    return f"left until {'the instance is terminated' if is_far else when}: {blocker.text}"


def _deadline(drain: Drain, settings: Settings, now: float) -> str:
    then = "What is left is stopped in time for it"
    then += "." if drain.departure.can_be_called_off else ", and the instance terminates."
    if settings.at_deadline == "abandon":
        then = "The action is then abandoned, which normally terminates the instance."
        then = "No pod is stopped for it." if drain.departure.can_be_called_off else then
    latest = Hold.of(drain, settings).latest
    if drain.deadline < now < latest and not drain.departure.can_be_called_off:
        then = f"Its pods get until {format_time(latest)} at most to stop."
    if gate := drain.departure.sole_evictor:
        then = "What is left is evicted in time for it, unless a budget refuses."
        if gate.released_by:
            return f"released by {gate.released_by}: evictions pass the gate. Budgets still hold."
        if now > drain.deadline:
            then = "Evictions pass the gate. Budgets still hold."
    when = f"in {format_duration(drain.deadline - now)}" if now <= drain.deadline else "passed"
    return f"deadline {format_time(drain.deadline)}, {when}. {then}"


def _hints(drain: Drain, flag: str) -> Iterator[str]:
    name, kinds = (
        drain.instance_id,
        {blocker.kind for blocker in drain.blockers if blocker.can_be_forced},
    )
    sessions = {state.pod for state in drain.pods.values() if state.is_session}
    if session := next((one.subject for one in drain.blockers if one.subject in sessions), None):
        yield f"To see whose it is: {user_command(session)}"
    if kinds or any(blocker.kind is BlockerKind.LATER for blocker in drain.blockers):
        yield f"To stop them now: lastcall force {name}{flag}"
    if BlockerKind.REFUSAL in kinds and len(kinds) > 1:
        yield f"To stop only the refused ones: lastcall force {name} --budgets{flag}"
    if gate := drain.departure.sole_evictor:
        if gate.released_by:
            return
        kinds -= {BlockerKind.REFUSAL}  # No deadline overrules that.
    # Work has a limit of its own, which the deadline does not move.
    if (
        kinds - {BlockerKind.WORK} or (kinds and not drain.departure.is_urgent)
    ) and not refusal_to_extend(drain):
        yield f"To wait longer: lastcall extend {name} 2h{flag}"


def _gate_hints(drain: Drain, flag: str, now: float) -> Iterator[str]:
    gate = drain.departure.gate
    if gate is None or drain.departure.holder is not Holder.GATE:
        return
    if gate.gave_up:
        yield f"To open the node now: lastcall reopen {drain.instance_id}{flag}"
    elif now < drain.deadline and drain.timing.emptied_at is None and not gate.released_by:
        yield f"To let its evictor through now: lastcall release {drain.instance_id}{flag}"
    if not gate.profile.removes_node and drain.node:
        yield f"To call it off: {shlex.join(['kubectl', 'uncordon', drain.node])}"


def user_command(pod_title: str) -> str:
    """The kubectl command that shows whose session a pod is.

    Names are personal data, so lastcall leaves them on the pod, and never stores one.
    """
    namespace, _, name = pod_title.partition("/")
    paths = "".join("{.metadata.annotations." + key.replace(".", r"\.") + "}" for key in _USER_KEYS)
    return shlex.join(["kubectl", "-n", namespace, "get", "pod", name, "-o", f"jsonpath={paths}"])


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
