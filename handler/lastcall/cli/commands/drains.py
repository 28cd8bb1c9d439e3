"""`lastcall plan`, `status`, `history`, `extend`, `force` and `release`."""

import re
import time
from typing import TYPE_CHECKING, Annotated

import typer

from lastcall.cli import options as o
from lastcall.cli.connection_flags import connected
from lastcall.clock import parse_time
from lastcall.events import Verb

if TYPE_CHECKING:
    from lastcall.cli.connect import Connection

_ZONED = r"T.*(Z|[+-][0-9:]+)"  # Without its zone, a time could be hours off.
_NODE_HELP = "An instance id, or a Node's name."
NodeName = Annotated[str, typer.Argument(help=_NODE_HELP)]
AnyNodeName = Annotated[str | None, typer.Argument(help=_NODE_HELP)]


def register(app: typer.Typer) -> None:
    for command in (plan, status, history, extend, force, release):
        app.command()(command)


@connected()
def plan(
    node: AnyNodeName = None,
    group: Annotated[str | None, typer.Option(help="Rank this group's nodes instead.")] = None,
    *,
    connection: "Connection",
    output: o.Output = o.Format.TEXT,
) -> None:
    """Show what draining a node would do. Writes nothing."""
    if (node is None) == (group is None):
        raise typer.BadParameter("Give either NODE or --group NAME.")
    from lastcall.cli.drains.plan import show_plan, show_ranking

    if node is not None:
        show_plan(connection, node, output)
    elif group is not None:
        show_ranking(connection, group, output)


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
    from lastcall.cli.drains.status import show_fleet, show_status, watch_status
    from lastcall.cli.fleet import Fleet

    if every:
        raise typer.Exit(show_fleet(Fleet.of(connection, is_all=True), output, watch=watch))
    (watch_status if watch else show_status)(connection, node, output)


@connected()
def history(
    node: AnyNodeName = None,
    limit: Annotated[
        int | None,
        typer.Option(min=1, help="How many to show.  [default: 10, or with --since all]"),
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
    *,
    connection: "Connection",
    every: o.All = False,
    output: o.Output = o.Format.TEXT,
) -> None:
    """List finished drains. With NODE, show why it left and where the time went."""
    from lastcall.cli.drains.history import DrainFilter, show_drains
    from lastcall.cli.fleet import Fleet
    from lastcall.drain.model.words import Outcome

    outcomes, known = [word.strip().lower() for word in outcome or ()], list(map(str, Outcome))
    if wrong := [outcome for outcome in outcomes if outcome not in known]:
        message = f"{wrong[0]!r} is not one of {', '.join(known)}."
        raise typer.BadParameter(message, param_hint="--outcome")
    start = None if since is None else _past_moment(since.strip())
    wanted = DrainFilter(
        node, limit or (10 if since is None else None), start, outcomes, group or ()
    )
    fleet = Fleet.of(connection, is_all=every)
    raise typer.Exit(show_drains(fleet, wanted, output))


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
    node: NodeName,
    duration: Annotated[str | None, typer.Argument(help="How much later, such as 2h.")] = None,
    deadline: Annotated[
        str | None,
        typer.Option(
            metavar="WHEN",
            help="Set it instead, earlier too: 30m from now, or 2026-03-09T18:00:00Z.",
        ),
    ] = None,
    yes: o.Yes = False,
    *,
    connection: "Connection",
    output: o.Output = o.Format.TEXT,
) -> None:
    """Move a drain's deadline, up to the hook's ceiling."""
    if (duration is None) == (deadline is None):
        raise typer.BadParameter("Give either DURATION or --deadline WHEN.")
    from lastcall.cli.drains.intervene import intervene

    if duration is not None:
        problem = f"{duration!r} is not a positive duration. Example: 1h30m."
        seconds = _seconds(duration, problem, "DURATION")
        intervene(connection, Verb.EXTEND, node, output, yes=yes, seconds=seconds)
    elif deadline is not None:
        at = parse_time(deadline) if re.search(f"{_ZONED}$", deadline) else None
        problem = (
            f"{deadline!r} is neither a positive duration nor a time with its zone. "
            "Examples: 30m, 2026-03-09T18:00:00Z."
        )
        seconds = 0.0 if at else _seconds(deadline, problem, "--deadline")
        intervene(connection, Verb.SET_DEADLINE, node, output, yes=yes, seconds=seconds, at=at)


def _seconds(text: str, problem: str, hint: str) -> float:
    from lastcall.settings import parse_hold

    try:
        return parse_hold(text)
    except ValueError as error:
        raise typer.BadParameter(problem, param_hint=hint) from error


@connected()
def force(
    node: NodeName,
    budgets: Annotated[
        bool, typer.Option("--budgets", help="Only the pods whose eviction is refused.")
    ] = False,
    pod: Annotated[
        list[str] | None,
        typer.Option(metavar="[NAMESPACE/]NAME", help="Only this pod. It can be repeated."),
    ] = None,
    yes: o.Yes = False,
    *,
    connection: "Connection",
    output: o.Output = o.Format.TEXT,
) -> None:
    """Stop the pods that block a drain, gracefully."""
    from lastcall.cli.drains.intervene import intervene

    verb = Verb.FORCE_SOME if budgets or pod else Verb.FORCE
    intervene(connection, verb, node, output, yes=yes, budgets=budgets, pods=pod or ())


@connected()
def release(
    node: NodeName,
    yes: o.Yes = False,
    *,
    connection: "Connection",
    output: o.Output = o.Format.TEXT,
) -> None:
    """Let the instance terminate now, whatever is left."""
    from lastcall.cli.drains.intervene import intervene

    intervene(connection, Verb.RELEASE, node, output, yes=yes)
