"""What `lastcall hooks` prints."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass

from lastcall.drain.model.policy import Policy
from lastcall.durations import format_duration
from lastcall.settings import Settings
from lastcall_cli.aws.hooks import LifecycleHook
from lastcall_cli.commands.hooks.plan import HookChange, HookedGroup
from lastcall_cli.doctor import hook_fit
from lastcall_cli.doctor.groups import is_managed, no_groups
from lastcall_cli.options import Format
from lastcall_cli.output import console, say, show_json, show_table, table


@dataclass(frozen=True)
class Subject:
    """The hook that a command is about."""

    cluster: str | None  # None for a hook that is given by its name.
    hook_name: str

    @classmethod
    def of(cls, settings: Settings) -> "Subject":
        return cls(settings.cluster_name, settings.hook_name)


def show_groups(groups: Sequence[HookedGroup], settings: Settings, output: Format) -> None:
    if output is Format.JSON:
        shown = [_group_json(found, settings) for found in groups]
        show_json(asdict(Subject.of(settings)) | {"groups": shown})
        return
    show_table(
        (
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
        ),
        (_row(hooked_group, settings) for hooked_group in groups),
    )
    if not groups:
        say(" ".join(no_groups(settings.cluster_name)), stderr=True)
    for problem in filter(
        None, (Policy.of(hooked_group.group, settings).bad_mode for hooked_group in groups)
    ):
        say(f"Warning: {problem}.", "yellow", stderr=True)
    states = {_state(hooked_group, settings) for hooked_group in groups}
    if states & {"missing", "unfit"}:
        say("To add or fix the hook: lastcall hooks add", stderr=True)
    if states & {"unfit", "conflict"}:
        say("To see what is wrong: lastcall doctor", stderr=True)


def show_changes(changes: Sequence[HookChange], subject: Subject, *, stderr: bool) -> None:
    where = f" on the groups of cluster {subject.cluster}" if subject.cluster else ""
    say(f"Hook {subject.hook_name}{where}:", stderr=stderr)
    rows = (
        (hook_change.group, hook_change.action, hook_change.before or "-", hook_change.after or "-")
        for hook_change in changes
    )
    console(stderr=stderr).print(table(("GROUP", "CHANGE", "BEFORE", "AFTER"), rows))
    for change in changes:
        show_warnings(change)


def show_warnings(change: HookChange) -> None:
    word = "Refused" if change.refused else "Warning"
    for warning in change.warnings:
        say(f"{word}: group {change.group}: {warning}", "yellow", stderr=True)


def show_changes_as_json(changes: Sequence[HookChange], subject: Subject) -> None:
    shown = [
        {
            "group": hook_change.group,
            "action": hook_change.action,
            "before": _hook_json(hook_change.before),
            "after": _hook_json(hook_change.after),
            "waiting": hook_change.waiting,
            "warnings": hook_change.warnings,
            "applied": hook_change.applied,
            "error": hook_change.error,
            "launch": hook_change.launch,
        }
        for hook_change in changes
    ]
    show_json(asdict(subject) | {"changes": shown})


def _state(found: HookedGroup, settings: Settings) -> str:
    if found.ours is None:
        return "conflict" if found.name_taken else "missing"
    return "unfit" if hook_fit.faults(found.ours, found.group, settings) else "ok"


def _row(found: HookedGroup, settings: Settings) -> tuple[object, ...]:
    group, hook = found.group, found.ours
    return (
        group.name,
        "managed" if is_managed(group) else "self-managed",
        len(group.states),
        len(found.waiting),
        _state(found, settings),
        format_duration(hook.heartbeat_timeout) if hook else "-",
        format_duration(hook_fit.real_hold(hook, group, settings)) if hook else "-",
        ", ".join(found.others) or "-",
        Policy.of(group, settings).mode,
        "yes" if _launch_hook(found) else "-",
    )


def _group_json(found: HookedGroup, settings: Settings) -> dict[str, object]:
    group, hook = found.group, found.ours
    return {
        "group": group.name,
        "managed": is_managed(group),
        "instances": len(group.states),
        "waiting": found.waiting,
        "state": _state(found, settings),
        "hook": _hook_json(hook),
        "longest_hold_seconds": hook and round(hook_fit.real_hold(hook, group, settings)),
        "ceiling_seconds": hook and round(hook_fit.longest_hold(hook)),
        "other_hooks": found.others,
        "mode": Policy.of(group, settings).mode,
        "launch_hook": _hook_json(_launch_hook(found)),
    }


def _launch_hook(found: HookedGroup) -> LifecycleHook | None:
    return found.launch if found.launch and not found.launch.on_termination else None


def _hook_json(hook: LifecycleHook | None) -> dict[str, object] | None:
    if hook is None:
        return None
    return {"timeout_seconds": hook.heartbeat_timeout, "default_result": hook.default_result}
