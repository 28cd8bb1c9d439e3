"""One invocation: take in, make one pass, come back."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

from lastcall.aws import queue
from lastcall.drain.model import pacing
from lastcall.errors import ApiError, SettingsError
from lastcall.events import (
    Event,
    Heartbeats,
    Ignored,
    LaunchEvent,
    SpotWarning,
    WakeUp,
    batch_size,
    read_events,
    write_wake_up,
)
from lastcall.notices import Maintenance, Rebalance
from lastcall.reconcile.intake import hooks
from lastcall.reconcile.intake.searches import look_for_causes
from lastcall.reconcile.intake.spot import still_in_time
from lastcall.reconcile.intake.take_in import take_in
from lastcall.reconcile.observe_mode import pass_unheld
from lastcall.reconcile.one_pass import Pass
from lastcall.reconcile.runtime.batch import Batch
from lastcall.reconcile.runtime.invocation import Invocation
from lastcall.reconcile.runtime.records import Records
from lastcall.reconcile.runtime.runtime import Runtime
from lastcall.reconcile.upkeep.keep_up import keep_up
from lastcall.reconcile.upkeep.steer import steer
from lastcall.reconcile.write import lifecycle
from lastcall.reconcile.write.announce import announce
from lastcall.reconcile.write.tell_gate import tell_gate
from lastcall.settings import Settings, load_settings, usable_settings

_FULL_BATCH = 10
_LONGEST_NAP = 3.0  # New events wait in the queue meanwhile.
_NEXT_TICK_BY = pacing.TICK + 10  # A schedule is not exact.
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
            with _invocation(runtime_for(settings), seconds_left) as run:
                run.log.failure("Settings cannot be used, so nodes only get heartbeats", error)
                _keep_waiting(run, can_record=not bad & {"table_name", "max_hold"})
        raise


def handle(runtime: Runtime, payload: object, seconds_left: float) -> None:
    """Handles one event or batch.

    Raises only if a warning or a notice would otherwise be lost: a failed batch blocks the queue.
    """
    with _invocation(runtime, seconds_left) as run:
        events = _worth_a_pass(run, read_events(payload, run.settings.gate_role_id))
        if not events:
            return
        batch, now = Batch(events), run.clock.now()
        run.is_behind = batch_size(payload) >= _FULL_BATCH
        _recall_heartbeats(run, batch.of(Heartbeats))
        if batch.has_only_wake_ups and now < batch.due <= now + _NEXT_TICK_BY:
            warnings, notices = tuple(batch.of(SpotWarning)), tuple(batch.notices)
            wake_up = WakeUp(batch.due, batch.failed_intakes, warnings, notices=notices)
        else:
            wake_up = _work(run, batch)
            run.report_unfinished()
        _come_back(run, wake_up, nap=not run.is_behind)


def _work(run: Invocation, batch: Batch) -> WakeUp:
    """Does all that is due, in order of harm, and returns the wake-up for the rest."""
    run.log.count("Ticks", batch.is_tick)
    try:
        records = Records(run)
    except ApiError as error:
        run.log.failure("Journal not read", error)
        return _wait_without_journal(run, batch)

    lifecycle.send_heartbeats(run, records)
    retry = take_in(run, records, batch)
    steer(run, records, batch)
    Pass(run, records).run()
    tell_gate(run, records)
    keep_up(run, records, batch)
    look_for_causes(run, records, batch)
    pass_unheld(run, records)
    announce(run)

    is_idle = not (records.drains or run.news.finished or retry.failed_intakes)
    if batch.is_tick and is_idle and not run.reading.spent:
        run.runtime.warm_up()
    if retry.failed_intakes or retry.warnings:
        run.come_back_by(run.clock.now() + min(max(1, retry.failed_intakes), _LONGEST_RETRY))
    elif retry.notices:
        run.come_back_by(run.clock.now() + _LONGEST_RETRY)
    return replace(retry, due=run.due)


@contextmanager
def _invocation(runtime: Runtime, seconds_left: float) -> Iterator[Invocation]:
    runtime.breaker.begin_invocation()
    runtime.aws.breaker = runtime.breaker
    try:
        yield Invocation(runtime, seconds_left)
    finally:
        runtime.aws.breaker = None
        runtime.log.flush()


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


def _recall_heartbeats(run: Invocation, carried: Sequence[Heartbeats]) -> None:
    """Adds those that a wake-up carries, as another Lambda environment may have sent them."""
    for beats in carried:
        known = run.runtime.unrecorded.get(beats.instance_id, beats)
        run.runtime.unrecorded[beats.instance_id] = Heartbeats(
            beats.instance_id,
            min(known.first_at, beats.first_at),
            max(known.last_at, beats.last_at),
        )


def _wait_without_journal(run: Invocation, batch: Batch) -> WakeUp:
    """Keeps every instance waiting. With no record of what was waited for, none may be released."""
    warnings = still_in_time(run, batch.of(SpotWarning))
    if not (_heartbeat_all(run) or warnings or batch.notices):
        return WakeUp(pacing.AT_THE_TICK)
    return WakeUp(run.clock.now() + _LONGEST_RETRY, 1, warnings, notices=tuple(batch.notices))


def _heartbeat_all(run: Invocation) -> bool:
    """Sends heartbeats by the cluster's and the hook's names alone. Says if any instance waits."""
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
        run.unheld.to_observe.clear()  # A forecast with stand-in settings would mislead.
        pass_unheld(run, records)


def _come_back(run: Invocation, wake_up: WakeUp, *, nap: bool) -> None:
    now = run.clock.now()
    if wake_up.due > now + _NEXT_TICK_BY:
        return
    if nap:
        run.clock.sleep(min(wake_up.due - now, _LONGEST_NAP, run.writing.until - now))
    wake_up = replace(
        wake_up,
        unrecorded=tuple(run.runtime.unrecorded.values()),
        notices=wake_up.notices[:_MOST_NOTICES],
    )
    try:
        queue.send(run.runtime.aws, run.settings, write_wake_up(wake_up))
    except ApiError as error:
        run.log.failure("Wake-up not sent, so the next tick goes on", error)
        if wake_up.warnings or wake_up.notices:
            raise
