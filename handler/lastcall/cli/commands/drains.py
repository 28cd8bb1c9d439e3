"""`lastcall plan`, `status`, `history`, `extend`, `force` and `release`."""

import re
from typing import Annotated

import typer

from lastcall.cli import options as o
from lastcall.clock import parse_time
from lastcall.events import Verb

_NODE_HELP = "An instance id, or a Node's name."
Node = Annotated[str, typer.Argument(help=_NODE_HELP)]
AnyNode = Annotated[str | None, typer.Argument(help=_NODE_HELP)]


def register(app: typer.Typer) -> None:
    for command in (plan, status, history, extend, force, release):
        app.command()(command)


def plan(
    node: AnyNode = None,
    group: Annotated[str | None, typer.Option(help="Rank this group's nodes instead.")] = None,
    profile: o.Profile = None,
    region: o.Region = None,
    context: o.Context = None,
    stack: o.Stack = o.DEFAULT_STACK,
    output: o.Output = o.Format.TEXT,
) -> None:
    """Show what draining a node would do. Writes nothing."""
    if (node is None) == (group is None):
        raise typer.BadParameter("Give either NODE or --group NAME.")
    from lastcall.cli.connect import Connection
    from lastcall.cli.plan import show_plan, show_ranking

    connection = Connection(profile, region, context, stack)
    if node is not None:
        show_plan(connection, node, output)
    elif group is not None:
        show_ranking(connection, group, output)


def status(
    node: AnyNode = None,
    watch: Annotated[
        bool, typer.Option("--watch", "-w", help="Keep showing changes. With NODE, until its end.")
    ] = False,
    profile: o.Profile = None,
    region: o.Region = None,
    context: o.Context = None,
    stack: o.Stack = o.DEFAULT_STACK,
    output: o.Output = o.Format.TEXT,
) -> None:
    """Show each open drain, and what it waits for."""
    from lastcall.cli.connect import Connection
    from lastcall.cli.status import show_status, watch_status

    show = watch_status if watch else show_status
    show(Connection(profile, region, context, stack), node, output)


def history(
    node: AnyNode = None,
    limit: Annotated[int, typer.Option(min=1, help="How many drains to show.")] = 10,
    profile: o.Profile = None,
    region: o.Region = None,
    context: o.Context = None,
    stack: o.Stack = o.DEFAULT_STACK,
    output: o.Output = o.Format.TEXT,
) -> None:
    """Show finished drains, each as a timeline."""
    from lastcall.cli.connect import Connection
    from lastcall.cli.history import show_history

    show_history(Connection(profile, region, context, stack), node, limit, output)


def extend(
    node: Node,
    duration: Annotated[str | None, typer.Argument(help="How much later, such as 2h.")] = None,
    yes: o.Yes = False,
    profile: o.Profile = None,
    region: o.Region = None,
    context: o.Context = None,
    stack: o.Stack = o.DEFAULT_STACK,
    output: o.Output = o.Format.TEXT,
    deadline: Annotated[
        str | None,
        typer.Option(
            metavar="WHEN",
            help="Set it instead, earlier too: 30m from now, or 2026-03-09T18:00:00Z.",
        ),
    ] = None,
) -> None:
    """Move a drain's deadline, up to the hook's ceiling."""
    if (duration is None) == (deadline is None):
        raise typer.BadParameter("Give either DURATION or --deadline WHEN.")
    from lastcall.cli.connect import Connection
    from lastcall.cli.intervene import intervene

    connection = Connection(profile, region, context, stack)
    if duration is not None:
        problem = f"{duration!r} is not a positive duration. Example: 1h30m."
        seconds = _seconds(duration, problem, "DURATION")
        intervene(connection, Verb.EXTEND, node, output, yes=yes, seconds=seconds)
    elif deadline is not None:
        # Without its zone, a time could be hours off.
        at = parse_time(deadline) if re.search(r"T.*(Z|[+-][0-9:]+)$", deadline) else None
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


def force(
    node: Node,
    yes: o.Yes = False,
    profile: o.Profile = None,
    region: o.Region = None,
    context: o.Context = None,
    stack: o.Stack = o.DEFAULT_STACK,
    output: o.Output = o.Format.TEXT,
    budgets: Annotated[
        bool, typer.Option("--budgets", help="Only the pods whose eviction is refused.")
    ] = False,
    pod: Annotated[
        list[str] | None,
        typer.Option(metavar="[NAMESPACE/]NAME", help="Only this pod. It can be repeated."),
    ] = None,
) -> None:
    """Stop the pods that block a drain, gracefully."""
    from lastcall.cli.connect import Connection
    from lastcall.cli.intervene import intervene

    connection = Connection(profile, region, context, stack)
    verb = Verb.FORCE_SOME if budgets or pod else Verb.FORCE
    intervene(connection, verb, node, output, yes=yes, budgets=budgets, pods=pod or ())


def release(
    node: Node,
    yes: o.Yes = False,
    profile: o.Profile = None,
    region: o.Region = None,
    context: o.Context = None,
    stack: o.Stack = o.DEFAULT_STACK,
    output: o.Output = o.Format.TEXT,
) -> None:
    """Let the instance terminate now, whatever is left."""
    from lastcall.cli.connect import Connection
    from lastcall.cli.intervene import intervene

    intervene(Connection(profile, region, context, stack), Verb.RELEASE, node, output, yes=yes)
