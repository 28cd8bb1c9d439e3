"""`lastcall hooks`: our hooks on the cluster's groups."""

from functools import partial
from typing import Annotated

import typer

from lastcall.cli.options import (
    DEFAULT_STACK,
    Cluster,
    Context,
    Format,
    Output,
    Profile,
    Region,
    Stack,
    Yes,
)
from lastcall.durations import parse_duration

Groups = Annotated[
    list[str] | None,
    typer.Argument(metavar="GROUP", help="Auto Scaling groups. Default: all the cluster's."),
]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Show the change, and stop.")]
Timeout = Annotated[
    str | None,
    typer.Option(metavar="DURATION", help="The heartbeat timeout, 30s to 2h. A new hook gets 30m."),
]


def register(app: typer.Typer) -> None:
    group = typer.Typer(no_args_is_help=True, help="Manage lastcall's hook on the groups.")
    group.command("list")(list_hooks)
    group.command()(add)
    group.command()(remove)
    app.add_typer(group, name="hooks")


def list_hooks(
    groups: Groups = None,
    profile: Profile = None,
    region: Region = None,
    context: Context = None,
    stack: Stack = DEFAULT_STACK,
    output: Output = Format.TEXT,
    cluster: Cluster = None,
) -> None:
    """Show each of the cluster's groups, and its hook."""
    from lastcall.cli import hooks_view
    from lastcall.cli.connect import Connection
    from lastcall.cli.hooks_plan import read_groups

    connection = Connection(profile, region, context, stack, cluster)
    hooks_view.show_groups(read_groups(connection, groups), connection.settings, output)


def add(
    groups: Groups = None,
    timeout: Timeout = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    profile: Profile = None,
    region: Region = None,
    context: Context = None,
    stack: Stack = DEFAULT_STACK,
    output: Output = Format.TEXT,
    launch: Annotated[
        bool,
        typer.Option(
            "--launch", help="Also add the hook that holds a new instance until it works."
        ),
    ] = False,
    cluster: Cluster = None,
) -> None:
    """Add the hook where it is missing, and fix it where it does not fit."""
    seconds = None if timeout is None else _heartbeat_timeout(timeout)
    from lastcall.cli.connect import Connection
    from lastcall.cli.hooks_apply import carry_out
    from lastcall.cli.hooks_plan import plan_adding

    connection = Connection(profile, region, context, stack, cluster)
    plan = partial(plan_adding, connection, groups, seconds, launch=launch)
    carry_out(connection, plan, output, dry_run, yes)


def remove(
    groups: Groups = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    profile: Profile = None,
    region: Region = None,
    context: Context = None,
    stack: Stack = DEFAULT_STACK,
    output: Output = Format.TEXT,
    launch: Annotated[bool, typer.Option("--launch", help="Remove only the launch hook.")] = False,
    cluster: Cluster = None,
) -> None:
    """Remove the hooks. An instance that they hold is released at once."""
    from lastcall.cli.connect import Connection
    from lastcall.cli.hooks_apply import carry_out
    from lastcall.cli.hooks_plan import plan_removing

    connection = Connection(profile, region, context, stack, cluster)
    plan = partial(plan_removing, connection, groups, only_launch=launch)
    carry_out(connection, plan, output, dry_run, yes)


def _heartbeat_timeout(text: str) -> int:
    try:
        seconds = parse_duration(text)
        if not 30 <= seconds <= 7200:
            raise ValueError("AWS allows 30s to 2h")
    except ValueError as error:
        message = f"{text!r}: {error}. Example: --timeout 30m"
        raise typer.BadParameter(message, param_hint="--timeout") from None
    return round(seconds)
