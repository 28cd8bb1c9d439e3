"""What `lastcall hooks` finds on the cluster's groups, and what it would change."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from lastcall.aws.autoscaling import AutoScaling
from lastcall.aws.hook_removal import LAUNCH_WAITS, instances_in, states_in, why_it_stays
from lastcall.aws.session import Aws
from lastcall.drain.groups.fleet import WAITING_STATES
from lastcall.drain.model.observed import Group
from lastcall.errors import LastcallError
from lastcall_cli.aws.hooks import LifecycleHook, hooks_on
from lastcall_cli.aws.identity import caller_arn
from lastcall_cli.connect import Connection
from lastcall_cli.doctor import hook_fit
from lastcall_cli.doctor.groups import NAME_TAKEN, TAKEN_FIX, no_groups


@dataclass(frozen=True)
class HookedGroup:
    group: Group
    ours: LifecycleHook | None
    others: tuple[str, ...]
    name_taken: bool  # A launch hook has our hook's name.
    states: Mapping[str, str]  # With those of its warm pool.
    launch: LifecycleHook | None  # Whatever has our launch hook's name.

    @property
    def waiting(self) -> tuple[str, ...]:
        """The instances that wait on a termination hook. AWS does not tell on which."""
        return instances_in(WAITING_STATES, self.states)


@dataclass
class HookChange:
    group: str
    name: str  # The hook's.
    before: LifecycleHook | None
    after: LifecycleHook | None
    waiting: tuple[str, ...] = ()
    warnings: list[str] = field(default_factory=list)
    conflict: bool = False
    refused: bool = False  # Instances wait on it, so it stays.
    applied: bool = False
    error: str | None = None
    launch: bool = False  # It is of the launch hook.

    @property
    def action(self) -> str:
        if self.refused:
            return "refused"
        if self.before == self.after:
            return "conflict" if self.conflict else "none"
        return "add" if self.before is None else "remove" if self.after is None else "update"


def read_groups(connection: Connection, names: Sequence[str] | None) -> list[HookedGroup]:
    autoscaling, settings = AutoScaling(connection.aws), connection.settings
    groups = autoscaling.groups_of(settings.cluster_name)
    if unknown := [name for name in names or () if name not in groups]:
        raise LastcallError(
            f"Cluster {settings.cluster_name} has no group {unknown[0]!r}. "
            "See its groups with `lastcall hooks list`."
        )
    found = []
    for name in sorted(set(names or groups)):
        group, hooks = groups[name], hooks_on(connection.aws, name)
        states = states_in(autoscaling, group)
        taken = settings.hook_name in hooks and not hooks[settings.hook_name].on_termination
        ours = None if taken else hooks.pop(settings.hook_name, None)
        launch = hooks.get(settings.launch_hook_name)
        if launch is not None and not launch.on_termination:
            del hooks[settings.launch_hook_name]
        found.append(HookedGroup(group, ours, tuple(sorted(hooks)), taken, states, launch))
    return found


def plan_adding(
    connection: Connection, names: Sequence[str] | None, timeout: int | None, *, launch: bool
) -> list[HookChange]:
    settings, changes = connection.settings, []
    groups = read_groups(connection, names)
    if not groups:
        raise LastcallError(" ".join(no_groups(settings.cluster_name)))
    for found in groups:
        change = HookChange(found.group.name, settings.hook_name, found.ours, None, found.waiting)
        if found.name_taken:
            change.conflict, change.warnings = True, [f"{NAME_TAKEN} {TAKEN_FIX}"]
        else:
            hook = hook_fit.fitted(found.ours, found.group, settings)
            change.after = replace(hook, heartbeat_timeout=timeout or hook.heartbeat_timeout)
            faults = hook_fit.faults(change.after, found.group, settings)
            change.warnings = [f"The hook will not fit: {fault}." for fault in faults]
        changes.append(change)
        if launch:
            changes.append(_adding_launch_hook(found, settings.launch_hook_name))
    return changes


def _adding_launch_hook(found: HookedGroup, name: str) -> HookChange:
    group = found.group.name
    if found.launch is not None and found.launch.on_termination:
        warning = f"A termination hook has our launch hook's name. {TAKEN_FIX}"
        return HookChange(group, name, None, None, warnings=[warning], conflict=True, launch=True)
    fits = found.launch is not None and not hook_fit.launch_fault(found.launch)
    after = found.launch if fits else hook_fit.USUAL_LAUNCH
    return HookChange(group, name, found.launch, after, launch=True)


def plan_removing(
    connection: Connection, names: Sequence[str] | None, *, only_launch: bool
) -> list[HookChange]:
    settings, changes = connection.settings, []
    for found in read_groups(connection, names):
        group = found.group.name
        if not only_launch:
            changes.append(_removing(group, settings.hook_name, found.ours, found.states))
        if found.launch is not None and not found.launch.on_termination:
            changes.append(_removing(group, settings.launch_hook_name, found.launch, found.states))
    return changes


def plan_removing_by_name(aws: Aws, names: Sequence[str], hook_name: str) -> list[HookChange]:
    """Plans the removal of any hook. It needs no installation, which may be gone or renamed."""
    autoscaling = AutoScaling(aws)
    groups = autoscaling.groups_named(names)
    if unknown := [name for name in names if name not in groups]:
        raise LastcallError(
            f"There is no Auto Scaling group {unknown[0]!r} in {aws.session.region_name}. "
            "Check --region and --profile."
        )
    return [
        _removing(
            name, hook_name, hooks_on(aws, name).get(hook_name), states_in(autoscaling, group)
        )
        for name, group in sorted(groups.items())
    ]


def check_account(aws: Aws, account: str) -> None:
    """Raises unless the caller is in the account. Another may have a group of the same name."""
    if (actual := caller_arn(aws).split(":")[4]) != account:
        raise LastcallError(
            f"You are signed in to account {actual}, not {account}, so nothing was changed. "
            "Set AWS_PROFILE, or pass --profile."
        )


def refuse_where_held(changes: Sequence[HookChange]) -> list[HookChange]:
    """The same removals, but a termination hook stays where an instance may wait on it."""
    return [
        replace(change, after=change.before, refused=True, warnings=[why_it_stays(change.waiting)])
        if change.before and change.waiting and not change.launch
        else change
        for change in changes
    ]


def _removing(
    group: str, name: str, hook: LifecycleHook | None, states: Mapping[str, str]
) -> HookChange:
    is_launch = hook is not None and not hook.on_termination
    waiting = instances_in(LAUNCH_WAITS if is_launch else WAITING_STATES, states)
    change, listed = (
        HookChange(group, name, hook, None, waiting, launch=is_launch),
        ", ".join(waiting),
    )
    if waiting and is_launch:
        change.warnings = [
            f"First, the launch of {listed} goes on, with or without a working node."
        ]
    elif waiting and hook:
        change.warnings = [f"Removing the hook ends its hold on {listed} at once, drained or not."]
    return change
