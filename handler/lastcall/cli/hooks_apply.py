"""Shows a change to the hooks, asks, and makes it."""

from collections.abc import Callable, Sequence

import typer

from lastcall.aws.hooks import delete_hook, put_hook
from lastcall.cli import hooks_view
from lastcall.cli.connect import Connection
from lastcall.cli.failures import explain
from lastcall.cli.hooks_plan import Change
from lastcall.cli.options import Exit, Format
from lastcall.cli.output import confirm, say
from lastcall.errors import ApiError, LastcallError

_DONE = {"add": "Added", "update": "Updated", "remove": "Removed"}


def carry_out(
    connection: Connection,
    plan: Callable[[], list[Change]],
    output: Format,
    dry_run: bool,
    yes: bool,
) -> None:
    settings, as_json = connection.settings, output is Format.JSON
    changes = plan()
    hooks_view.show_changes(changes, settings, stderr=as_json)
    pending = [each for each in changes if each.before != each.after]
    if dry_run or not pending:
        say("Nothing was changed." if pending else "Nothing to change.", stderr=as_json)
    else:
        count = len({each.group for each in pending})
        confirm(f"Change {count} group{'s' * (count > 1)}?", yes=yes)
        if not yes:
            _check_unchanged(pending, plan())
        for change in pending:
            _apply(connection, change, stderr=as_json)
    if as_json:
        hooks_view.show_changes_as_json(changes, settings)
    if any(each.error for each in changes):
        raise typer.Exit(Exit.FAILED)
    raise typer.Exit(Exit.NO if any(each.conflict for each in changes) else Exit.OK)


def _check_unchanged(agreed: Sequence[Change], now: Sequence[Change]) -> None:
    """A question can stay open for long, and a scale-in may begin meanwhile."""
    fresh = {(each.group, each.launch): each for each in now}
    for old in agreed:
        new = fresh.get((old.group, old.launch))
        if (
            new is None
            or (new.before, new.after) != (old.before, old.after)
            or (old.after is None and set(new.waiting) - set(old.waiting))
        ):
            raise LastcallError(
                f"Group {old.group} is no longer as it was shown, so nothing was changed. "
                "Run the command again."
            )


def _apply(connection: Connection, change: Change, *, stderr: bool) -> None:
    """One group's failure stops no other."""
    settings = connection.settings
    name = settings.launch_hook_name if change.launch else settings.hook_name
    try:
        if change.after is None:
            delete_hook(connection.aws, change.group, name)
        else:
            put_hook(connection.aws, change.group, name, change.after)
    except ApiError as error:
        change.error = explain(error)
        say(f"Error: group {change.group}: {change.error}", "red", stderr=True)
    else:
        change.applied = True
        say(f"{_DONE[change.action]} hook {name} on {change.group}.", stderr=stderr)
