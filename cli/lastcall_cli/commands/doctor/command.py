"""The flags of `lastcall doctor`."""

from typing import TYPE_CHECKING, Annotated

import typer

from lastcall_cli.connection_flags import connected
from lastcall_cli.options import All, Output

if TYPE_CHECKING:
    from lastcall_cli.connect import Connection


def register(app: typer.Typer) -> None:
    app.command()(doctor)


@connected()
def doctor(
    local: Annotated[
        bool, typer.Option("--local", help="Check your own access instead of the function's.")
    ] = False,
    skip: Annotated[
        list[str] | None, typer.Option(metavar="CHECK", help="Leave a check out. May be repeated.")
    ] = None,
    before_install: Annotated[
        bool,
        typer.Option("--before-install", help="Print the deploy parameters that --cluster needs."),
    ] = False,
    every: All = False,
    *,
    connection: "Connection",
    output: Output = "text",
) -> None:
    """Find what would spoil a drain, and say how to fix it.

    Changes nothing. Exits with 1 if it finds a problem, or else with 3 if a check could not run.
    """
    from lastcall_cli.commands.doctor import run

    if not before_install:
        raise typer.Exit(run.examine(connection, output, set(skip or []), local=local, every=every))
    if connection.cluster is None or every or local or skip:
        raise typer.BadParameter(
            "This flag needs --cluster NAME, and cannot be combined with --all, --local or --skip.",
            param_hint="--before-install",
        )
    raise typer.Exit(run.survey(connection, connection.cluster, output))
