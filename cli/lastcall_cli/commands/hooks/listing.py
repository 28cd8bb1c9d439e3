"""Reads the cluster's Auto Scaling groups with their hooks, and prints `lastcall hooks list`."""

from lastcall.aws.hook_removal import instances_in, states_in
from lastcall.aws.session import Aws
from lastcall.drain.departure.opening import time_allowed
from lastcall.drain.groups.fleet import WAITING_STATES
from lastcall.drain.model.observed import LifecycleHook
from lastcall.durations import format_duration
from lastcall.errors import LastcallError
from lastcall.probes.findings import sentence
from lastcall.type_aliases import Json
from lastcall_cli.connect import Connection
from lastcall_cli.doctor.groups import GroupHooks, is_managed, no_groups
from lastcall_cli.options import Format, Repeated
from lastcall_cli.output import say, show_json, show_table, warn

_COLUMNS = (
    "GROUP",
    "KIND",
    "INSTANCES",
    "WAITING",
    "HOOK",
    "TIMEOUT",
    "LONGEST HOLD",
    "OTHER HOOKS",
    "MODE",
    "LAUNCH HOOK",
)


def read_groups(connection: Connection, names: Repeated) -> list[GroupHooks]:
    """Returns the named Auto Scaling groups with their hooks, or else all of the cluster's."""
    groups = connection.groups()
    wanted = set(names or groups)
    if missing := wanted - groups.keys():
        raise LastcallError(
            f"Cluster {connection.settings.cluster_name} has no Auto Scaling group "
            f"{min(missing)!r}. See its groups with `lastcall hooks list`."
        )
    return [
        GroupHooks(groups[name], connection.settings, connection.autoscaling.hooks(name))
        for name in sorted(wanted)
    ]


def waiting_instances(aws: Aws, hooked: GroupHooks) -> list[str]:
    """Returns a group's instances that wait on a termination hook. AWS does not tell on which."""
    return instances_in(WAITING_STATES, states_in(aws, hooked.group))


def hook_json(hook: LifecycleHook | None) -> Json | None:
    """Returns a lifecycle hook in the form that `lastcall hooks -o json` prints."""
    if hook is None:
        return None
    return {"timeout_seconds": hook.heartbeat_timeout, "default_result": hook.default_result}


def show_groups(connection: Connection, names: Repeated, output: Format) -> None:
    """Prints each Auto Scaling group with the state of lastcall's hook on it."""
    settings = connection.settings
    groups = read_groups(connection, names)
    entries = [_describe(connection.aws, hooked) for hooked in groups]
    if output == "json":
        show_json(
            {"cluster": settings.cluster_name, "hook_name": settings.hook_name, "groups": entries}
        )
        return
    show_table(_COLUMNS, map(_row, entries))
    if not groups:
        say(" ".join(no_groups(settings.cluster_name)), stderr=True)
    for hooked in groups:
        if problem := hooked.policy.bad_mode:
            warn(f"Warning: {sentence(problem)}")
    states = {entry["state"] for entry in entries}
    if states & {"missing", "unfit"}:
        say("To add a missing hook or fix an unfit one, run `lastcall hooks add`.", stderr=True)
    if states & {"unfit", "conflict"}:
        say("To see what is wrong with a hook, run `lastcall doctor`.", stderr=True)


def _describe(aws: Aws, hooked: GroupHooks) -> Json:
    """Returns a group's entry in the JSON of `lastcall hooks list`."""
    hook = hooked.termination
    if hook:
        state = "unfit" if hooked.faults(hook) else "ok"
    else:
        state = "conflict" if hooked.is_name_taken else "missing"
    return {
        "group": hooked.group.name,
        "managed": is_managed(hooked.group),
        "instances": len(hooked.group.states),
        "waiting": waiting_instances(aws, hooked),
        "state": state,
        "hook": hook_json(hook),
        "longest_hold_seconds": hook and round(min(hooked.policy.max_hold, time_allowed(hook))),
        "ceiling_seconds": hook and round(time_allowed(hook)),
        "other_hooks": sorted(
            name
            for name, other in hooked.hooks.items()
            if other is not hook and other is not hooked.launch
        ),
        "mode": hooked.policy.mode,
        "launch_hook": hook_json(hooked.launch),
    }


def _row(entry: Json) -> tuple[object, ...]:
    hook = entry["hook"]
    return (
        entry["group"],
        "managed" if entry["managed"] else "self-managed",
        entry["instances"],
        len(entry["waiting"]),
        entry["state"],
        format_duration(hook["timeout_seconds"]) if hook else "-",
        format_duration(entry["longest_hold_seconds"]) if hook else "-",
        ", ".join(entry["other_hooks"]) or "-",
        entry["mode"],
        "yes" if entry["launch_hook"] else "-",
    )
