"""The arguments and flags of `lastcall hooks list`, `add` and `remove`."""

from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, BadParameter, Option

from lastcall_cli.connection_flags import connected
from lastcall_cli.options import Output, Repeated, Yes, duration_option

if TYPE_CHECKING:
    from lastcall_cli.connect import Connection

Groups = Annotated[
    Repeated,
    Argument(metavar="GROUP", help="Auto Scaling groups. Default: all of the cluster's."),
]
DryRun = Annotated[bool, Option("--dry-run", help="Show the change without making it.")]


hooks = typer.Typer(
    name="hooks", no_args_is_help=True, help="Manage lastcall's hook on the Auto Scaling groups."
)


@hooks.command("list")
@connected()
def list_hooks(groups: Groups = None, *, connection: "Connection", output: Output = "text") -> None:
    """Show the cluster's Auto Scaling groups and their hooks."""
    from lastcall_cli.commands.hooks.listing import show_groups

    show_groups(connection, groups, output)


@hooks.command()
@connected()
def add(
    groups: Groups = None,
    timeout: Annotated[
        float | None,
        duration_option("The heartbeat timeout, 30s to 2h. A new hook gets 30m.", 30, 7200),
    ] = None,
    launch: Annotated[
        bool,
        Option(
            "--launch", help="Also add the hook that holds a new instance until its node works."
        ),
    ] = False,
    dry_run: DryRun = False,
    yes: Yes = False,
    *,
    connection: "Connection",
    output: Output = "text",
) -> None:
    """Add lastcall's hook where it is missing, or fix its settings."""
    from lastcall_cli.commands.hooks.changes import carry_out, plan_adding

    plan = partial(plan_adding, connection, groups, timeout, launch=launch)
    carry_out(connection, plan, output, dry_run=dry_run, yes=yes)


@hooks.command()
@connected()
def remove(
    groups: Groups = None,
    launch: Annotated[bool, Option("--launch", help="Remove only the launch hook.")] = False,
    name: Annotated[
        str | None,
        Option(
            metavar="HOOK",
            help="Remove this hook from the named groups. lastcall need not be installed.",
        ),
    ] = None,
    account: Annotated[
        str, Option(metavar="ID", help="Change nothing unless you are in this AWS account.")
    ] = "",
    force: Annotated[
        bool,
        Option(
            "--force",
            help="Remove the hook even if nodes are draining. AWS terminates them at once.",
        ),
    ] = False,
    dry_run: DryRun = False,
    yes: Yes = False,
    *,
    connection: "Connection",
    output: Output = "text",
) -> None:
    """Remove lastcall's hooks from the Auto Scaling groups.

    Instances that wait on the launch hook are put into service first. If a group has a node that
    is being drained, its termination hook stays, and the command exits with 1.
    """
    from lastcall_cli.commands.hooks import changes

    if name is None:
        plan = partial(changes.plan_removing, connection, groups, only_launch=launch, force=force)
    elif groups and not launch:
        plan = partial(changes.plan_removing_by_name, connection.aws, groups, name, force=force)
    else:
        raise BadParameter(
            "This flag needs a GROUP, and cannot be combined with --launch.", param_hint="--name"
        )
    if account:
        changes.check_account(connection, account)
    changes.carry_out(connection, plan, output, name, dry_run=dry_run, yes=yes)
