"""Turns events, and waiting instances whose events never came, into drains."""

from collections.abc import Sequence
from functools import partial

from lastcall.drain.commands import apply_command
from lastcall.drain.stages import confirm
from lastcall.errors import ApiError, ConflictError
from lastcall.events import Command, HookEvent, SpotWarning
from lastcall.reconcile import lifecycle
from lastcall.reconcile.invocation import Invocation
from lastcall.reconcile.ledger import Ledger
from lastcall.reconcile.lifecycle import Waiting

MAX_OPEN_DRAINS = 1000  # The most that the benchmarks have tried.
_CONFIRM_FOR = 5.0  # Of one pass. Drains that are open already need the rest.


def take_in_hooks(run: Invocation, ledger: Ledger, events: Sequence[HookEvent]) -> bool:
    """Opens drains for these events and for the sweep's finds. False: some must be tried again."""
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

    held = ledger.drains.keys() | ledger.unreadable
    room = max(0, MAX_OPEN_DRAINS - len(held))
    new = [one for key, one in waiting.items() if not _is_held(ledger, key)]
    readable = [one for one in new if one.instance_id not in ledger.unreadable]
    # A Spot drain that gets its hook needs no more room.
    readable = sorted(
        lifecycle.longest_unheard_first(run, readable), key=lambda one: one.instance_id not in held
    )
    room += sum(one.instance_id in held for one in readable)
    limit = run.writing.at_most(_CONFIRM_FOR)
    failures = limit.each(lambda one: _confirm(run, ledger, one), readable[:room])
    for instance, cause in failures:
        if not isinstance(cause, ConflictError):
            run.report("Drain not opened", cause, instance=instance.instance_id, stage="confirm")
    if extra := readable[room:]:
        run.log.warning("Too many open drains", limit=MAX_OPEN_DRAINS, only_held=len(extra))
    unreadable = [one for one in new if one.instance_id in ledger.unreadable]
    lifecycle.heartbeat_unrecorded(run, extra + unreadable)
    return not failures


def take_in_spot_warning(run: Invocation, ledger: Ledger, warning: SpotWarning) -> None:
    now, instance_id = run.clock.now(), warning.instance_id
    deadline = confirm.spot_deadline(warning.issued_at, now)
    if deadline <= now:
        run.log.ignored("the Spot warning's two minutes are over", instance_id)
        return
    drain = ledger.drains.get(instance_id)
    if drain is None:
        group = next((one for one in run.groups.values() if instance_id in one.states), None)
        if group is None:
            reason = f"the instance is in no group of cluster {run.settings.cluster_name}"
            run.log.ignored(reason, instance_id)
            return
        drain = confirm.open_drain(instance_id, group, run.settings, now)
    confirm.add_spot_warning(drain, deadline, now)
    ledger.look_now(drain)
    ledger.save(drain)


def take_in_command(run: Invocation, ledger: Ledger, command: Command) -> None:
    """Applies it to its drain. The pass saves the receipt, for which the operator waits."""
    drain = ledger.drains.get(command.instance_id)
    if drain is None:
        run.log.ignored(f"there is no open drain to {command.verb}", command.instance_id)
    else:
        apply_command(drain, command, run.clock.now())
        ledger.look_now(drain)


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
    """The waiting instances of the cluster's groups, whether or not their events have come."""
    waiting = {}
    for group in run.groups.values():
        states = dict(group.states)
        if group.has_warm_pool:
            try:
                list_pool = partial(run.runtime.autoscaling.warm_pool_states, group.name)
                states |= run.call("autoscaling", list_pool)
            except ApiError as error:
                run.log.failure("Warm pool not listed", error, group=group.name)
        for instance_id, state in states.items():
            if state in confirm.WAITING_STATES:
                waiting[instance_id] = Waiting(instance_id, group, state)
    for instance_id in run.runtime.unrecorded.keys() - waiting.keys():
        del run.runtime.unrecorded[instance_id]
    return waiting


def _confirm(run: Invocation, ledger: Ledger, waiting: Waiting) -> None:
    now, instance_id = run.clock.now(), waiting.instance_id
    hook = lifecycle.prove_open(run, waiting)
    if hook is None:
        if waiting.announced:
            run.log.ignored("the lifecycle action is no longer open", instance_id)
        return
    drain = ledger.drains.get(instance_id)
    if drain is None:
        drain = confirm.open_drain(instance_id, waiting.group, run.settings, now)
    held_since = run.runtime.unrecorded[instance_id].first_at
    confirm.add_hook(drain, run.settings.hook_name, hook, waiting.state, now, held_since)
    ledger.save(drain)
    del run.runtime.unrecorded[instance_id]


def _state_in(event: HookEvent) -> str:
    if event.origin == "WarmPool":
        return confirm.LEAVING_POOL
    return confirm.RETURNING_TO_POOL if event.destination == "WarmPool" else ""
