"""Turns lifecycle hook events into drains, and also waiting instances whose events never came."""

from collections.abc import Sequence, Set
from functools import partial

from lastcall.drain.departure import opening
from lastcall.drain.groups import fleet
from lastcall.errors import ApiError, ConflictError
from lastcall.events import HookEvent
from lastcall.reconcile.intake import admission
from lastcall.reconcile.intake.admission import admit, is_recorded
from lastcall.reconcile.runtime.invocation import GROUPS_NOT_LISTED, Invocation, Work
from lastcall.reconcile.runtime.records import Records
from lastcall.reconcile.write import lifecycle
from lastcall.reconcile.write.lifecycle import Waiting


def take_in_hooks(run: Invocation, records: Records, events: Sequence[HookEvent]) -> None:
    """Opens a drain for each of these events, and for each other instance that waits."""
    try:
        waiting = _sweep(run)
    except ApiError as error:
        run.report(GROUPS_NOT_LISTED, error)
        run.owes_sweep = True
        return
    ours = run.settings.hook_name
    for event in events:
        key = event.instance_id
        group = run.groups.get(event.group)
        if event.hook != ours and not (group and run.policy(group).observes):
            run.log.ignored(f"hook {event.hook!r} is not lastcall's hook ({ours})", key)
        elif group:
            waiting[key] = Waiting(key, group, _state_in(event) or group.states.get(key, ""))
        else:
            reason = f"group {event.group!r} is not one of cluster {run.settings.cluster_name}"
            run.log.ignored(reason, key)

    new, unreadable = [], []
    for key, instance in waiting.items():
        if key in records.unreadable:
            unreadable.append(instance)
        elif _gets_no_hold(run, records, instance):
            _let_go(run, records, instance)
        elif not _is_held(records, key):
            new.append(instance)

    # An instance that has a drain already, such as after a Spot warning, needs no more room.
    new = lifecycle.longest_unheard_first(run, new)
    new.sort(key=lambda instance: instance.instance_id not in records.drains)
    room = max(0, admission.MAX_OPEN_DRAINS - len(records.drains) - len(records.unreadable))
    room += sum(instance.instance_id in records.drains for instance in new)
    announced = {event.instance_id for event in events}
    if run.each(Work.HOOKS, partial(_confirm, run, records, announced), new[:room]):
        run.owes_sweep = True
    if extra := new[room:]:
        run.log.warning(
            "Too many open drains", limit=admission.MAX_OPEN_DRAINS, only_held=len(extra)
        )
    lifecycle.heartbeat_unrecorded(run, extra + unreadable)


def heartbeat_all(run: Invocation) -> bool:
    """Sends heartbeats with no use of the journal. Returns whether any instance waits."""
    with run.reporting(GROUPS_NOT_LISTED):
        waiting = list(_sweep(run).values())
        lifecycle.heartbeat_unrecorded(run, waiting)
        return bool(waiting)
    return bool(run.unrecorded)


def without_repeats(
    run: Invocation, records: Records, events: Sequence[HookEvent]
) -> list[HookEvent]:
    """The hook events whose instances no drain holds yet. The other events are logged."""
    new = []
    for event in events:
        if _is_held(records, event.instance_id):
            run.log.ignored("a drain is already open for the instance", event.instance_id)
        else:
            new.append(event)
    return new


def _sweep(run: Invocation) -> dict[str, Waiting]:
    """The waiting instances of the cluster's groups, whether or not their events have come."""
    waiting = {}
    for group in run.groups.values():
        states = dict(group.states)
        if group.has_warm_pool:
            with run.reporting("Warm pool not listed", group.name):
                pool = run.autoscaling.warm_pool_states(group.name)
                run.pooled |= {key: (group.name, state) for key, state in pool.items()}
                states |= pool
        for key, state in states.items():
            if state in fleet.WAITING_STATES:
                waiting[key] = Waiting(key, group, state)
    for key in run.unrecorded.keys() - waiting.keys():
        del run.unrecorded[key]
    return waiting


def _gets_no_hold(run: Invocation, records: Records, waiting: Waiting) -> bool:
    """Whether the instance is not to be held: its mode is not `enforce`, or its drain is over."""
    policy = run.policy(waiting.group)
    return waiting.instance_id not in records.drains and (
        not policy.enforces or is_recorded(run, records, waiting.instance_id, policy)
    )


def _let_go(run: Invocation, records: Records, waiting: Waiting) -> None:
    """Has the instance's hook completed at once and, in observe mode, its departure recorded."""
    key = waiting.instance_id
    policy = run.policy(waiting.group)
    run.to_let_go[key] = waiting.group.name
    is_observed = policy.observes and waiting.state != fleet.LEAVING_POOL
    if is_observed and not is_recorded(run, records, key, policy):
        admit(run, records, key, waiting.group)


def _is_held(records: Records, instance_id: str) -> bool:
    return instance_id in records.drains and records.drains[instance_id].departure.is_held


def _confirm(run: Invocation, records: Records, announced: Set[str], waiting: Waiting) -> None:
    """Proves with a heartbeat that lastcall's own action is open, and gives the drain its hook."""
    now = run.now
    key, group, state = waiting
    hook = lifecycle.prove_open(run, waiting)
    if hook is None:
        if key in announced:
            run.log.ignored("the lifecycle action is no longer open", key)
        return
    drain = records.drains.get(key) or opening.open_drain(key, group, run.policy(group), now)
    held_since = run.unrecorded[key].first_at
    opening.end_early_phase(drain, group, run.settings, now)
    heard_by = "event" if key in announced else "sweep"
    opening.add_hook(drain, run.settings.hook_name, hook, state, now, held_since, heard_by)
    records.look_now(drain, at_instance=True)
    try:
        records.save(drain)
    except ConflictError:  # Another pass was quicker.
        run.owes_sweep = True
    else:
        del run.unrecorded[key]


def _state_in(event: HookEvent) -> str:
    """The lifecycle state that the event's origin and destination imply, if they imply any."""
    if event.origin == "WarmPool":
        return fleet.LEAVING_POOL
    states = {"AutoScalingGroup": fleet.NEW_ROOT_VOLUME, "WarmPool": fleet.RETURNING_TO_POOL}
    return states.get(event.destination, "")
