"""Plans and makes the changes of `lastcall hooks add` and `lastcall hooks remove`.

A plan is a list of `HookChange`. The command shows the plan, asks, and then plans again before it
changes anything, because a scale-in may begin while the question is open.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

import typer

from lastcall.aws.autoscaling import AutoScaling
from lastcall.aws.hook_removal import (
    LAUNCH_WAITS,
    InstancesWaitError,
    complete_launches,
    instances_in,
    refuse_if_held,
    states_in,
    why_hook_stays,
)
from lastcall.aws.session import Aws
from lastcall.clock import Clock
from lastcall.drain.groups.fleet import WAITING_STATES
from lastcall.drain.model.observed import LifecycleHook
from lastcall.errors import LastcallError
from lastcall.text import counted
from lastcall.type_aliases import Json
from lastcall_cli.aws.hooks import delete_hook, put_hook
from lastcall_cli.commands.hooks.listing import hook_json, read_groups, waiting_instances
from lastcall_cli.connect import Connection
from lastcall_cli.doctor.groups import (
    DEFAULT_LAUNCH_HOOK,
    NAME_TAKEN,
    RENAME_HOOK,
    GroupHooks,
    launch_fault,
    no_groups,
)
from lastcall_cli.failures import explain
from lastcall_cli.options import Exit, Format, Repeated
from lastcall_cli.output import (
    confirm,
    say,
    show_json,
    show_table,
    text_on_stderr_for_json,
    warn,
)

_LAUNCH_TIME_LIMIT = 180.0
_DONE = {"add": "Added", "update": "Updated", "remove": "Removed"}


@dataclass
class HookChange:
    """A planned change to one lifecycle hook on one Auto Scaling group, and how it went."""

    group: str
    name: str  # The hook's.
    before: LifecycleHook | None
    after: LifecycleHook | None
    waiting: list[str] = field(default_factory=list)  # Instances that may wait on the hook.
    launch: bool = False  # The hook is a launch hook.
    force: bool = False  # The hook is removed even if instances wait on it.
    # conflict: a hook of the other kind has the name. refused: instances wait on the hook.
    obstacle: Literal["conflict", "refused"] | None = None
    warnings: list[str] = field(default_factory=list)
    applied: bool = False
    error: str | None = None

    @property
    def action(self) -> str:
        """What happens to the hook: add, update, remove, none, conflict or refused."""
        if self.before == self.after:
            return self.obstacle or "none"
        if self.before is None:
            return "add"
        return "update" if self.after else "remove"

    def block(self, obstacle: Literal["conflict", "refused"], reason: str) -> None:
        """Leaves the hook as it is, and records why the change cannot be made."""
        self.after = self.before
        self.obstacle = obstacle
        self.warnings = [reason]

    def show_warnings(self) -> None:
        """Prints the change's warnings, or the reason why it was refused, on stderr."""
        label = "Refused" if self.obstacle == "refused" else "Warning"
        for warning in self.warnings:
            warn(f"{label}: group {self.group}: {warning}")


def plan_adding(
    connection: Connection,
    names: Repeated = None,
    timeout: float | None = None,
    *,
    launch: bool = False,
) -> Iterator[HookChange]:
    """Yields the changes that give each Auto Scaling group a suitable lastcall hook."""
    settings = connection.settings
    groups = read_groups(connection, names)
    if not groups:
        raise LastcallError(" ".join(no_groups(settings.cluster_name)))
    for hooked in groups:
        hook = hooked.fitted()
        if timeout:
            hook = replace(hook, heartbeat_timeout=round(timeout))
        change = HookChange(
            hooked.group.name,
            settings.hook_name,
            hooked.termination,
            hook,
            waiting_instances(connection.aws, hooked),
            warnings=[f"The hook will be misconfigured: {fault}." for fault in hooked.faults(hook)],
        )
        if hooked.is_name_taken:
            change.block("conflict", f"{NAME_TAKEN} {RENAME_HOOK}")
        yield change
        if launch:
            yield _add_launch_hook(hooked, settings.launch_hook_name)


def _add_launch_hook(hooked: GroupHooks, name: str) -> HookChange:
    hook = hooked.launch
    after = hook if hook and not launch_fault(hook) else DEFAULT_LAUNCH_HOOK
    change = HookChange(hooked.group.name, name, hook, after, launch=True)
    if name in hooked.hooks and not hook:
        change.block(
            "conflict",
            "A termination hook has the name of lastcall's launch hook, which cannot be added. "
            f"{RENAME_HOOK}",
        )
    return change


def plan_removing(
    connection: Connection, names: Repeated, *, only_launch: bool, force: bool
) -> Iterator[HookChange]:
    """Yields the changes that remove lastcall's hooks from the Auto Scaling groups."""
    for hooked in read_groups(connection, names):
        states = states_in(connection.aws, hooked.group)
        if not only_launch:
            yield _remove(
                hooked.group.name, connection.settings.hook_name, hooked.termination, states, force
            )
        if hooked.launch:
            yield _remove(
                hooked.group.name,
                connection.settings.launch_hook_name,
                hooked.launch,
                states,
                force,
            )


def plan_removing_by_name(
    aws: Aws, names: list[str], hook_name: str, *, force: bool
) -> Iterator[HookChange]:
    """Yields the changes that remove any named hook, even if lastcall is no longer installed."""
    groups = AutoScaling(aws).groups_named(names)
    if missing := set(names) - groups.keys():
        raise LastcallError(
            f"There is no Auto Scaling group {min(missing)!r} in {aws.session.region_name}. "
            "Check --region and --profile."
        )
    for name, group in sorted(groups.items()):
        hook = AutoScaling(aws).hooks(name).get(hook_name)
        yield _remove(name, hook_name, hook, states_in(aws, group), force)


def _remove(
    group: str, name: str, hook: LifecycleHook | None, states: Mapping[str, str], force: bool
) -> HookChange:
    """Plans one hook's removal. Without `force`, it is refused if a leaving instance waits."""
    is_launch = hook is not None and not hook.on_termination
    waiting = instances_in(LAUNCH_WAITS if is_launch else WAITING_STATES, states)
    change = HookChange(group, name, hook, None, waiting, is_launch, force)
    if not (hook and waiting):
        return change
    listed = ", ".join(waiting)
    if is_launch:
        change.warnings.append(
            f"Before the launch hook is removed, {listed} will be put into service, with or "
            "without a working node."
        )
    elif force:
        change.warnings.append(
            f"When the hook is removed, AWS will terminate {listed} at once, drained or not."
        )
    else:
        change.block("refused", why_hook_stays(waiting))
    return change


def check_account(connection: Connection, account: str) -> None:
    """Raises unless the user is signed in to the given AWS account.

    Another account may have an Auto Scaling group of the same name.
    """
    if (actual := connection.caller.split(":")[4]) != account:
        raise LastcallError(
            f"You are signed in to AWS account {actual}, not {account}, so nothing was changed. "
            "Set AWS_PROFILE, or pass --profile."
        )


def carry_out(
    connection: Connection,
    plan: Callable[[], Iterator[HookChange]],
    output: Format = "text",
    hook_name: str | None = None,
    *,
    dry_run: bool = False,
    yes: bool,
) -> None:
    """Shows the planned changes to the hooks, asks for confirmation, and makes them.

    `hook_name` is given with `--name`, which needs no installation. Exits with 3 if a change
    fails, or else with 1 if a change is refused or has a conflict.
    """
    cluster = None
    if hook_name is None:
        cluster = connection.settings.cluster_name
        hook_name = connection.settings.hook_name
    with text_on_stderr_for_json(output):
        changes = list(plan())

        where = f" on the Auto Scaling groups of cluster {cluster}" if cluster else ""
        say(f"Changes to lifecycle hook {hook_name}{where}:")
        rows = (
            (change.group, change.action, change.before or "-", change.after or "-")
            for change in changes
        )
        show_table(("GROUP", "CHANGE", "BEFORE", "AFTER"), rows)
        for change in changes:
            change.show_warnings()

        pending = [change for change in changes if change.before != change.after]
        if pending and not dry_run:
            confirm(
                f"Change {counted(len({change.group for change in pending}), 'group')}?", yes=yes
            )
            if not yes:
                _check_unchanged(pending, plan())
            for change in pending:
                _apply(connection.aws, change)
        elif pending or any(change.obstacle == "refused" for change in changes):
            say("Nothing was changed.")
        else:
            say("Nothing to change.")

    if output == "json":
        entries = list(map(_change_json, changes))
        show_json({"cluster": cluster, "hook_name": hook_name, "changes": entries})
    if any(change.error for change in changes):
        raise typer.Exit(Exit.FAILED)
    if any(change.obstacle for change in changes):
        raise typer.Exit(Exit.NO)


def _check_unchanged(agreed: list[HookChange], replanned: Iterator[HookChange]) -> None:
    """Raises if a hook has changed, or a scale-in has begun, since the user was shown the plan."""
    current = {(change.group, change.name): change for change in replanned}
    for old in agreed:
        new = current.get((old.group, old.name))
        if (
            new is None
            or (new.before, new.after) != (old.before, old.after)
            or (old.after is None and not old.launch and set(new.waiting) - set(old.waiting))
        ):
            raise LastcallError(
                f"The hooks or waiting instances of Auto Scaling group {old.group} have changed "
                "since the plan was shown, so nothing was done. Run the command again."
            )


def _apply(aws: Aws, change: HookChange) -> None:
    """Changes one hook. A failure is recorded instead of raised, so it stops no other group."""
    try:
        if change.after:
            put_hook(aws, change.group, change.name, change.after)
        else:
            if change.launch:
                complete_launches(aws, change.group, change.name, Clock(), _LAUNCH_TIME_LIMIT)
            elif not change.force:
                refuse_if_held(aws, change.group)
            delete_hook(aws, change.group, change.name)
    except InstancesWaitError as refusal:
        change.block("refused", str(refusal))
        change.show_warnings()
    except LastcallError as error:
        change.error = explain(error)
        say(f"Error: group {change.group}: {change.error}", "red", stderr=True)
    else:
        change.applied = True
        say(f"{_DONE[change.action]} hook {change.name} on group {change.group}.")


def _change_json(change: HookChange) -> Json:
    return {
        "group": change.group,
        "action": change.action,
        "before": hook_json(change.before),
        "after": hook_json(change.after),
        "waiting": change.waiting,
        "warnings": change.warnings,
        "applied": change.applied,
        "error": change.error,
        "launch": change.launch,
    }
