"""Shows a change to the hooks, asks, and makes it."""

from collections.abc import Callable, Sequence
from functools import partial

import typer

from lastcall.aws.hook_removal import (
    InstancesWaitError,
    let_launches_go,
    refuse_if_held,
)
from lastcall.aws.session import Aws
from lastcall.clock import Clock
from lastcall.errors import LastcallError
from lastcall.text import counted
from lastcall_cli.aws.hooks import delete_hook, put_hook
from lastcall_cli.commands.hooks import view
from lastcall_cli.commands.hooks.plan import (
    HookChange,
    plan_adding,
    plan_removing,
    plan_removing_by_name,
    refuse_where_held,
)
from lastcall_cli.commands.hooks.view import Subject
from lastcall_cli.connect import Connection
from lastcall_cli.failures import explain
from lastcall_cli.options import Exit, Format
from lastcall_cli.output import confirm, say

_LAUNCHES_TAKE = 180.0
_DONE = {"add": "Added", "update": "Updated", "remove": "Removed"}


def add_hooks(
    connection: Connection,
    groups: Sequence[str] | None,
    timeout: int | None,
    output: Format,
    *,
    launch: bool,
    dry_run: bool,
    yes: bool,
) -> None:
    plan = partial(plan_adding, connection, groups, timeout, launch=launch)
    subject = Subject.of(connection.settings)
    _carry_out(connection.aws, subject, plan, output, dry_run=dry_run, yes=yes)


def remove_hooks(
    connection: Connection,
    groups: Sequence[str] | None,
    name: str | None,
    output: Format,
    *,
    only_launch: bool,
    force: bool,
    dry_run: bool,
    yes: bool,
) -> None:
    """Removes the installation's hooks, or else the hook of that name."""

    def plan() -> list[HookChange]:
        if name is None:
            changes = plan_removing(connection, groups, only_launch=only_launch)
        else:
            changes = plan_removing_by_name(connection.aws, groups or (), name)
        return changes if force else refuse_where_held(changes)

    subject = Subject.of(connection.settings) if name is None else Subject(None, name)
    _carry_out(connection.aws, subject, plan, output, dry_run=dry_run, yes=yes, force=force)


def _carry_out(
    aws: Aws,
    subject: Subject,
    plan: Callable[[], list[HookChange]],
    output: Format,
    *,
    dry_run: bool,
    yes: bool,
    force: bool = False,
) -> None:
    as_json = output is Format.JSON
    changes = plan()
    view.show_changes(changes, subject, stderr=as_json)
    pending = [change for change in changes if change.before != change.after]
    if dry_run or not pending:
        is_wanted = pending or any(change.refused for change in changes)
        say("Nothing was changed." if is_wanted else "Nothing to change.", stderr=as_json)
    else:
        confirm(f"Change {counted(len({change.group for change in pending}), 'group')}?", yes=yes)
        if not yes:
            _check_unchanged(pending, plan())
        for change in pending:
            _apply(aws, change, force=force, stderr=as_json)
    if as_json:
        view.show_changes_as_json(changes, subject)
    if any(change.error for change in changes):
        raise typer.Exit(Exit.FAILED)
    if any(change.conflict or change.refused for change in changes):
        raise typer.Exit(Exit.NO)


def _check_unchanged(agreed: Sequence[HookChange], now: Sequence[HookChange]) -> None:
    """Raises if the plan is another now. A scale-in may begin while the question is open."""
    fresh = {(change.group, change.name): change for change in now}
    for old in agreed:
        new = fresh.get((old.group, old.name))
        if (
            new is None
            or (new.before, new.after) != (old.before, old.after)
            or (old.after is None and not old.launch and set(new.waiting) - set(old.waiting))
        ):
            raise LastcallError(
                f"Group {old.group} is no longer as it was shown, so nothing was changed. "
                "Run the command again."
            )


def _apply(aws: Aws, change: HookChange, *, force: bool, stderr: bool) -> None:
    """Makes one change, and notes how it went. One group's failure stops no other."""
    group, name = change.group, change.name
    try:
        if change.after is not None:
            put_hook(aws, group, name, change.after)
        else:
            if change.launch:
                let_launches_go(aws, group, name, Clock(), _LAUNCHES_TAKE)
            elif not force:
                refuse_if_held(aws, group)
            delete_hook(aws, group, name)
    except InstancesWaitError as refusal:
        change.after, change.refused, change.warnings = change.before, True, [str(refusal)]
        view.show_warnings(change)
    except LastcallError as error:
        change.error = explain(error)
        say(f"Error: group {group}: {change.error}", "red", stderr=True)
    else:
        change.applied = True
        say(f"{_DONE[change.action]} hook {name} on {group}.", stderr=stderr)
