"""Turns events, and waiting instances whose events never came, into drains."""

from collections.abc import Sequence
from functools import partial

from lastcall.aws.ec2 import describe_instances
from lastcall.drain.departure import opening
from lastcall.drain.departure.commands import apply_command, is_stale
from lastcall.drain.groups import fleet
from lastcall.drain.model.observed import Group
from lastcall.drain.model.policy import Mode
from lastcall.drain.model.record import Drain
from lastcall.drain.model.reminders import Recorded
from lastcall.errors import ApiError, ConflictError
from lastcall.events import Command, HookEvent, SpotWarning, Verb
from lastcall.reconcile.runtime.invocation import Invocation
from lastcall.reconcile.runtime.records import Records
from lastcall.reconcile.write import lifecycle
from lastcall.reconcile.write.lifecycle import Waiting

MAX_OPEN_DRAINS = 1000  # The most that the benchmarks have tried.
_CONFIRM_FOR = 5.0  # Of one pass. Drains that are open already need the rest.
_PAST_ITS_HOOKS = ("Terminating:Proceed", "Terminated")


def take_in_hooks(run: Invocation, records: Records, events: Sequence[HookEvent]) -> bool:
    """Opens drains for these events and for the sweep's finds. False: some must be tried again."""
    try:
        waiting = sweep(run)
    except ApiError as error:
        run.log.failure("The cluster's groups could not be listed", error)
        return False
    for event in events:
        group, ours = run.groups.get(event.group), run.settings.hook_name
        if event.hook != ours and not (group and run.policy(group).observes):
            run.log.ignored(f"hook {event.hook!r} is not ours ({ours})", event.instance_id)
        elif group is not None:
            state = _state_in(event) or group.states.get(event.instance_id, "")
            waiting[event.instance_id] = Waiting(event.instance_id, group, state, announced=True)
        else:
            reason = f"group {event.group!r} is not one of cluster {run.settings.cluster_name}"
            run.log.ignored(reason, event.instance_id)

    held = records.drains.keys() | records.unreadable
    room = max(0, MAX_OPEN_DRAINS - len(held))
    new = [
        one
        for key, one in waiting.items()
        if not _is_held(records, key) and not _passes_unheld(run, records, one)
    ]
    readable = [one for one in new if one.instance_id not in records.unreadable]
    # A Spot drain that gets its hook needs no more room.
    readable = sorted(
        lifecycle.longest_unheard_first(run, readable), key=lambda one: one.instance_id not in held
    )
    room += sum(one.instance_id in held for one in readable)
    limit = run.writing.at_most(_CONFIRM_FOR)
    failures = limit.each(lambda one: _confirm(run, records, one, events), readable[:room])
    for instance, cause in failures:
        if not isinstance(cause, ConflictError):
            run.report("Drain not opened", cause, instance=instance.instance_id, stage="confirm")
    if extra := readable[room:]:
        run.log.warning("Too many open drains", limit=MAX_OPEN_DRAINS, only_held=len(extra))
    unreadable = [one for one in new if one.instance_id in records.unreadable]
    lifecycle.heartbeat_unrecorded(run, extra + unreadable)
    return not failures


def take_in_spot_warning(run: Invocation, records: Records, warning: SpotWarning) -> None:
    now, instance_id = run.clock.now(), warning.instance_id
    deadline = opening.spot_deadline(warning.issued_at, now)
    if deadline <= now:
        run.log.ignored("the Spot warning's two minutes are over", instance_id)
        return
    drain = records.drains.get(instance_id)
    if drain is None:
        group = group_of(run, instance_id)
        if group is None:
            run.log.ignored(not_ours(run), instance_id)
            return
        if group.states[instance_id] in _PAST_ITS_HOOKS:
            run.log.ignored("the instance's hooks are over already", instance_id)
            return
        drain = begin(run, records, instance_id, group)
    if drain is not None:
        opening.end_early_phase(drain, None, run.settings, now)
        opening.add_spot_warning(drain, deadline, now)
        save(records, drain)


def group_of(run: Invocation, instance_id: str) -> Group | None:
    return next((group for group in run.groups.values() if instance_id in group.states), None)


def not_ours(run: Invocation) -> str:
    return f"the instance is in no group of cluster {run.settings.cluster_name}"


def begin(run: Invocation, records: Records, instance_id: str, group: Group) -> Drain | None:
    """The record for a departure that is announced ahead of its hook. None: it gets none."""
    mode = run.policy(group).mode
    if known := records.drains.get(instance_id) or records.to_observe.get(instance_id):
        return known
    if mode is Mode.OFF:
        run.log.ignored(f"the mode of group {group.name} is off", instance_id)
    elif _is_recorded(run, records, instance_id, mode):
        run.log.ignored("the instance's departure is recorded already", instance_id)
    else:
        drain = opening.open_drain(instance_id, group, run.policy(group), run.clock.now())
        if mode is Mode.OBSERVE:
            records.to_observe[instance_id] = drain
        return drain
    return None


def save(records: Records, drain: Drain) -> None:
    if records.to_observe.get(drain.instance_id) is not drain:
        records.look_now(drain)
        records.save(drain)


def _is_recorded(run: Invocation, records: Records, instance_id: str, mode: Mode) -> bool:
    """Whether its departure is in the history, so that it needs no other drain.

    An observation does not count once the group is enforced. Nor does a drain whose instance may
    be running again.
    """
    known = records.reminders.get(Recorded, instance_id)
    if known is None or mode is not Mode.ENFORCE:
        return known is not None
    if known.observed:
        return False
    return run.clock.now() < known.leaves_by or instance_id in _recorded_and_dead(run, records)


def _recorded_and_dead(run: Invocation, records: Records) -> set[str]:
    def load() -> set[str]:
        ids = [recorded.key for recorded in records.reminders.of(Recorded)]
        try:
            found = run.call(
                "ec2", partial(describe_instances, run.runtime.aws, ids), can_wait=True
            )
        except ApiError as error:
            run.report("Instances not described", error)
            return set()
        return {key for key, instance in found.items() if instance.is_dead}

    return run.memo.get("recorded and dead", load)


def _passes_unheld(run: Invocation, records: Records, waiting: Waiting) -> bool:
    """Has an instance let go, if its group is not enforced or its drain is over. Says if so."""
    key, mode = waiting.instance_id, run.policy(waiting.group).mode
    is_recorded = _is_recorded(run, records, key, mode)
    if (
        key in records.drains
        or key in records.unreadable
        or (mode is Mode.ENFORCE and not is_recorded)
    ):
        return False
    records.to_let_go[key] = waiting.group.name
    if mode is Mode.OBSERVE and not is_recorded and waiting.state != fleet.LEAVING_POOL:
        begin(run, records, key, waiting.group)
    return True


def take_in_command(run: Invocation, records: Records, command: Command) -> None:
    """Applies it to its drain. The pass saves the receipt, for which the operator waits."""
    key, now = command.instance_id, run.clock.now()
    drain = records.drains.get(key)
    if command.verb == Verb.KEEP and not is_stale(command, now):
        _take_in_keep(run, records, command)
    elif drain is None:
        run.log.ignored(f"there is no open drain to {command.verb}", key)
    else:
        apply_command(drain, command, now)
        records.look_now(drain, at_instance=True)


def _take_in_keep(run: Invocation, records: Records, command: Command) -> None:
    key = command.instance_id
    try:
        group = group_of(run, key)
        if group is None or not run.policy(group).enforces:
            run.log.ignored("the instance is in no group that lastcall enforces", key)
        elif drain := begin(run, records, key, group):
            hold = run.policy(group).max_hold
            apply_command(drain, command, run.clock.now(), hold)
            save(records, drain)
    except ApiError as error:
        run.log.failure("Command not taken in", error, instance=key)


def without_repeats(
    run: Invocation, records: Records, events: Sequence[HookEvent]
) -> list[HookEvent]:
    for event in events:
        if _is_held(records, event.instance_id):
            run.log.ignored("a drain is already open for the instance", event.instance_id)
    return [event for event in events if not _is_held(records, event.instance_id)]


def _is_held(records: Records, instance_id: str) -> bool:
    drain = records.drains.get(instance_id)
    return drain is not None and drain.departure.is_held


def sweep(run: Invocation) -> dict[str, Waiting]:
    """The waiting instances of the cluster's groups, whether or not their events have come."""
    waiting = {}
    for group in run.groups.values():
        states = dict(group.states)
        if group.has_warm_pool:
            try:
                list_pool = partial(run.runtime.autoscaling.warm_pool_states, group.name)
                pool = run.call("autoscaling", list_pool)
                run.pooled |= {key: (group.name, state) for key, state in pool.items()}
                states |= pool
            except ApiError as error:
                run.log.failure("Warm pool not listed", error, group=group.name)
        for instance_id, state in states.items():
            if state in fleet.WAITING_STATES:
                waiting[instance_id] = Waiting(instance_id, group, state)
    for instance_id in run.runtime.unrecorded.keys() - waiting.keys():
        del run.runtime.unrecorded[instance_id]
    return waiting


def _confirm(
    run: Invocation, records: Records, waiting: Waiting, events: Sequence[HookEvent]
) -> None:
    now, instance_id = run.clock.now(), waiting.instance_id
    hook = lifecycle.prove_open(run, waiting)
    if hook is None:
        if waiting.announced:
            run.log.ignored("the lifecycle action is no longer open", instance_id)
        return
    drain = records.drains.get(instance_id)
    if drain is None:
        drain = opening.open_drain(instance_id, waiting.group, run.policy(waiting.group), now)
    held_since = run.runtime.unrecorded[instance_id].first_at
    opening.end_early_phase(drain, waiting.group, run.settings, now)
    heard_by = "event" if any(one.instance_id == instance_id for one in events) else "sweep"
    opening.add_hook(drain, run.settings.hook_name, hook, waiting.state, now, held_since, heard_by)
    records.look_now(drain, at_instance=True)
    records.save(drain)
    del run.runtime.unrecorded[instance_id]


def _state_in(event: HookEvent) -> str:
    if event.origin == "WarmPool":
        return fleet.LEAVING_POOL
    if event.destination == "AutoScalingGroup":
        return fleet.NEW_ROOT_VOLUME
    return fleet.RETURNING_TO_POOL if event.destination == "WarmPool" else ""
