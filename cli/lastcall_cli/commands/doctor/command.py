"""`lastcall doctor`."""

from typing import TYPE_CHECKING, Annotated

import typer

from lastcall_cli import options as o
from lastcall_cli.connection_flags import connected

if TYPE_CHECKING:
    from lastcall_cli.connect import Connection

Local = Annotated[
    bool, typer.Option("--local", help="Check your own access instead of the function's.")
]
Skip = Annotated[
    list[str] | None, typer.Option(metavar="CHECK", help="Leave a check out. May be repeated.")
]
BeforeInstall = Annotated[
    bool, typer.Option("--before-install", help="Print the parameters that --cluster needs.")
]


def register(app: typer.Typer) -> None:
    app.command()(doctor)


@connected(last=["cluster"])
def doctor(
    local: Local = False,
    skip: Skip = None,
    before_install: BeforeInstall = False,
    every: o.All = False,
    *,
    connection: "Connection",
    output: o.Output = o.Format.TEXT,
) -> None:
    """Find what would spoil a drain, and say how to fix it.

    Changes nothing. Exits with 1 if it finds something, or else 3 if a check could not run.
    """
    if before_install and (connection.cluster is None or every or local or skip):
        message = "It needs --cluster NAME, and excludes --all, --local and --skip."
        raise typer.BadParameter(message, param_hint="--before-install")
    from lastcall_cli.commands.doctor.before_install import survey
    from lastcall_cli.commands.doctor.run import examine
    from lastcall_cli.doctor.checks import CHECKS
    from lastcall_cli.fleet import Fleet

    for name in skip or []:
        if name not in CHECKS:
            message = f"{name!r} is not one of {', '.join(CHECKS)}."
            raise typer.BadParameter(message, param_hint="--skip")
    if before_install and connection.cluster is not None:
        raise typer.Exit(survey(connection, connection.cluster, output))
    fleet = Fleet.of(connection, is_all=every)
    raise typer.Exit(examine(fleet, output, local=local, skip=set(skip or [])))
