"""`lastcall undo`."""

from typing import Annotated

import typer

from lastcall_cli import options as o
from lastcall_cli.commands.check.command import Context


def register(app: typer.Typer) -> None:
    app.command()(undo)


def undo(
    nodes: Annotated[
        list[str] | None,
        typer.Argument(metavar="[NODE]...", help="Only these nodes, and the pods on them."),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list the changes.")] = False,
    yes: o.Yes = False,
    context: Context = None,
    output: o.Output = o.Format.TEXT,
) -> None:
    """Take every mark of lastcall off the cluster's Nodes and pods.

    It is for a stack that was deleted in mid-drain, and needs only a kubeconfig. Exits with 1 if a
    mark could not be taken off.
    """
    from lastcall_cli.commands.drains.undo import undo_marks

    raise typer.Exit(undo_marks(nodes or [], context, output, dry_run=dry_run, yes=yes))
