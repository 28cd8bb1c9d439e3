"""`lastcall drill`."""

import re
from typing import TYPE_CHECKING, Annotated

import typer

from lastcall.durations import parse_duration
from lastcall_cli import options as o
from lastcall_cli.connection_flags import connected

if TYPE_CHECKING:
    from lastcall_cli.connect import Connection


def register(app: typer.Typer) -> None:
    app.command()(drill)


@connected()
def drill(
    node: Annotated[
        str | None, typer.Option(help="The node to terminate.  [default: one that harms nothing]")
    ] = None,
    gate: Annotated[
        bool, typer.Option("--gate", help="Prove the gate: evict as kubectl drain does, first.")
    ] = False,
    image: Annotated[str, typer.Option(help="A copy of busybox, for the canary.")] = "busybox:1.37",
    url: Annotated[str | None, typer.Option(help="Send GET requests to this service too.")] = None,
    internal: Annotated[
        bool, typer.Option("--internal", help="Make internal NLBs. Run it from inside the VPC.")
    ] = False,
    timeout: Annotated[
        str, typer.Option(metavar="DURATION", help="How long to follow the drain.")
    ] = "30m",
    clean_up: Annotated[
        bool, typer.Option("--clean-up", help="Only remove what a drill that crashed has left.")
    ] = False,
    yes: o.Yes = False,
    *,
    connection: "Connection",
    output: o.Output = o.Format.TEXT,
) -> None:
    """Terminate one node under load, to prove an installation. For a test cluster.

    It says what it will do, and asks. Exits with 1 on harm, or if an assumption fails.
    """
    if url is not None and not re.fullmatch(r"https?://[^\s/]\S*", url):
        raise typer.BadParameter("It must begin with http:// or https://.", param_hint="--url")
    if not re.fullmatch(r"\S+", image):
        raise typer.BadParameter(f"{image!r} is no image's name.", param_hint="--image")
    if clean_up and (node or url or gate):
        raise typer.BadParameter("It excludes --node, --url and --gate.", param_hint="--clean-up")
    try:
        patience = parse_duration(timeout)
    except ValueError as error:
        raise typer.BadParameter(f"{error}, such as 30m.", param_hint="--timeout") from error
    if patience < 1:
        raise typer.BadParameter("It must be 1s or more.", param_hint="--timeout")
    from lastcall_cli.commands.drill import run

    if clean_up:
        raise typer.Exit(run.clean_up(connection, output))
    options = run.DrillOptions(node, image, url, internal, patience, gate)
    raise typer.Exit(run.drill(connection, options, output, yes=yes))
