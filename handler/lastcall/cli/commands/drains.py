"""`lastcall plan`, `status`, `history`, `extend`, `force` and `release`."""

from typing import Annotated

import typer

from lastcall.cli import options as o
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
    watch: Annotated[bool, typer.Option("--watch", "-w", help="Keep showing changes.")] = False,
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
    duration: Annotated[str, typer.Argument(help="How much later, such as 2h.")],
    yes: Annotated[bool, typer.Option("--yes", "-y", hidden=True)] = False,
    profile: o.Profile = None,
    region: o.Region = None,
    context: o.Context = None,
    stack: o.Stack = o.DEFAULT_STACK,
    output: o.Output = o.Format.TEXT,
) -> None:
    """Move a drain's deadline, up to the hook's ceiling."""
    from lastcall.cli.connect import Connection
    from lastcall.cli.intervene import intervene
    from lastcall.settings import parse_hold

    try:
        seconds = parse_hold(duration)
    except ValueError as error:
        problem = f"{duration!r} is not a positive duration. Example: 1h30m."
        raise typer.BadParameter(problem, param_hint="DURATION") from error
    connection = Connection(profile, region, context, stack)
    intervene(connection, Verb.EXTEND, node, output, yes=yes, seconds=seconds)


def force(
    node: Node,
    yes: o.Yes = False,
    profile: o.Profile = None,
    region: o.Region = None,
    context: o.Context = None,
    stack: o.Stack = o.DEFAULT_STACK,
    output: o.Output = o.Format.TEXT,
) -> None:
    """Stop the pods that block a drain, gracefully."""
    from lastcall.cli.connect import Connection
    from lastcall.cli.intervene import intervene

    intervene(Connection(profile, region, context, stack), Verb.FORCE, node, output, yes=yes)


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
