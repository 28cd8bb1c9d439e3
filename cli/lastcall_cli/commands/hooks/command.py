"""`lastcall hooks`: our hooks on the cluster's groups."""

from typing import TYPE_CHECKING, Annotated

import typer

from lastcall.durations import parse_duration
from lastcall_cli import options as o
from lastcall_cli.connection_flags import connected

if TYPE_CHECKING:
    from lastcall_cli.connect import Connection

Groups = Annotated[
    list[str] | None,
    typer.Argument(metavar="GROUP", help="Auto Scaling groups. Default: all the cluster's."),
]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Show the change, and stop.")]
Timeout = Annotated[
    str | None,
    typer.Option(metavar="DURATION", help="The heartbeat timeout, 30s to 2h. A new hook gets 30m."),
]
AddLaunch = Annotated[
    bool,
    typer.Option("--launch", help="Also add the hook that holds a new instance until it works."),
]
OnlyLaunch = Annotated[bool, typer.Option("--launch", help="Remove only the launch hook.")]
Name = Annotated[
    str | None,
    typer.Option(
        metavar="HOOK", help="Remove this hook from the named groups. It needs no installation."
    ),
]
Account = Annotated[
    str, typer.Option(metavar="ID", help="Change nothing unless you are in this AWS account.")
]
Force = Annotated[
    bool, typer.Option("--force", help="Release the nodes that are held, drained or not.")
]


def register(app: typer.Typer) -> None:
    group = typer.Typer(no_args_is_help=True, help="Manage lastcall's hook on the groups.")
    group.command("list")(list_hooks)
    group.command()(add)
    group.command()(remove)
    app.add_typer(group, name="hooks")


@connected(last=["cluster"])
def list_hooks(
    groups: Groups = None,
    *,
    connection: "Connection",
    output: o.Output = o.Format.TEXT,
) -> None:
    """Show each of the cluster's groups, and its hook."""
    from lastcall_cli.commands.hooks import view
    from lastcall_cli.commands.hooks.plan import read_groups

    view.show_groups(read_groups(connection, groups), connection.settings, output)


@connected(last=["cluster"])
def add(
    groups: Groups = None,
    timeout: Timeout = None,
    launch: AddLaunch = False,
    dry_run: DryRun = False,
    yes: o.Yes = False,
    *,
    connection: "Connection",
    output: o.Output = o.Format.TEXT,
) -> None:
    """Add the hook where it is missing, and fix it where it does not fit."""
    seconds = None if timeout is None else _heartbeat_timeout(timeout)
    from lastcall_cli.commands.hooks.apply import add_hooks

    add_hooks(connection, groups, seconds, output, launch=launch, dry_run=dry_run, yes=yes)


@connected(last=["cluster"])
def remove(
    groups: Groups = None,
    launch: OnlyLaunch = False,
    name: Name = None,
    account: Account = "",
    force: Force = False,
    dry_run: DryRun = False,
    yes: o.Yes = False,
    *,
    connection: "Connection",
    output: o.Output = o.Format.TEXT,
) -> None:
    """Remove the hooks. Waiting launches go into service first.

    Where a node is being drained, the hook stays, and the command exits with 1.
    """
    if name is not None and (launch or not groups):
        raise typer.BadParameter("It needs a GROUP, and excludes --launch.", param_hint="--name")
    from lastcall_cli.commands.hooks.apply import remove_hooks
    from lastcall_cli.commands.hooks.plan import check_account

    if account:
        check_account(connection.aws, account)
    remove_hooks(
        connection, groups, name, output, only_launch=launch, force=force, dry_run=dry_run, yes=yes
    )


def _heartbeat_timeout(text: str) -> int:
    try:
        seconds = parse_duration(text)
        if not 30 <= seconds <= 7200:
            raise ValueError("AWS allows 30s to 2h")
    except ValueError as error:
        message = f"{text!r}: {error}. Example: --timeout 30m"
        raise typer.BadParameter(message, param_hint="--timeout") from None
    return round(seconds)
