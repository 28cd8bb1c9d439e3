"""`lastcall doctor`."""

from typing import Annotated

import typer

from lastcall.cli.options import DEFAULT_STACK, Context, Format, Output, Profile, Region, Stack

Local = Annotated[
    bool, typer.Option("--local", help="Check your own access instead of the function's.")
]
Skip = Annotated[
    list[str] | None, typer.Option(metavar="CHECK", help="Leave a check out. May be repeated.")
]


def register(app: typer.Typer) -> None:
    app.command()(doctor)


def doctor(
    local: Local = False,
    skip: Skip = None,
    profile: Profile = None,
    region: Region = None,
    context: Context = None,
    stack: Stack = DEFAULT_STACK,
    output: Output = Format.TEXT,
) -> None:
    """Find what would spoil a drain, and say how to fix it.

    Changes nothing. Exits with 1 if it finds something, or else 3 if a check could not run.
    """
    from lastcall.cli.connect import Connection
    from lastcall.cli.doctor import CHECKS, examine, exit_code
    from lastcall.cli.doctor_view import show

    for name in skip or []:
        if name not in CHECKS:
            message = f"{name!r} is not one of {', '.join(CHECKS)}."
            raise typer.BadParameter(message, param_hint="--skip")
    connection = Connection(profile, region, context, stack)
    results = examine(connection, local=local, skip=set(skip or []))
    show(results, connection.stack, output, local=local)
    raise typer.Exit(exit_code(results))
