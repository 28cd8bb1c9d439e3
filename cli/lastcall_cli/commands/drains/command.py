"""The arguments of `lastcall plan`, `status` and `history`, which change nothing.

The arguments of the commands that start or change a drain are in `commands/by_hand.py`.
"""

import re
import time
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, BadParameter, Option

from lastcall.clock import parse_time
from lastcall.type_aliases import Json
from lastcall_cli.connection_flags import connected
from lastcall_cli.options import All, Exit, Output, Repeated, ReportOutput, duration_option

if TYPE_CHECKING:
    from lastcall_cli.connect import Connection

TIME_WITH_ZONE = r"T.*(Z|[+-][0-9:]+)"  # Without its zone, a time could be hours off.

NodeName = Annotated[str | None, Argument(help="An instance id, or a Node's name.")]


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
    return duration_option(f"With --roll: {about}", most=6 * 3600)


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
        float | None,
        _roll_duration("how long a new node takes to start, warm-up included.  [default: 3m]"),
    ] = None,
    pod_start: Annotated[
        float | None, _roll_duration("how long a new pod takes to be ready.  [default: 20s]")
    ] = None,
    pod_stop: Annotated[
        float | None,
        _roll_duration("how long a pod takes to stop after its preStop hook.  [default: 5s]"),
    ] = None,
    terminate_first: Annotated[
        bool | None,
        Option(
            "--terminate-first",
            help="With --roll: assume that the instance refresh terminates a node before its "
            "replacement is ready.",
        ),
    ] = None,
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
    output: ReportOutput = "text",
) -> None:
    """Show what draining a node or replacing a group would do.

    It changes nothing.
    """
    name = node_or_group(node, group)
    flags: Json = {
        "at_once": at_once,
        "node_start": node_start,
        "pod_start": pod_start,
        "pod_stop": pod_stop,
        "terminates_first": terminate_first,
        "has_gate": gate,
    }
    given = {key: value for key, value in flags.items() if value is not None}
    if roll:
        if group is None:
            raise BadParameter("--roll needs --group NAME in place of NODE.")
        from lastcall_cli.commands.drains.roll import show_roll

        show_roll(connection, name, given, output)
    elif given:
        raise BadParameter(
            "--at-once, --node-start, --pod-start, --pod-stop, --terminate-first and --gate "
            "need --roll."
        )
    elif output == "markdown":
        raise BadParameter("--output markdown needs --roll.")
    else:
        from lastcall_cli.commands.drains.plan import show_plan, show_ranking

        show = show_plan if group is None else show_ranking
        show(connection, name, output)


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
    output: Output = "text",
) -> Exit:
    """Show each open drain, and what it waits for."""
    if every and node is not None:
        raise BadParameter("Give either NODE or --all, not both.")
    from lastcall_cli.commands.drains.status import show_status, watch_status
    from lastcall_cli.fleet import Fleet

    show = watch_status if watch else show_status
    return show(Fleet.of(connection, is_all=every), node, output)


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
        Repeated,
        Option(
            metavar="WORD",
            parser=_parse_outcome,
            help="Only drains with this outcome, such as clean or forced. May be repeated.",
        ),
    ] = None,
    group: Annotated[
        Repeated,
        Option(metavar="NAME", help="Only drains of this Auto Scaling group. May be repeated."),
    ] = None,
    summary: Annotated[
        bool,
        Option("--summary", help="Sum the drains up: outcomes, time, and the workloads to fix."),
    ] = False,
    *,
    connection: "Connection",
    every: All = False,
    output: ReportOutput = "text",
) -> Exit:
    """List or sum up finished drains. With NODE, show why it left and where the time went."""
    from lastcall_cli.commands.drains.history import DrainFilter, show_drains, show_summary
    from lastcall_cli.fleet import Fleet

    if not summary and output == "markdown":
        raise BadParameter("--output markdown needs --summary.")
    if not (limit or since or summary):
        limit = 10
    wanted = DrainFilter(node, limit, since, outcome, group)
    show = show_summary if summary else show_drains
    return show(Fleet.of(connection, is_all=every), wanted, output)
