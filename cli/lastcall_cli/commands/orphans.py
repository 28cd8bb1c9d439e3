"""`lastcall orphans`."""

from typing import TYPE_CHECKING, Annotated

import typer

from lastcall_cli import options as o
from lastcall_cli.connection_flags import connected

if TYPE_CHECKING:
    from lastcall_cli.connect import Connection


def register(app: typer.Typer) -> None:
    app.command()(orphans)


@connected()
def orphans(
    delete: Annotated[bool, typer.Option("--delete", help="Delete the proven ones.")] = False,
    memory_store: Annotated[
        bool,
        typer.Option(
            "--memory-store",
            help="Declare that the servers use no Redis and no app recovery. "
            "Pods older than their server are then proven.",
        ),
    ] = False,
    sessions_survive: Annotated[
        bool,
        typer.Option("--sessions-survive", help="Declare Redis or app recovery instead."),
    ] = False,
    confirm_no_server: Annotated[
        bool,
        typer.Option(
            "--confirm-no-server",
            help="Look again after 10 minutes. Pods that had no server both times are then proven.",
        ),
    ] = False,
    server_selector: Annotated[
        str | None, typer.Option(help="The labels of your servers, if not the stack's.")
    ] = None,
    no_stack: Annotated[
        bool, typer.Option("--no-stack", help="Use only the kubeconfig, and default settings.")
    ] = False,
    yes: o.Yes = False,
    *,
    connection: "Connection",
    output: o.Output = o.Format.TEXT,
) -> None:
    """List ShinyProxy pods that their server has forgotten."""
    from lastcall.label_selectors import parse_selector
    from lastcall_cli.commands.drains.orphans import make_search, show_and_delete

    try:
        selector = None if server_selector is None else parse_selector(server_selector)
    except ValueError as error:
        raise typer.BadParameter(f"{error}.", param_hint="--server-selector") from error
    search = make_search(
        connection,
        selector,
        no_stack=no_stack,
        memory_store=memory_store,
        sessions_survive=sessions_survive,
    )
    if confirm_no_server:
        search.wait_for_servers()
    show_and_delete(search, delete=delete, yes=yes, output=output)
