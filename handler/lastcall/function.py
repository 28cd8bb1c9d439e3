"""One invocation: take in, make one pass, come back."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from lastcall.aws import queue
from lastcall.drain.departure.deadline import is_near_deadline
from lastcall.drain.departure.opening import spot_deadline
from lastcall.drain.model import pacing
from lastcall.drain.model.reminders import Caution, Launch
from lastcall.drain.model.words import BlockerKind
from lastcall.drain.outcome.waits import blocked_since
from lastcall.errors import ApiError, SettingsError
from lastcall.events import (
    Command,
    Event,
    Heartbeats,
    HookEvent,
    Ignored,
    LaunchEvent,
    RefreshEvent,
    SpotWarning,
    Tick,
    WakeUp,
    batch_size,
    read_events,
    write_wake_up,
)
from lastcall.notices import SPOT_NOTICE, Maintenance, Notice, Rebalance
from lastcall.reconcile.intake import early, hooks
from lastcall.reconcile.intake.maintenance import follow_maintenance
from lastcall.reconcile.intake.node_sweep import sweep_nodes
from lastcall.reconcile.observe_mode import pass_unheld
from lastcall.reconcile.one_pass import Pass
from lastcall.reconcile.runtime.invocation import Invocation
from lastcall.reconcile.runtime.records import Records
from lastcall.reconcile.runtime.runtime import Runtime
from lastcall.reconcile.upkeep import launch_hook
from lastcall.reconcile.upkeep.hook_watch import watch_hooks
from lastcall.reconcile.upkeep.leftovers import reattach_leftovers
from lastcall.reconcile.upkeep.steer import steer
from lastcall.reconcile.upkeep.warm_pool import reopen_returned_nodes
from lastcall.reconcile.write import lifecycle
from lastcall.reconcile.write.announce import announce_outcomes, announce_progress
from lastcall.settings import Settings, load_settings, usable_settings

_FULL_BATCH = 10
_LONGEST_NAP = 3.0  # New events wait in the queue meanwhile.
_NEXT_TICK_BY = pacing.TICK + 10  # A schedule is not exact.
_INTAKE_RETRIES = 8  # If no instance is known to wait, the tick's sweep then takes over.
_LONGEST_RETRY = 10.0
_MOST_NOTICES = 500  # In one wake-up, which SQS limits.


def start(
    variables: Mapping[str, str],
    runtime_for: Callable[[Settings], Runtime],
    payload: object,
    seconds_left: float,
) -> Runtime:
    """The runtime for these variables. Raises SettingsError, but only after the heartbeats.

    The queue then keeps the events, and delivers them again, until the settings are corrected.
    """
    try:
        return runtime_for(load_settings(variables))
    except SettingsError as error:
        settings, bad = usable_settings(variables)
        if settings and not all(isinstance(event, Ignored) for event in read_events(payload)):
            run = Invocation(runtime_for(settings), seconds_left)
            run.log.failure("Settings cannot be used, so nodes only get heartbeats", error)
            _keep_waiting(run, can_record=not bad & {"table_name", "max_hold"})
            run.log.flush()
        raise


def handle(runtime: Runtime, payload: object, seconds_left: float) -> None:
    """Handles one event or batch.

    Raises only if a warning or a notice would otherwise be lost: a failed batch blocks the queue.
    """
    run = Invocation(runtime, seconds_left)
    try:
        events = _worth_a_pass(run, read_events(payload))
        if not events:
            return
        wake_up = _merge([event for event in events if isinstance(event, WakeUp)])
        _recall_heartbeats(run, wake_up.unrecorded)
        now = run.clock.now()
        only_wake_ups = all(isinstance(event, WakeUp) for event in events)
        if not (only_wake_ups and now < wake_up.due <= now + _NEXT_TICK_BY):
            wake_up = _work(run, events, wake_up)
            run.report_unfinished()
        _come_back(run, wake_up, nap=batch_size(payload) < _FULL_BATCH)
    finally:
        run.log.flush()


def _worth_a_pass(run: Invocation, events: Sequence[Event]) -> list[Event]:
    kept: list[Event] = []
    for event in events:
        if isinstance(event, Ignored):
            run.log.ignored(event.reason, event.instance_id)
            kept += [event] * event.matters
        elif reason := _reason_to_ignore(run.settings, event):
            run.log.ignored(reason, getattr(event, "instance_id", None))
        else:
            kept.append(event)
    return kept


def _reason_to_ignore(settings: Settings, event: Event) -> str | None:
    if isinstance(event, LaunchEvent) and event.hook != settings.launch_hook_name:
        return f"hook {event.hook!r} is not ours ({settings.launch_hook_name})"
    if isinstance(event, Rebalance) and settings.on_rebalance == "ignore":
        return "LASTCALL_ON_REBALANCE is ignore"
    if isinstance(event, Maintenance) and not settings.follow_maintenance:
        return "LASTCALL_FOLLOW_MAINTENANCE is false"
    return None


def _merge(wake_ups: Sequence[WakeUp]) -> WakeUp:
    return WakeUp(
        due=min((wake_up.due for wake_up in wake_ups), default=0.0),
        failed_intakes=max((wake_up.failed_intakes for wake_up in wake_ups), default=0),
        warnings=tuple(warning for wake_up in wake_ups for warning in wake_up.warnings),
        notices=tuple(notice for wake_up in wake_ups for notice in wake_up.notices),
        unrecorded=tuple(beats for wake_up in wake_ups for beats in wake_up.unrecorded),
    )


def _recall_heartbeats(run: Invocation, carried: Sequence[Heartbeats]) -> None:
    """They may have been sent from another Lambda environment."""
    for beats in carried:
        known = run.runtime.unrecorded.get(beats.instance_id, beats)
        run.runtime.unrecorded[beats.instance_id] = Heartbeats(
            beats.instance_id,
            min(known.first_at, beats.first_at),
            max(known.last_at, beats.last_at),
        )


def _work(run: Invocation, events: Sequence[Event], wake_up: WakeUp) -> WakeUp:
    tick = any(isinstance(event, Tick) for event in events)
    run.log.count("Ticks", tick)
    warnings = [*wake_up.warnings, *(event for event in events if isinstance(event, SpotWarning))]
    notices = [*wake_up.notices, *(event for event in events if isinstance(event, Notice))]
    try:
        records = Records(run)
    except ApiError as error:
        run.log.failure("Journal not read", error)
        return _wait_without_journal(run, warnings, notices)

    lifecycle.send_heartbeats(run, records)
    for event in events:
        if isinstance(event, Command):
            hooks.take_in_command(run, records, event)
    unheard = _take_in_warnings(run, records, warnings)
    hook_events = [event for event in events if isinstance(event, HookEvent)]
    failed = _take_in_hooks(run, records, hook_events, wake_up.failed_intakes, tick=tick)
    notices = early.take_in_notices(run, records, notices)
    launches = [event for event in events if isinstance(event, LaunchEvent)]
    launch_hook.take_in_launches(run, records, launches, tick=tick)
    for event in events:
        if isinstance(event, Ignored):
            records.reminders.warn(f"event {event.instance_id or ''}", f"Ignored: {event.reason}")
    if tick:
        _on_tick(run, records)
    if not pass_unheld(run, records):
        failed = wake_up.failed_intakes + 1
    refreshed = [event.group for event in events if isinstance(event, RefreshEvent)]
    is_steering = steer(run, records, refreshed, tick=tick)

    due = Pass(run, records).run() if records.drains or records.unfiled else pacing.AT_THE_TICK
    due = min(due, _after_the_pass(run, records, tick=tick))
    if is_steering:
        due = min(due, run.clock.now() + 1)
    announce_progress(run, records.started, records.blocked)
    announce_outcomes(run, records.finished)
    if tick and not (records.drains or records.finished or failed or run.reading.spent):
        run.runtime.warm_up()
    if failed or unheard or notices:
        pause = max(1, failed) if failed or unheard else _LONGEST_RETRY
        due = min(due, run.clock.now() + min(pause, _LONGEST_RETRY))
    return WakeUp(due, failed, unheard, notices=tuple(notices[:_MOST_NOTICES]))


def _after_the_pass(run: Invocation, records: Records, *, tick: bool) -> float:
    """What no held instance is waiting for. Returns when to come back."""
    blockers = (blocker.kind for drain in records.all() for blocker in drain.blockers)
    if tick or records.reminders.of(Launch) or BlockerKind.NEW_NODE in blockers:
        reopen_returned_nodes(run, records)
    due = launch_hook.follow_launches(run, records)
    if tick:
        reattach_leftovers(run, records)
        with suppress(ApiError):  # The sweep has reported it.
            watch_hooks(run, records)
        run.runtime.owes_node_sweep = run.settings.follow_autoscaler
        run.runtime.owes_maintenance = True
    return run.clock.now() if _look_for_causes(run, records) else due


def _look_for_causes(run: Invocation, records: Records) -> bool:
    """Asks EC2 and the Nodes, if that is owed and there is time. Says whether to come back now."""
    runtime, has_news = run.runtime, False
    if runtime.owes_maintenance and not run.reading.spent:
        runtime.owes_maintenance = False
        has_news = follow_maintenance(run, records) or runtime.owes_maintenance
    if runtime.owes_node_sweep and not run.reading.spent:
        runtime.owes_node_sweep = False
        has_news |= sweep_nodes(run, records)
    pass_unheld(run, records)
    return has_news


def _take_in_hooks(
    run: Invocation, records: Records, events: Sequence[HookEvent], failed: int, *, tick: bool
) -> int:
    """Returns how many times in a row that has now failed, or 0 if it need not be tried again."""
    events = hooks.without_repeats(run, records, events)
    if not (tick or events or failed) or hooks.take_in_hooks(run, records, events):
        return 0
    try:
        some_wait = bool(run.groups)
    except ApiError:
        some_wait = False
    return failed + 1 if some_wait or failed < _INTAKE_RETRIES else 0


def _on_tick(run: Invocation, records: Records) -> None:
    now = run.clock.now()
    records.reminders.drop_expired()
    early.call_off_unwanted(run, records)
    for drain in records.all():
        records.look_now(drain)
        run.log.count("DrainsNearDeadline", is_near_deadline(drain, now))
        run.log.count("DrainsBlocked", blocked_since(drain, now) is not None)
    with suppress(ApiError):  # The sweep has reported it.
        _check_mode_tags(run, records)


def _check_mode_tags(run: Invocation, records: Records) -> None:
    for group in run.groups.values():
        topic, problem = f"mode {group.name}", run.policy(group).bad_mode
        if not problem:
            records.reminders.drop(records.reminders.get(Caution, topic))
        elif records.reminders.warn(topic, problem):
            run.log.count("TagsIgnored")
            run.log.warning("Tag ignored", reason=problem, group=group.name)


def _take_in_warnings(
    run: Invocation, records: Records, warnings: Sequence[SpotWarning]
) -> tuple[SpotWarning, ...]:
    """Opens or shortens their drains, and returns the ones to try again."""
    unique = {warning.instance_id: warning for warning in reversed(warnings)}.values()
    failures = run.writing.each(lambda one: hooks.take_in_spot_warning(run, records, one), unique)
    for warning, error in failures:
        run.log.failure("Spot warning not taken in", error, instance=warning.instance_id)
    return _still_in_time(run, [warning for warning, _ in failures])


def _still_in_time(run: Invocation, warnings: Sequence[SpotWarning]) -> tuple[SpotWarning, ...]:
    """The warnings that have not expired, each with a fixed time so that a retry cannot move it."""
    now = run.clock.now()
    return tuple(
        SpotWarning(warning.instance_id, deadline - SPOT_NOTICE)
        for warning in warnings
        if (deadline := spot_deadline(warning.issued_at, now)) > now
    )


def _wait_without_journal(
    run: Invocation, warnings: Sequence[SpotWarning], notices: Sequence[Notice]
) -> WakeUp:
    """Keeps every instance waiting. With no record of what was waited for, none may be released."""
    unheard = _still_in_time(run, warnings)
    if not (_heartbeat_all(run) or unheard or notices):
        return WakeUp(pacing.AT_THE_TICK)
    return WakeUp(run.clock.now() + _LONGEST_RETRY, 1, unheard, notices=(*notices[:_MOST_NOTICES],))


def _heartbeat_all(run: Invocation) -> bool:
    """Needs only the cluster's and the hook's names. Returns whether any instance waits."""
    try:
        waiting = list(hooks.sweep(run).values())
    except ApiError as error:
        run.log.failure("The cluster's groups could not be listed", error)
        return bool(run.runtime.unrecorded)
    lifecycle.heartbeat_unrecorded(run, waiting)
    return bool(waiting)


def _keep_waiting(run: Invocation, *, can_record: bool) -> None:
    """Sends heartbeats and, if it can, records when each drain began. It touches no node."""
    try:
        records = Records(run) if can_record else None
    except ApiError as error:
        run.log.failure("Journal not read", error)
        records = None
    if records is None:
        _heartbeat_all(run)
    else:
        lifecycle.send_heartbeats(run, records)
        hooks.take_in_hooks(run, records, [])
        records.to_observe.clear()  # A forecast with stand-in settings would mislead.
        pass_unheld(run, records)


def _come_back(run: Invocation, wake_up: WakeUp, *, nap: bool) -> None:
    now = run.clock.now()
    if wake_up.due > now + _NEXT_TICK_BY:
        return
    if nap:
        run.clock.sleep(min(wake_up.due - now, _LONGEST_NAP, run.writing.until - now))
    wake_up = replace(wake_up, unrecorded=tuple(run.runtime.unrecorded.values()))
    try:
        queue.send(run.runtime.aws, run.settings, write_wake_up(wake_up))
    except ApiError as error:
        run.log.failure("Wake-up not sent, so the next tick goes on", error)
        if wake_up.warnings or wake_up.notices:
            raise
