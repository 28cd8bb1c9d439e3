"""Turns hook events, and waiting instances whose events never came, into drains."""

from collections.abc import Sequence

from lastcall.drain.departure import opening
from lastcall.drain.groups import fleet
from lastcall.errors import ApiError, ConflictError
from lastcall.events import HookEvent
from lastcall.reconcile.intake import admission
from lastcall.reconcile.intake.admission import admit, is_recorded
from lastcall.reconcile.runtime.invocation import Invocation
from lastcall.reconcile.runtime.records import Records
from lastcall.reconcile.write import lifecycle
from lastcall.reconcile.write.lifecycle import Waiting

_CONFIRM_FOR = 5.0  # Of one pass. Drains that are open already need the rest.


def take_in_hooks(run: Invocation, records: Records, events: Sequence[HookEvent]) -> None:
    """Opens drains for these events and for the sweep's finds."""
    try:
        waiting = sweep(run)
    except ApiError as error:
        run.log.failure("The cluster's groups could not be listed", error)
        run.owes_sweep = True
        return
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
    room = max(0, admission.MAX_OPEN_DRAINS - len(held))
    new = []
    for key, instance in waiting.items():
        if _gets_no_hold(run, records, instance):
            _let_pass(run, records, instance)
        elif not _is_held(records, key):
            new.append(instance)
    readable = [instance for instance in new if instance.instance_id not in records.unreadable]
    # A Spot drain that gets its hook needs no more room.
    readable = sorted(
        lifecycle.longest_unheard_first(run, readable),
        key=lambda instance: instance.instance_id not in held,
    )
    room += sum(instance.instance_id in held for instance in readable)
    limit = run.writing.at_most(_CONFIRM_FOR)
    failures = limit.each(
        lambda instance: _confirm(run, records, instance, events), readable[:room]
    )
    for instance, cause in failures:
        if not isinstance(cause, ConflictError):
            run.report("Drain not opened", cause, instance=instance.instance_id, stage="confirm")
    if extra := readable[room:]:
        run.log.warning(
            "Too many open drains", limit=admission.MAX_OPEN_DRAINS, only_held=len(extra)
        )
    unreadable = [instance for instance in new if instance.instance_id in records.unreadable]
    lifecycle.heartbeat_unrecorded(run, extra + unreadable)
    run.owes_sweep |= bool(failures)


def _gets_no_hold(run: Invocation, records: Records, waiting: Waiting) -> bool:
    """Whether its group is not enforced, or its drain is over."""
    key, policy = waiting.instance_id, run.policy(waiting.group)
    if key in records.drains or key in records.unreadable:
        return False
    return not policy.enforces or is_recorded(run, records, key, policy.mode)


def _let_pass(run: Invocation, records: Records, waiting: Waiting) -> None:
    """Has the instance let go, and in observe mode its departure recorded."""
    key, policy = waiting.instance_id, run.policy(waiting.group)
    run.unheld.to_let_go[key] = waiting.group.name
    is_observed = policy.observes and waiting.state != fleet.LEAVING_POOL
    if is_observed and not is_recorded(run, records, key, policy.mode):
        admit(run, records, key, waiting.group)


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
                pool = run.runtime.autoscaling.warm_pool_states(group.name)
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
    heard_by = "event" if any(event.instance_id == instance_id for event in events) else "sweep"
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
