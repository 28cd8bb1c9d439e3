"""`lastcall orphans`."""

from typing import Annotated

import typer

from lastcall.cli import options as o


def register(app: typer.Typer) -> None:
    app.command()(orphans)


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
    profile: o.Profile = None,
    region: o.Region = None,
    context: o.Context = None,
    stack: o.Stack = o.DEFAULT_STACK,
    cluster: o.Cluster = None,
    output: o.Output = o.Format.TEXT,
) -> None:
    """List ShinyProxy pods that their server has forgotten."""
    from lastcall.cli.connect import Connection
    from lastcall.cli.drains.orphans import Search, show_and_delete
    from lastcall.drain.pods.orphans import Store
    from lastcall.kube.client import Kube
    from lastcall.label_selectors import parse_selector
    from lastcall.settings import Settings

    default = Settings.model_fields["shinyproxy_server_selector"].default
    try:
        selector = parse_selector(default if server_selector is None else server_selector)
    except ValueError as error:
        raise typer.BadParameter(f"{error}.", param_hint="--server-selector") from error
    if no_stack:
        kube = Kube.from_kubeconfig(context)
    else:
        connection = Connection(profile, region, context, stack, cluster)
        kube = connection.kube
        sessions_survive |= connection.settings.shinyproxy_sessions_survive
        if server_selector is None:
            selector = connection.settings.shinyproxy_server_selector
    if memory_store and sessions_survive:
        raise typer.BadParameter(
            "--sessions-survive, or the stack, says that sessions outlive their server.",
            param_hint="--memory-store",
        )
    store = Store.SURVIVES if sessions_survive else Store.MEMORY if memory_store else Store.UNKNOWN
    search = Search(kube, selector, store)
    if confirm_no_server:
        search.wait_for_servers()
    show_and_delete(search, delete=delete, yes=yes, output=output)
