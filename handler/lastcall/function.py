"""One invocation of the function: handle the events, make one pass, and queue a wake-up."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

from lastcall.aws.messaging import send
from lastcall.drain.balancers.memberships import has_left_all
from lastcall.drain.model import pacing
from lastcall.errors import ApiError, SettingsError
from lastcall.events import (
    Batch,
    Event,
    Ignored,
    LaunchEvent,
    Maintenance,
    Rebalance,
    SpotWarning,
    WakeUp,
)
from lastcall.messages import read_events
from lastcall.reconcile.intake import hooks
from lastcall.reconcile.intake.take_in import look_for_causes, take_in
from lastcall.reconcile.intake.warnings import unexpired_warnings
from lastcall.reconcile.observe_mode import release_and_observe
from lastcall.reconcile.one_pass import Pass
from lastcall.reconcile.read.balancers import survey_balancers
from lastcall.reconcile.runtime.invocation import USUAL_TIMEOUT, Invocation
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
_NEXT_TICK_BY = pacing.TICK + 10  # EventBridge's schedule is not exact.
_LONGEST_RETRY = 10.0
_MOST_NOTICES = 500  # In one wake-up, because SQS limits a message's size.


def start(
    variables: Mapping[str, str],
    runtime_for: Callable[[Settings], Runtime],
    payload: object,
    seconds_left: float,
) -> Runtime:
    """The runtime for these environment variables.

    If a setting is bad, this sends heartbeats and then raises SettingsError. The queue keeps the
    events, and delivers them again, until the setting is corrected.
    """
    try:
        return runtime_for(load_settings(variables))
    except SettingsError as error:
        settings, bad = usable_settings(variables)
        if settings and not all(isinstance(event, Ignored) for event in read_events(payload)):
            with _invocation(runtime_for(settings), seconds_left) as run:
                run.log.failure("Settings cannot be used, so nodes only get heartbeats", error)
                _only_send_heartbeats(run, can_record=not bad & {"table_name", "max_hold"})
        raise


def handle(runtime: Runtime, payload: object, seconds_left: float) -> None:
    """Handles one event, or one batch of events.

    A failed batch blocks the queue. So this raises only if a Spot warning or a notice would
    otherwise be lost.
    """
    with _invocation(runtime, seconds_left) as run:
        events = [
            event
            for event in read_events(payload, run.settings.gate_role_id)
            if _needs_a_pass(run, event)
        ]
        if not events:
            return
        batch = Batch(events)
        match payload:
            case {"Records": [*messages]}:
                run.is_behind = len(messages) >= _FULL_BATCH
        lifecycle.recall_heartbeats(run, batch)
        if batch.has_only_wake_ups and run.now < batch.due <= run.now + _NEXT_TICK_BY:
            warnings = batch.of(SpotWarning)
            wake_up = WakeUp(batch.due, batch.failed_intakes, warnings, notices=batch.notices)
        else:
            wake_up = _work(run, batch)
            run.report_unfinished()
        _come_back(run, wake_up)


def _work(run: Invocation, batch: Batch) -> WakeUp:
    """Does all the work that is due, most harmful to miss first. Returns the next wake-up."""
    run.log.count("Ticks", batch.is_tick)
    records = _read_journal(run)
    if records is None:
        return _wait_without_journal(run, batch)

    lifecycle.send_heartbeats(run, records)
    retry = take_in(run, records, batch)
    steer(run, records, batch)
    Pass(run, records).run()
    tell_gate(run, records)
    keep_up(run, records, batch)
    look_for_causes(run, records, batch)
    release_and_observe(run, records)
    announce(run)

    if batch.is_tick and not (run.news.finished or retry.failed_intakes or run.reading.spent):
        _prepare_for_the_next_drain(run, records)
    if retry.failed_intakes or retry.warnings:
        run.come_back_by(run.now + min(max(1, retry.failed_intakes), _LONGEST_RETRY))
    elif retry.notices:
        run.come_back_by(run.now + _LONGEST_RETRY)
    return replace(retry, due=run.due)


def _prepare_for_the_next_drain(run: Invocation, records: Records) -> None:
    """Uses a quiet tick to load libraries and to survey target groups, so that no node waits."""
    if not records.drains:
        run.runtime.warm_up()
    if all(drain.scan.done and has_left_all(drain, run.now) for drain in records.all()):
        survey_balancers(run)


@contextmanager
def _invocation(runtime: Runtime, seconds_left: float) -> Iterator[Invocation]:
    runtime.breaker.begin_invocation()
    runtime.aws.breaker = runtime.breaker
    try:
        yield Invocation(runtime, min(seconds_left, USUAL_TIMEOUT))
    finally:
        runtime.aws.breaker = None
        runtime.log.flush()


def _needs_a_pass(run: Invocation, event: Event) -> bool:
    """Whether the event starts any work. If not, the reason is logged."""
    settings = run.settings
    match event:
        case Ignored():
            run.log.ignored(event.reason, None)
            return event.matters
        case LaunchEvent() if event.hook != settings.launch_hook_name:
            reason = f"hook {event.hook!r} is not lastcall's hook ({settings.launch_hook_name})"
        case Rebalance() if settings.on_rebalance == "ignore":
            reason = "LASTCALL_ON_REBALANCE is ignore"
        case Maintenance() if not settings.follow_maintenance:
            reason = "LASTCALL_FOLLOW_MAINTENANCE is false"
        case _:
            return True
    run.log.ignored(reason, event.instance_id)
    return False


def _read_journal(run: Invocation) -> Records | None:
    with run.reporting("Journal not read"):
        return Records(run)
    return None


def _wait_without_journal(run: Invocation, batch: Batch) -> WakeUp:
    """Keeps every instance waiting. Without its record, no drain is known to be over."""
    warnings = unexpired_warnings(run, batch.of(SpotWarning))
    if hooks.heartbeat_all(run) or warnings or batch.notices:
        return WakeUp(run.now + _LONGEST_RETRY, 1, warnings, notices=batch.notices)
    return WakeUp(pacing.AT_THE_TICK)


def _only_send_heartbeats(run: Invocation, *, can_record: bool) -> None:
    """Sends heartbeats and, if possible, records when each drain began. No node is changed."""
    records = _read_journal(run) if can_record else None
    if records is None:
        hooks.heartbeat_all(run)
    else:
        lifecycle.send_heartbeats(run, records)
        hooks.take_in_hooks(run, records, [])
        run.to_observe.clear()  # A forecast with default values for the bad settings would mislead.
        release_and_observe(run, records)


def _come_back(run: Invocation, wake_up: WakeUp) -> None:
    """Waits for a moment and queues the wake-up, unless the next tick comes in time anyway."""
    now = run.now
    if wake_up.due > now + _NEXT_TICK_BY:
        return
    if not run.is_behind:
        run.clock.sleep(min(wake_up.due - now, _LONGEST_NAP, run.writing.until - now))
    notices = wake_up.notices[:_MOST_NOTICES]
    try:
        send(run.aws, run.settings, replace(wake_up, unrecorded=run.unrecorded, notices=notices))
    except ApiError as error:
        run.log.failure("Wake-up not sent, so the drains wait for the next tick", error)
        if wake_up.warnings or notices:
            raise
