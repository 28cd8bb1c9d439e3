"""The flags of `lastcall doctor`."""

from typing import TYPE_CHECKING, Annotated

from typer import BadParameter, Option

from lastcall_cli.connection_flags import connected
from lastcall_cli.options import All, Exit, Output, Repeated

if TYPE_CHECKING:
    from lastcall_cli.connect import Connection


@connected()
def doctor(
    local: Annotated[
        bool, Option("--local", help="Check your own access instead of the function's.")
    ] = False,
    skip: Annotated[
        Repeated, Option(metavar="CHECK", help="Leave a check out. May be repeated.")
    ] = None,
    before_install: Annotated[
        bool,
        Option("--before-install", help="Print the deploy parameters that --cluster needs."),
    ] = False,
    every: All = False,
    *,
    connection: "Connection",
    output: Output = "text",
) -> Exit:
    """Find what would spoil a drain, and say how to fix it.

    Changes nothing. Exits with 1 if it finds a problem, or else with 3 if a check could not run.
    """
    from lastcall_cli.commands.doctor import run

    if not before_install:
        return run.examine(connection, output, set(skip or []), local=local, every=every)
    if connection.cluster is None or every or local or skip:
        raise BadParameter(
            "This flag needs --cluster NAME, and cannot be combined with --all, --local or --skip.",
            param_hint="--before-install",
        )
    return run.survey(connection, connection.cluster, output)
