"""Turns events, and waiting instances whose events never came, into drains."""

from collections.abc import Sequence
from dataclasses import dataclass

from lastcall.drain import opening
from lastcall.drain.commands import apply_command
from lastcall.drain.observed import Group, HookSettings
from lastcall.errors import ApiError, ConflictError, OutOfTimeError
from lastcall.events import Command, HookEvent, SpotWarning
from lastcall.reconcile.invocation import Invocation
from lastcall.reconcile.ledger import Ledger

MAX_OPEN_DRAINS = 5000  # Kubernetes supports no more nodes than this.


@dataclass(frozen=True)
class Waiting:
    """An instance that may be waiting on our hook."""

    instance_id: str
    group: Group
    state: str
    announced: bool = False


def take_in_hooks(run: Invocation, ledger: Ledger, events: Sequence[HookEvent]) -> bool:
    """Also sweeps the cluster's groups. Returns False if anything must be tried again."""
    try:
        waiting = sweep(run)
    except ApiError as error:
        run.log.failure("The cluster's groups could not be listed", error)
        return False
    for event in events:
        if group := run.groups.get(event.group):
            state = _state_in(event) or group.states.get(event.instance_id, "")
            waiting[event.instance_id] = Waiting(event.instance_id, group, state, announced=True)
        else:
            reason = f"group {event.group!r} is not one of cluster {run.settings.cluster_name}"
            run.log.ignored(reason, event.instance_id)

    new = [each for each in waiting.values() if not _is_held(ledger, each.instance_id)]
    room = max(0, MAX_OPEN_DRAINS - len(ledger.drains))
    failures = run.budget.each(lambda each: _confirm(run, ledger, each), new[:room])
    for each, cause in failures:
        if not isinstance(cause, OutOfTimeError | ConflictError):
            run.log.failure("Drain not opened", cause, instance=each.instance_id, stage="confirm")
    if new[room:]:
        run.log.warning("Too many open drains", limit=MAX_OPEN_DRAINS, only_held=len(new[room:]))
        hold_unrecorded(run, new[room:])
    return not failures


def take_in_spot_warning(run: Invocation, ledger: Ledger, warning: SpotWarning) -> None:
    now, instance_id = run.clock.now(), warning.instance_id
    deadline = opening.spot_deadline(warning.issued_at, now)
    if deadline <= now:
        run.log.ignored("the Spot warning's two minutes are over", instance_id)
        return
    drain = ledger.drains.get(instance_id)
    if drain is None:
        group = next((each for each in run.groups.values() if instance_id in each.states), None)
        if group is None:
            reason = f"the instance is in no group of cluster {run.settings.cluster_name}"
            run.log.ignored(reason, instance_id)
            return
        drain = opening.open_drain(instance_id, group, run.settings, now)
    opening.add_spot_warning(drain, deadline, now)
    ledger.save(drain)


def take_in_command(run: Invocation, ledger: Ledger, command: Command) -> None:
    """The pass that follows saves the receipt, for which the operator's command waits."""
    drain = ledger.drains.get(command.instance_id)
    if drain is None:
        run.log.ignored(f"there is no open drain to {command.verb}", command.instance_id)
    else:
        apply_command(drain, command, run.clock.now())


def without_repeats(
    run: Invocation, ledger: Ledger, events: Sequence[HookEvent]
) -> list[HookEvent]:
    for event in events:
        if _is_held(ledger, event.instance_id):
            run.log.ignored("a drain is already open for the instance", event.instance_id)
    return [event for event in events if not _is_held(ledger, event.instance_id)]


def _is_held(ledger: Ledger, instance_id: str) -> bool:
    drain = ledger.drains.get(instance_id)
    return drain is not None and drain.hook is not None


def sweep(run: Invocation) -> dict[str, Waiting]:
    waiting = {}
    for group in run.groups.values():
        states = dict(group.states)
        if group.has_warm_pool:
            try:
                states |= run.runtime.autoscaling.warm_pool_states(group.name)
            except ApiError as error:
                run.log.failure("Warm pool not listed", error, group=group.name)
        for instance_id, state in states.items():
            if state in opening.WAITING_STATES:
                waiting[instance_id] = Waiting(instance_id, group, state)
    return waiting


def hold_unrecorded(run: Invocation, waiting: Sequence[Waiting]) -> None:
    """Heartbeats instances that cannot be given a record, so that they are not lost meanwhile."""
    for each, error in run.budget.each(lambda each: _open_hook(run, each), waiting):
        run.log.failure("Heartbeat failed", error, instance=each.instance_id)


def _confirm(run: Invocation, ledger: Ledger, waiting: Waiting) -> None:
    now, instance_id = run.clock.now(), waiting.instance_id
    hook = _open_hook(run, waiting)
    if hook is None:
        if waiting.announced:
            run.log.ignored("the lifecycle action is no longer open", instance_id)
        return
    if instance_id in ledger.unreadable:
        return
    drain = ledger.drains.get(instance_id)
    if drain is None:
        drain = opening.open_drain(instance_id, waiting.group, run.settings, now)
    opening.add_hook(drain, run.settings.hook_name, hook, waiting.state, now)
    ledger.save(drain)


def _open_hook(run: Invocation, waiting: Waiting) -> HookSettings | None:
    """Terminating:Wait may be another hook's doing. Only a heartbeat proves that ours is open."""
    autoscaling, group, name = run.runtime.autoscaling, waiting.group.name, run.settings.hook_name
    hook = run.memo.get(("hook", group), lambda: autoscaling.termination_hook(group, name))
    return hook if hook and autoscaling.heartbeat(group, name, waiting.instance_id) else None


def _state_in(event: HookEvent) -> str:
    if event.origin == "WarmPool":
        return opening.LEAVING_POOL
    return opening.RETURNING_TO_POOL if event.destination == "WarmPool" else ""
