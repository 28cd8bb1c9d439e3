"""What `lastcall hooks` finds on the cluster's groups, and what it would change."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from lastcall.aws.autoscaling import AutoScaling
from lastcall.aws.hooks import Hook, hooks_on
from lastcall.cli.connect import Connection
from lastcall.doctor import hook_fit
from lastcall.doctor.groups import NAME_TAKEN, TAKEN_FIX, no_groups
from lastcall.drain.observed import Group
from lastcall.drain.stages.confirm import WAITING_STATES
from lastcall.errors import LastcallError


@dataclass(frozen=True)
class HookedGroup:
    group: Group
    ours: Hook | None
    others: tuple[str, ...]
    name_taken: bool  # A launch hook has our hook's name.
    waiting: tuple[str, ...]  # On any hook: AWS does not tell which.
    launch: Hook | None = None  # Whatever has our launch hook's name.


@dataclass
class Change:
    group: str
    before: Hook | None
    after: Hook | None
    waiting: tuple[str, ...] = ()
    warnings: list[str] = field(default_factory=list)
    conflict: bool = False
    applied: bool = False
    error: str | None = None
    launch: bool = False  # It is of the launch hook.

    @property
    def action(self) -> str:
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
        states = {
            **group.states,
            **(autoscaling.warm_pool_states(name) if group.has_warm_pool else {}),
        }
        taken = settings.hook_name in hooks and not hooks[settings.hook_name].on_termination
        ours = None if taken else hooks.pop(settings.hook_name, None)
        waiting = sorted(key for key, state in states.items() if state in WAITING_STATES)
        launch = hooks.get(settings.launch_hook_name)
        if launch is not None and not launch.on_termination:
            del hooks[settings.launch_hook_name]
        found.append(HookedGroup(group, ours, tuple(sorted(hooks)), taken, tuple(waiting), launch))
    return found


def plan_adding(
    connection: Connection,
    names: Sequence[str] | None,
    timeout: int | None,
    *,
    launch: bool = False,
) -> list[Change]:
    settings, changes = connection.settings, []
    groups = read_groups(connection, names)
    if not groups:
        raise LastcallError(" ".join(no_groups(settings.cluster_name)))
    for each in groups:
        change = Change(each.group.name, each.ours, None, each.waiting, conflict=each.name_taken)
        if each.name_taken:
            change.warnings = [f"{NAME_TAKEN} {TAKEN_FIX}"]
        else:
            hook = hook_fit.fitted(each.ours, each.group, settings)
            change.after = replace(hook, heartbeat_timeout=timeout or hook.heartbeat_timeout)
            faults = hook_fit.faults(change.after, each.group, settings)
            change.warnings = [f"The hook will not fit: {fault}." for fault in faults]
        changes.append(change)
        if launch:
            changes.append(_adding_launch_hook(each))
    return changes


def _adding_launch_hook(found: HookedGroup) -> Change:
    if found.launch is not None and found.launch.on_termination:
        warning = f"A termination hook has our launch hook's name. {TAKEN_FIX}"
        return Change(found.group.name, None, None, warnings=[warning], conflict=True, launch=True)
    fits = found.launch is not None and not hook_fit.launch_fault(found.launch)
    after = found.launch if fits else hook_fit.USUAL_LAUNCH
    return Change(found.group.name, found.launch, after, launch=True)


def plan_removing(
    connection: Connection, names: Sequence[str] | None, *, only_launch: bool = False
) -> list[Change]:
    changes = []
    for each in read_groups(connection, names):
        change = Change(each.group.name, each.ours, None, each.waiting)
        if each.ours and each.waiting:
            change.warnings = [
                f"Removing the hook ends its hold on {', '.join(each.waiting)} at once, drained "
                "or not. It is safer to wait until `lastcall status` shows no drain."
            ]
        changes += [] if only_launch else [change]
        if each.launch is not None and not each.launch.on_termination:
            changes.append(Change(each.group.name, each.launch, None, launch=True))
    return changes
