"""`lastcall plan`, `status`, `history`, `extend`, `force` and `release`."""

import re
import time
from typing import TYPE_CHECKING, Annotated, Any

import typer

from lastcall.clock import parse_time
from lastcall.durations import parse_duration
from lastcall.events import Verb
from lastcall_cli import options as o
from lastcall_cli.connection_flags import connected

if TYPE_CHECKING:
    from lastcall_cli.connect import Connection

_ZONED = r"T.*(Z|[+-][0-9:]+)"  # Without its zone, a time could be hours off.
_LONGEST_ASSUMED = 6 * 3600
_NODE_HELP = "An instance id, or a Node's name."
AnyNodeName = Annotated[str | None, typer.Argument(help=_NODE_HELP)]
WholeGroup = Annotated[
    str | None,
    typer.Option("--group", metavar="NAME", help="Instead of NODE: each open drain of this group."),
]


def register(app: typer.Typer) -> None:
    for command in (plan, status, history, extend, force, release):
        app.command()(command)


def _assumed(about: str) -> Any:
    return typer.Option(metavar="DURATION", help=f"With --roll: {about}")


@connected()
def plan(
    node: AnyNodeName = None,
    group: Annotated[
        str | None,
        typer.Option(help="Rank the nodes of this group, managed node group or NodePool."),
    ] = None,
    roll: Annotated[
        bool, typer.Option("--roll", help="With --group: forecast replacing all its nodes.")
    ] = False,
    at_once: Annotated[
        int | None,
        typer.Option(
            min=1,
            metavar="N",
            help="With --roll: how many nodes go together.  "
            "[default: a tenth, or 1 in a managed group]",
        ),
    ] = None,
    node_start: Annotated[
        str | None, _assumed("how long a new node takes, with its warm-up.  [default: 3m]")
    ] = None,
    pod_start: Annotated[
        str | None, _assumed("how long a new pod takes to be ready.  [default: 20s]")
    ] = None,
    pod_stop: Annotated[
        str | None, _assumed("how long a pod takes to stop, after preStop.  [default: 5s]")
    ] = None,
    terminate_first: Annotated[
        bool,
        typer.Option("--terminate-first", help="With --roll: the refresh does not launch first."),
    ] = False,
    gate: Annotated[
        bool | None,
        typer.Option(
            "--gate/--no-gate",
            help="With --roll, for a managed group or a NodePool: assume the gate, or none.  "
            "[default: as installed]",
        ),
    ] = None,
    *,
    connection: "Connection",
    output: o.ReportOutput = o.ReportFormat.TEXT,
) -> None:
    """Show what draining a node, or a whole roll, would do. Writes nothing."""
    _node_or_group(node, group)
    if roll and group is None:
        raise typer.BadParameter("It needs --group NAME.", param_hint="--roll")
    if roll and group is not None:
        from lastcall_cli.commands.drains.roll import RollFlags, show_roll

        flags = RollFlags(
            at_once,
            _assumed_seconds(node_start, "3m", "--node-start"),
            _assumed_seconds(pod_start, "20s", "--pod-start"),
            _assumed_seconds(pod_stop, "5s", "--pod-stop"),
            terminate_first,
            gate,
        )
        show_roll(connection, group, flags, output)
        return
    if terminate_first or {at_once, node_start, pod_start, pod_stop, gate} != {None}:
        raise typer.BadParameter("The flags that describe a roll need --roll.")
    plain_output = _without_markdown(output, "--roll")
    from lastcall_cli.commands.drains.plan import show_plan, show_ranking

    if node is not None:
        show_plan(connection, node, plain_output)
    elif group is not None:
        show_ranking(connection, group, plain_output)


def _assumed_seconds(given: str | None, usual: str, flag: str) -> float:
    try:
        seconds = parse_duration(usual if given is None else given)
    except ValueError as error:
        raise typer.BadParameter(
            f"{given!r}: {error}, such as {usual}.", param_hint=flag
        ) from error
    if seconds > _LONGEST_ASSUMED:
        raise typer.BadParameter(f"{given!r} is longer than 6h.", param_hint=flag)
    return seconds


def _without_markdown(output: o.ReportFormat, needed: str) -> o.Format:
    if output is o.ReportFormat.MARKDOWN:
        raise typer.BadParameter(f"markdown needs {needed}.", param_hint="--output")
    return o.Format(output)


@connected()
def status(
    node: AnyNodeName = None,
    watch: Annotated[
        bool, typer.Option("--watch", "-w", help="Keep showing changes. With NODE, until its end.")
    ] = False,
    *,
    connection: "Connection",
    every: o.All = False,
    output: o.Output = o.Format.TEXT,
) -> None:
    """Show each open drain, and what it waits for."""
    if every and node is not None:
        raise typer.BadParameter("It excludes NODE.", param_hint="--all")
    from lastcall_cli.commands.drains.status import show_fleet, show_status, watch_status
    from lastcall_cli.fleet import Fleet

    if every:
        raise typer.Exit(show_fleet(Fleet.of(connection, is_all=True), output, watch=watch))
    (watch_status if watch else show_status)(connection, node, output)


@connected()
def history(
    node: AnyNodeName = None,
    limit: Annotated[
        int | None,
        typer.Option(min=1, help="How many.  [default: 10, or all with --since or --summary]"),
    ] = None,
    since: Annotated[
        str | None,
        typer.Option(
            metavar="WHEN", help="Ended since then: 12h, 3d, 2026-03-09 or 2026-03-09T18:00:00Z."
        ),
    ] = None,
    outcome: Annotated[
        list[str] | None, typer.Option(metavar="WORD", help="Only this outcome. Repeatable.")
    ] = None,
    group: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Only this group. Repeatable.")
    ] = None,
    summary: Annotated[
        bool,
        typer.Option("--summary", help="Sum them up: outcomes, time, and the workloads to fix."),
    ] = False,
    *,
    connection: "Connection",
    every: o.All = False,
    output: o.ReportOutput = o.ReportFormat.TEXT,
) -> None:
    """List or sum up finished drains. With NODE, show why it left and where the time went."""
    from lastcall.drain.model.words import Outcome
    from lastcall_cli.commands.drains.history import DrainFilter, show_drains, show_summary
    from lastcall_cli.fleet import Fleet

    outcomes, known = [word.strip().lower() for word in outcome or ()], list(map(str, Outcome))
    if wrong := [outcome for outcome in outcomes if outcome not in known]:
        message = f"{wrong[0]!r} is not one of {', '.join(known)}."
        raise typer.BadParameter(message, param_hint="--outcome")
    start = None if since is None else _past_moment(since.strip())
    usual_limit = 10 if since is None and not summary else None
    wanted = DrainFilter(node, limit or usual_limit, start, outcomes, group or ())
    if summary:
        raise typer.Exit(show_summary(Fleet.of(connection, is_all=every), wanted, output))
    plain_output = _without_markdown(output, "--summary")
    raise typer.Exit(show_drains(Fleet.of(connection, is_all=every), wanted, plain_output))


def _past_moment(text: str) -> float:
    """A date alone is midnight in UTC."""
    problem = (
        f"{text!r} is not a duration, a date, or a time with its zone. "
        "Examples: 12h, 3d, 2026-03-09, 2026-03-09T18:00:00Z."
    )
    moment = parse_time(text) if re.fullmatch(rf"[0-9-]{{10}}({_ZONED})?", text) else None
    if moment is None:
        hours = re.sub(r"^([0-9]{1,4})d", lambda days: f"{int(days[1]) * 24}h", text.lower())
        moment = time.time() - _seconds(hours, problem, "--since")
    if moment > time.time():
        raise typer.BadParameter(f"{text!r} is in the future.", param_hint="--since")
    return max(moment, 1.0)


@connected()
def extend(
    node: AnyNodeName = None,
    duration: Annotated[str | None, typer.Argument(help="How much later, such as 2h.")] = None,
    deadline: Annotated[
        str | None,
        typer.Option(
            metavar="WHEN",
            help="Set it instead, earlier too: 30m from now, or 2026-03-09T18:00:00Z.",
        ),
    ] = None,
    group: WholeGroup = None,
    yes: o.Yes = False,
    *,
    connection: "Connection",
    output: o.Output = o.Format.TEXT,
) -> None:
    """Move a drain's deadline, as far as its hook or evictor allows."""
    if group is not None and duration is None:
        node, duration = None, node
    target = _node_or_group(node, group)
    if (duration is None) == (deadline is None):
        raise typer.BadParameter("Give either DURATION or --deadline WHEN.")
    from lastcall_cli.commands.drains.intervene import intervene

    if duration is not None:
        problem = f"{duration!r} is not a positive duration. Example: 1h30m."
        seconds = _seconds(duration, problem, "DURATION")
        verb, at = Verb.EXTEND, None
    else:
        assert deadline is not None
        verb = Verb.SET_DEADLINE
        at = parse_time(deadline) if re.search(f"{_ZONED}$", deadline) else None
        problem = (
            f"{deadline!r} is neither a positive duration nor a time with its zone. "
            "Examples: 30m, 2026-03-09T18:00:00Z."
        )
        seconds = 0.0 if at else _seconds(deadline, problem, "--deadline")
    intervene(
        connection, verb, target, output, yes=yes, seconds=seconds, at=at, is_group=node is None
    )


def _node_or_group(node: str | None, group: str | None) -> str:
    if (node is None) == (group is None):
        raise typer.BadParameter("Give either NODE or --group NAME.")
    return node or group or ""


def _seconds(text: str, problem: str, hint: str) -> float:
    from lastcall.settings import parse_hold

    try:
        return parse_hold(text)
    except ValueError as error:
        raise typer.BadParameter(problem, param_hint=hint) from error


@connected()
def force(
    node: AnyNodeName = None,
    budgets: Annotated[
        bool, typer.Option("--budgets", help="Only the pods whose eviction is refused.")
    ] = False,
    pod: Annotated[
        list[str] | None,
        typer.Option(metavar="[NAMESPACE/]NAME", help="Only this pod. It can be repeated."),
    ] = None,
    group: WholeGroup = None,
    yes: o.Yes = False,
    *,
    connection: "Connection",
    output: o.Output = o.Format.TEXT,
) -> None:
    """Stop the pods that block a drain, gracefully."""
    from lastcall_cli.commands.drains.intervene import intervene

    target = _node_or_group(node, group)
    if pod and node is None:
        raise typer.BadParameter("A pod is on one node. Give NODE.", param_hint="--pod")
    verb = Verb.FORCE_SOME if budgets or pod else Verb.FORCE
    intervene(
        connection,
        verb,
        target,
        output,
        yes=yes,
        budgets=budgets,
        pods=pod or (),
        is_group=node is None,
    )


@connected()
def release(
    node: AnyNodeName = None,
    group: WholeGroup = None,
    yes: o.Yes = False,
    *,
    connection: "Connection",
    output: o.Output = o.Format.TEXT,
) -> None:
    """Let the instance, or its evictor, go ahead now, whatever is left."""
    from lastcall_cli.commands.drains.intervene import intervene

    target = _node_or_group(node, group)
    intervene(connection, Verb.RELEASE, target, output, yes=yes, is_group=node is None)
