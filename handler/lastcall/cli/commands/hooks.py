"""`lastcall hooks`: our hooks on the cluster's groups."""

from functools import partial
from typing import Annotated

import typer

from lastcall.cli import options as o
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


def list_hooks(
    groups: Groups = None,
    profile: o.Profile = None,
    region: o.Region = None,
    context: o.Context = None,
    stack: o.Stack = o.DEFAULT_STACK,
    output: o.Output = o.Format.TEXT,
    cluster: o.Cluster = None,
) -> None:
    """Show each of the cluster's groups, and its hook."""
    from lastcall.cli.connect import Connection
    from lastcall.cli.hooks import view
    from lastcall.cli.hooks.plan import read_groups

    connection = Connection(profile, region, context, stack, cluster)
    view.show_groups(read_groups(connection, groups), connection.settings, output)


def add(
    groups: Groups = None,
    timeout: Timeout = None,
    launch: AddLaunch = False,
    dry_run: DryRun = False,
    yes: o.Yes = False,
    profile: o.Profile = None,
    region: o.Region = None,
    context: o.Context = None,
    stack: o.Stack = o.DEFAULT_STACK,
    output: o.Output = o.Format.TEXT,
    cluster: o.Cluster = None,
) -> None:
    """Add the hook where it is missing, and fix it where it does not fit."""
    seconds = None if timeout is None else _heartbeat_timeout(timeout)
    from lastcall.cli.connect import Connection
    from lastcall.cli.hooks.apply import carry_out
    from lastcall.cli.hooks.plan import plan_adding
    from lastcall.cli.hooks.view import Subject

    connection = Connection(profile, region, context, stack, cluster)
    plan = partial(plan_adding, connection, groups, seconds, launch=launch)
    subject = Subject.of(connection.settings)
    carry_out(connection.aws, subject, plan, output, dry_run=dry_run, yes=yes)


def remove(
    groups: Groups = None,
    launch: OnlyLaunch = False,
    name: Name = None,
    account: Account = "",
    force: Force = False,
    dry_run: DryRun = False,
    yes: o.Yes = False,
    profile: o.Profile = None,
    region: o.Region = None,
    context: o.Context = None,
    stack: o.Stack = o.DEFAULT_STACK,
    output: o.Output = o.Format.TEXT,
    cluster: o.Cluster = None,
) -> None:
    """Remove the hooks. Waiting launches go into service first.

    Where a node is being drained, the hook stays, and the command exits with 1.
    """
    if name is not None and (launch or not groups):
        raise typer.BadParameter("It needs a GROUP, and excludes --launch.", param_hint="--name")
    from lastcall.cli.connect import Connection
    from lastcall.cli.hooks import plan
    from lastcall.cli.hooks.apply import carry_out
    from lastcall.cli.hooks.view import Subject

    connection = Connection(profile, region, context, stack, cluster)
    if account:
        plan.check_account(connection.aws, account)

    def plan_changes() -> list[plan.Change]:
        if name is None:
            changes = plan.plan_removing(connection, groups, only_launch=launch)
        else:
            changes = plan.plan_removing_by_name(connection.aws, groups or (), name)
        return changes if force else plan.refuse_where_held(changes)

    subject = Subject.of(connection.settings) if name is None else Subject(None, name)
    carry_out(connection.aws, subject, plan_changes, output, dry_run=dry_run, yes=yes, force=force)


def _heartbeat_timeout(text: str) -> int:
    try:
        seconds = parse_duration(text)
        if not 30 <= seconds <= 7200:
            raise ValueError("AWS allows 30s to 2h")
    except ValueError as error:
        message = f"{text!r}: {error}. Example: --timeout 30m"
        raise typer.BadParameter(message, param_hint="--timeout") from None
    return round(seconds)
