"""`lastcall status`: shows each open drain, what it waits for, and what the operator can do.

Drains are read from the journal alone, so the command works while Kubernetes is down. The journal
also has held launches, instance refreshes, scheduled maintenance and warnings, which are shown too.
"""

import json
import shlex
import time
from collections.abc import Callable, Iterator
from contextlib import nullcontext, suppress
from functools import cache
from multiprocessing.pool import ThreadPool

from rich.console import Group
from rich.live import Live
from rich.text import Text

from lastcall.aws.journal import Contents
from lastcall.clock import format_time, format_time_or_none
from lastcall.drain.departure.opening import refusal_to_extend
from lastcall.drain.model.departure import Holder, Phase
from lastcall.drain.model.record import Blocker, Drain
from lastcall.drain.model.reminders import BadInput, Launch, Scheduled, Steering
from lastcall.drain.model.words import BlockerKind, Outcome
from lastcall.drain.outcome import disruptions, progress
from lastcall.drain.outcome.settling import in_full
from lastcall.drain.pods.waves import Hold
from lastcall.durations import LONGEST_HOOK_HOLD, format_duration
from lastcall.settings import Settings
from lastcall.type_aliases import Json, T
from lastcall_cli.commands.drains.follow import (
    Follower,
    find_open_drain,
    first_named,
    has_ended,
    held,
    passing_errors_as_warnings,
    show_end,
)
from lastcall_cli.commands.drains.locate import instance_of
from lastcall_cli.commands.drains.naming import title
from lastcall_cli.connect import Connection
from lastcall_cli.fleet import Fleet
from lastcall_cli.options import Exit, Format
from lastcall_cli.output import console, plain, say, show_json, text_on_stderr_for_json

_MOST_BLOCKERS = 8
_REFRESH = 2.0
_KUBE_PATIENCE = 3.0
_CALLED_OFF_COUNTS_FOR = 15 * 60  # After that, whoever watches the node expects a new drain.
_STALE_AFTER = 5 * 60  # Heartbeats are at most three minutes apart.
# Where ShinyProxy and JupyterHub name a session's user. Names are personal data, so lastcall never
# stores one, and prints a kubectl command that reads it from the pod.
_USER_JSONPATH = (
    r"jsonpath={.metadata.annotations.openanalytics\.eu/sp-user-id}"
    r"{.metadata.annotations.hub\.jupyter\.org/username}"
)
# The line for each entry of these lists in the JSON.
_REMINDER_LINES = {
    "launches": "{instance} is being launched, and waits for {waiting_for}.",
    "refreshes": "Group {group} is being refreshed. New pods avoid its old nodes.",
    "scheduled": "{instance} will be drained ahead of EC2's {code} (start: {starts_at}).",
    "warnings": "Warning, {at}: {text}.",
}


def show_status(fleet: Fleet, node: str | None, output: Format) -> Exit:
    """Prints the status of each installation, or of one node's open drain."""
    drains = None if node is None else [find_open_drain(fleet.connections[0].journal, node)]
    shown, text = _read_status(fleet, drains)
    if output == "json":
        show_json(shown)
    else:
        console().print(text)
    return fleet.exit_code()


def watch_status(fleet: Fleet, node: str | None, output: Format) -> Exit:
    """Keeps showing the status: a terminal is redrawn, and a pipe gets it again at each change.

    Watching a node ends when its drain does, with exit code 1 if that had disruptions.
    """
    follower = None if node is None else _follow(fleet.connections[0], node)
    screen = console()
    is_live = output == "text" and screen.is_terminal and not fleet.is_all
    drain = only = last = None
    with Live(console=screen, auto_refresh=False) if is_live else nullcontext() as live:
        while True:
            with passing_errors_as_warnings():
                if follower:
                    drain = follower.read()
                    only = [drain] if drain else []
                shown, text = _read_status(fleet, only)
                if live:
                    live.update(text, refresh=True)
                elif shown != last and output == "json":
                    print(json.dumps(shown), flush=True)
                elif shown != last and not (drain and has_ended(drain)):
                    screen.print(Group(text, ""))
                last = shown
                if drain and has_ended(drain):
                    break
            time.sleep(_REFRESH)
    with text_on_stderr_for_json(output):
        return show_end(drain)


def _follow(connection: Connection, node: str) -> Follower:
    """Follows the node's open drain, or its last drain if no other is expected, or else its next.

    No other drain is expected if the instance has left for good, or its drain was just called off.
    """
    follower = Follower(connection.journal, node, time.time())
    if follower.drain or not (last := first_named(connection.journal.read_finished(), node)):
        return follower
    ended_at = last.started_at + held(last)
    if last.outcome is Outcome.CALLED_OFF:
        is_final = time.time() < ended_at + _CALLED_OFF_COUNTS_FOR
    else:
        is_final = last.outcome is not Outcome.OBSERVED and not last.departure.comes_back
    # A new instance can get the name of an old node.
    if is_final and _ask_cluster(lambda: instance_of(connection.kube, node)) in (
        None,
        last.instance_id,
    ):
        say(f"The last drain of {title(last)} ended at {format_time(ended_at)}.", stderr=True)
        follower.drain = last
    return follower


@cache
def _teardown_notes(connection: Connection) -> list[str] | None:
    """The connection's notes on a teardown, read only once however long the command watches."""
    return _ask_cluster(connection.teardown_notes)


def _ask_cluster(ask: Callable[[], T]) -> T | None:
    """Returns the result of a call to Kubernetes, or None if it fails or takes over 3 seconds.

    A kubeconfig's sign-in plugin can wait for ever. So the call runs in a ThreadPool, whose
    threads, unlike a ThreadPoolExecutor's, do not keep the process from exiting.
    """
    with suppress(Exception), ThreadPool(1) as pool:
        return pool.apply_async(ask).get(_KUBE_PATIENCE)
    return None


def _read_status(fleet: Fleet, only: list[Drain] | None) -> tuple[Json, Group]:
    """Returns what is open in each installation's journal, as JSON and as text.

    If `only` is given, no journal is read, and only those drains are shown.
    """
    lines: list[Text] = []

    def read(connection: Connection) -> Json:
        contents = connection.journal.read_open() if only is None else Contents(only)
        contents.drains.sort(key=lambda drain: drain.deadline)
        shown = _as_json(connection, contents)
        if fleet.is_all:
            lines.append(plain(f"Cluster {shown['cluster']}", "bold"))
        lines.extend(_cluster_lines(connection, contents.drains, shown))
        if fleet.is_all:
            lines.append(Text())
        return shown

    return fleet.as_json(fleet.each(read)), Group(*lines)


def _as_json(connection: Connection, contents: Contents) -> Json:
    reminders = [reminder for reminder in contents.reminders if time.time() < reminder.expires_at]
    shown = {
        "cluster": connection.settings.cluster_name,
        "drains": [
            in_full(drain) | {"at_deadline": connection.settings.at_deadline}
            for drain in contents.drains
        ],
        "unreadable": contents.unreadable,
        "launches": [
            {
                "instance": launch.key,
                "group": launch.group,
                "started_at": format_time(launch.started_at),
                "waiting_for": launch.waiting_for,
            }
            for launch in reminders
            if isinstance(launch, Launch)
        ],
        "refreshes": [
            {"group": refresh.key, "nodes": sorted(refresh.nodes.values())}
            for refresh in reminders
            if isinstance(refresh, Steering)
        ],
        "scheduled": [
            {
                "instance": event.instance_id,
                "code": event.code,
                "starts_at": format_time_or_none(event.starts_at),
            }
            for event in reminders
            if isinstance(event, Scheduled) and not event.begun
        ],
        "warnings": [
            {"at": format_time(warning.at), "text": warning.text}
            for warning in reminders
            if isinstance(warning, BadInput)
        ],
    }
    if notes := _teardown_notes(connection):
        shown["teardown"] = notes
    return shown


def _cluster_lines(connection: Connection, drains: list[Drain], shown: Json) -> Iterator[Text]:
    """Yields one installation's status as text. All but the drains comes from its JSON, `shown`."""
    if not drains and not shown["unreadable"]:
        yield plain(f"No drain is open in cluster {shown['cluster']}.")
    for number, drain in enumerate(drains):
        if number:
            yield Text()
        yield from _drain_lines(drain, connection, time.time())
    for instance_id, why in shown["unreadable"].items():
        yield plain(f"{instance_id} is held, but its journal record cannot be read: {why}", "red")
    for key, line in _REMINDER_LINES.items():
        for entry in shown[key]:
            yield plain(line.format(**entry), "yellow" if key == "warnings" else "")
    for note in shown.get("teardown", ()):
        yield plain(note, "yellow")


def _drain_lines(drain: Drain, connection: Connection, now: float) -> Iterator[Text]:
    departure = drain.departure
    state = "open" if departure.can_be_called_off else "held"
    if departure.holder is Holder.GATE and now < drain.deadline:
        state = "held by the gate"
    state = f"  stage {drain.stage}, {state} for {format_duration(now - drain.started_at)}"
    yield Text.assemble(plain(title(drain), "bold"), plain(state))
    if drain.outcome:
        yield plain(f"  being released with the outcome {drain.outcome}: {drain.reason}")
        return
    for cause in drain.causes.values():
        yield plain(f"  cause: {cause.text}")
    blockers = progress.grouped(drain.blockers)
    for blocker in blockers[:_MOST_BLOCKERS]:
        style = "yellow" if blocker.kind in (BlockerKind.REFUSAL, BlockerKind.ERROR) else ""
        yield plain(f"  {_blocker_text(drain, blocker, now)}", style)
    if hidden := blockers[_MOST_BLOCKERS:]:
        yield plain(f"  and waiting for {len(hidden)} more. To list them, add -o json")
    if not (drain.timing.open_ended or drain.timing.emptied_at or departure.phase is Phase.STOPPED):
        yield plain(f"  {_deadline_text(drain, connection.settings, now)}")
    if drain.disruptions:
        yield plain(f"  disrupted so far: {disruptions.describe_disruptions(drain)}", "yellow")
    for hint in _hints(drain, connection.flag, now):
        yield plain(f"  {hint}", "dim")
    updated_at = drain.hook.heartbeat_at if drain.hook else now
    if departure.gate:
        updated_at = min(updated_at, departure.gate.seen_at)
    if (quiet := now - updated_at) > _STALE_AFTER:
        yield plain(
            f"  lastcall's function has not updated this drain for {format_duration(quiet)}, so "
            "this may be out of date. Run `lastcall doctor`.",
            "red",
        )


def _blocker_text(drain: Drain, blocker: Blocker, now: float) -> str:
    """Says what the drain waits for, and for how much longer if that is known."""
    # A drain that has no deadline yet stores times that are further off than any real hold.
    is_far = drain.timing.open_ended and (blocker.until or 0) > now + LONGEST_HOOK_HOLD
    if blocker.kind is BlockerKind.LATER:
        due_from = drain.departure.due_from
        when = f"{format_time(due_from)} (in {format_duration(due_from - now)})"
        if is_far:
            when = "the instance is terminated"
        return f"not stopped yet, but left until {when}: {blocker.text}"
    waiting = f"waiting for {blocker.text}"
    if is_far or blocker.until is None or blocker.kind is BlockerKind.TURN:
        return waiting
    left = format_duration(blocker.until - now)
    if blocker.can_be_forced:
        return f"{waiting} (will be stopped in {left})"
    is_exact = blocker.kind in (BlockerKind.TARGET, BlockerKind.FLUSH, BlockerKind.LAG)
    return f"{waiting} ({left} {'left' if is_exact else 'at most'})"


def _deadline_text(drain: Drain, settings: Settings, now: float) -> str:
    """Says when the drain's deadline is, and what will happen then."""
    abandons = settings.at_deadline == "abandon"
    if gate := drain.departure.sole_evictor:
        then = "The gate now lets evictions through. PodDisruptionBudgets still apply."
        if gate.released_by:
            return f"released by {gate.released_by}. {then}"
        if now <= drain.deadline:
            then = "Remaining pods will be evicted by then, unless a PodDisruptionBudget refuses."
    elif drain.departure.can_be_called_off:
        then = f"{'No pods' if abandons else 'Remaining pods'} will be stopped to meet it."
    elif drain.deadline < now < (latest := Hold.of(drain, settings).latest):
        then = f"The remaining pods have until {format_time(latest)} at the latest to stop."
    elif abandons:
        then = (
            "The lifecycle action will then be abandoned, which normally terminates the instance."
        )
    else:
        then = "Remaining pods will be stopped by then, and the instance will terminate."
    when = f"in {format_duration(drain.deadline - now)}" if now <= drain.deadline else "passed"
    return f"deadline {format_time(drain.deadline)}, {when}. {then}"


def _hints(drain: Drain, flag: str, now: float) -> Iterator[str]:
    """Yields the commands that an operator could run now, each with what it is for."""
    target = f"{drain.instance_id}{flag}"
    departure = drain.departure
    sessions = {state.pod for state in drain.pods.values() if state.is_session}
    for blocker in drain.blockers:
        if blocker.subject in sessions:
            namespace, _, name = blocker.subject.partition("/")
            command = ["kubectl", "-n", namespace, "get", "pod", name, "-o", _USER_JSONPATH]
            yield f"To see whose session it is: {shlex.join(command)}"
            break
    kinds = {blocker.kind for blocker in drain.blockers if blocker.can_be_forced}
    if kinds or any(blocker.kind is BlockerKind.LATER for blocker in drain.blockers):
        yield f"To stop these pods now: lastcall force {target}"
    if kinds > {BlockerKind.REFUSAL}:
        yield f"To stop only those whose eviction is refused: lastcall force {target} --budgets"

    # A later deadline helps only with the waits that the deadline would end.
    if gate := departure.sole_evictor:
        kinds.discard(BlockerKind.REFUSAL)
    if departure.is_urgent:
        kinds.discard(BlockerKind.WORK)  # JobWait ends it.
    if kinds and not (gate and gate.released_by) and not refusal_to_extend(drain):
        yield f"To wait longer: lastcall extend {drain.instance_id} 2h{flag}"

    if (gate := departure.gate) and departure.holder is Holder.GATE:
        if gate.gave_up:
            yield f"To put the node back into service now: lastcall reopen {target}"
        elif now < drain.deadline and not (drain.timing.emptied_at or gate.released_by):
            yield f"To let the evictions through now: lastcall release {target}"
        if drain.node and not gate.profile.removes_node:
            yield f"To call the drain off: kubectl uncordon {shlex.quote(drain.node)}"
