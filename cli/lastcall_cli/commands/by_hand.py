"""`lastcall drain` and `reopen`."""

from typing import TYPE_CHECKING, Annotated

import typer

from lastcall.events import Verb
from lastcall_cli import options as o
from lastcall_cli.connection_flags import connected

if TYPE_CHECKING:
    from lastcall_cli.connect import Connection


def register(app: typer.Typer) -> None:
    app.command()(drain)
    app.command()(reopen)


@connected()
def drain(
    nodes: Annotated[
        list[str], typer.Argument(metavar="NODE...", help="Instance ids, or Nodes' names.")
    ],
    decrement: Annotated[
        bool, typer.Option("--decrement", help="Lower the desired capacity, and launch no other.")
    ] = False,
    keep: Annotated[
        bool, typer.Option("--keep", help="Empty the node, and leave the instance running.")
    ] = False,
    wait: Annotated[
        bool, typer.Option("--wait", help="Follow the drain. Exits with 1 if it has disruptions.")
    ] = False,
    yes: o.Yes = False,
    *,
    connection: "Connection",
    output: o.Output = o.Format.TEXT,
) -> None:
    """Drain nodes, and have their group terminate and replace them."""
    if keep and decrement:
        raise typer.BadParameter("--keep terminates nothing, so it cannot go with --decrement.")
    from lastcall_cli.commands.drains.drain import InstanceAction, drain_nodes

    action = (
        InstanceAction.KEEP
        if keep
        else InstanceAction.DECREMENT
        if decrement
        else InstanceAction.REPLACE
    )
    raise typer.Exit(drain_nodes(connection, nodes, action, output, yes=yes, wait=wait))


@connected()
def reopen(
    node: Annotated[str, typer.Argument(help="An instance id, or a Node's name.")],
    yes: o.Yes = False,
    *,
    connection: "Connection",
    output: o.Output = o.Format.TEXT,
) -> None:
    """Call off the drain of an instance that is not being terminated."""
    from lastcall_cli.commands.drains.intervene import intervene

    intervene(connection, Verb.REOPEN, node, output, yes=yes)
