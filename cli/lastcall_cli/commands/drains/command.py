"""The arguments of `lastcall plan`, `status` and `history`, which change nothing.

The arguments of the commands that start or change a drain are in `commands/by_hand.py`.
"""

import re
import time
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, BadParameter, Option

from lastcall.clock import parse_time
from lastcall.durations import parse_duration
from lastcall_cli.connection_flags import connected
from lastcall_cli.options import All, Format, Output, ReportFormat, ReportOutput

if TYPE_CHECKING:
    from lastcall_cli.connect import Connection

TIME_WITH_ZONE = r"T.*(Z|[+-][0-9:]+)"  # Without its zone, a time could be hours off.
_LONGEST_ASSUMED = 6 * 3600

NodeName = Annotated[str | None, Argument(help="An instance id, or a Node's name.")]


def register(app: typer.Typer) -> None:
    for command in (plan, status, history):
        app.command()(command)


def node_or_group(node: str | None, group: str | None) -> str:
    """Returns whichever of NODE and --group was given. To give both or neither is wrong usage."""
    if (node is None) == (group is None):
        raise BadParameter("Give either NODE or --group NAME.")
    return node or group or ""


def positive_seconds(duration: str, problem: str) -> float:
    """Parses a duration such as 1h30m that is longer than zero, or raises the given usage error."""
    from lastcall.settings import parse_hold

    try:
        return parse_hold(duration)
    except ValueError as error:
        raise BadParameter(problem) from error


def _roll_duration(about: str) -> Any:
    return Option(metavar="DURATION", help=f"With --roll: {about}")


@connected()
def plan(
    node: NodeName = None,
    group: Annotated[
        str | None,
        Option(
            help="Instead of NODE: rank the nodes of this Auto Scaling group, managed node group "
            "or NodePool, cheapest to remove first."
        ),
    ] = None,
    roll: Annotated[
        bool, Option("--roll", help="With --group: forecast replacing all of the group's nodes.")
    ] = False,
    at_once: Annotated[
        int | None,
        Option(
            min=1,
            metavar="N",
            help="With --roll: how many nodes are replaced at a time.  "
            "[default: a tenth of them, or 1 in a managed node group]",
        ),
    ] = None,
    node_start: Annotated[
        str | None,
        _roll_duration("how long a new node takes to start, warm-up included.  [default: 3m]"),
    ] = None,
    pod_start: Annotated[
        str | None, _roll_duration("how long a new pod takes to be ready.  [default: 20s]")
    ] = None,
    pod_stop: Annotated[
        str | None,
        _roll_duration("how long a pod takes to stop after its preStop hook.  [default: 5s]"),
    ] = None,
    terminate_first: Annotated[
        bool,
        Option(
            "--terminate-first",
            help="With --roll: assume that the instance refresh terminates a node before its "
            "replacement is ready.",
        ),
    ] = False,
    gate: Annotated[
        bool | None,
        Option(
            "--gate/--no-gate",
            help="With --roll, for a managed node group or a NodePool: assume that the gate "
            "(lastcall's eviction webhook) is installed, or that it is not.  "
            "[default: as it is now]",
        ),
    ] = None,
    *,
    connection: "Connection",
    output: ReportOutput = ReportFormat.TEXT,
) -> None:
    """Show what draining a node or replacing a group would do.

    It changes nothing.
    """
    name = node_or_group(node, group)
    if roll:
        if group is None:
            raise BadParameter("--roll needs --group NAME in place of NODE.")
        from lastcall_cli.commands.drains.roll import RollFlags, show_roll

        flags = RollFlags(
            at_once,
            _assumed_seconds(node_start, "3m", "--node-start"),
            _assumed_seconds(pod_start, "20s", "--pod-start"),
            _assumed_seconds(pod_stop, "5s", "--pod-stop"),
            terminate_first,
            gate,
        )
        show_roll(connection, name, flags, output)
    elif terminate_first or {at_once, node_start, pod_start, pod_stop, gate} != {None}:
        raise BadParameter(
            "--at-once, --node-start, --pod-start, --pod-stop, --terminate-first and --gate "
            "need --roll."
        )
    elif output is ReportFormat.MARKDOWN:
        raise BadParameter("--output markdown needs --roll.")
    else:
        from lastcall_cli.commands.drains.plan import show_plan, show_ranking

        show = show_plan if group is None else show_ranking
        show(connection, name, Format(output))


def _assumed_seconds(given: str | None, default: str, flag: str) -> float:
    """Parses one of the durations that the forecast of a roll assumes."""
    try:
        seconds = parse_duration(default if given is None else given)
    except ValueError as error:
        raise BadParameter(f"{given!r}: {error}, such as {default}.", param_hint=flag) from error
    if seconds > _LONGEST_ASSUMED:
        raise BadParameter(f"{given!r} is longer than 6h, which is the limit.", param_hint=flag)
    return seconds


@connected()
def status(
    node: NodeName = None,
    watch: Annotated[
        bool,
        Option("--watch", "-w", help="Keep showing changes. With NODE, stop when its drain ends."),
    ] = False,
    *,
    connection: "Connection",
    every: All = False,
    output: Output = Format.TEXT,
) -> None:
    """Show each open drain, and what it waits for."""
    if every and node is not None:
        raise BadParameter("Give either NODE or --all, not both.")
    from lastcall_cli.commands.drains.status import show_status, watch_status
    from lastcall_cli.fleet import Fleet

    show = watch_status if watch else show_status
    raise typer.Exit(show(Fleet.of(connection, is_all=every), node, output))


def _parse_since(text: str) -> float:
    """Parses --since into a Unix time in the past. A date alone means midnight in UTC."""
    text = text.strip()
    moment = parse_time(text) if re.fullmatch(rf"[0-9-]{{10}}({TIME_WITH_ZONE})?", text) else None
    if moment is None:
        duration = re.sub(r"^([0-9]{1,4})d", lambda days: f"{int(days[1]) * 24}h", text.lower())
        moment = time.time() - positive_seconds(
            duration,
            f"{text!r} is not a duration, a date, or a time with its zone. "
            "Examples: 12h, 3d, 2026-03-09, 2026-03-09T18:00:00Z.",
        )
    if moment > time.time():
        raise BadParameter(f"{text!r} is in the future.")
    return max(moment, 1.0)


def _parse_outcome(text: str) -> str:
    from lastcall.drain.model.words import Outcome

    word = text.strip().lower()
    if word not in list(Outcome):
        raise BadParameter(f"{word!r} is not one of {', '.join(Outcome)}.")
    return word


@connected()
def history(
    node: NodeName = None,
    limit: Annotated[
        int | None,
        Option(
            min=1,
            help="Show only this many drains, the newest.  "
            "[default: 10, or all with --since or --summary]",
        ),
    ] = None,
    since: Annotated[
        float | None,
        Option(
            metavar="WHEN",
            parser=_parse_since,
            help="Only drains that ended since then: 12h, 3d, 2026-03-09 or 2026-03-09T18:00:00Z.",
        ),
    ] = None,
    outcome: Annotated[
        list[str] | None,
        Option(
            metavar="WORD",
            parser=_parse_outcome,
            help="Only drains with this outcome, such as clean or forced. May be repeated.",
        ),
    ] = None,
    group: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Only drains of this Auto Scaling group. May be repeated."),
    ] = None,
    summary: Annotated[
        bool,
        Option("--summary", help="Sum the drains up: outcomes, time, and the workloads to fix."),
    ] = False,
    *,
    connection: "Connection",
    every: All = False,
    output: ReportOutput = ReportFormat.TEXT,
) -> None:
    """List or sum up finished drains. With NODE, show why it left and where the time went."""
    from lastcall_cli.commands.drains.history import DrainFilter, show_drains, show_summary
    from lastcall_cli.fleet import Fleet

    if not summary and output is ReportFormat.MARKDOWN:
        raise BadParameter("--output markdown needs --summary.")
    if not (limit or since or summary):
        limit = 10
    wanted = DrainFilter(node, limit, since, outcome, group)
    show = show_summary if summary else show_drains
    raise typer.Exit(show(Fleet.of(connection, is_all=every), wanted, output))
