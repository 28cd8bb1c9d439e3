"""One invocation: take in, make one pass, come back."""

from collections.abc import Sequence

from lastcall.aws import queue
from lastcall.drain import pacing
from lastcall.drain.deadline import is_near_deadline
from lastcall.drain.opening import SPOT_NOTICE, spot_deadline
from lastcall.errors import ApiError
from lastcall.events import (
    Command,
    Event,
    HookEvent,
    Ignored,
    SpotWarning,
    Tick,
    WakeUp,
    batch_size,
    read_events,
    write_wake_up,
)
from lastcall.reconcile import intake, lifecycle
from lastcall.reconcile.invocation import Invocation
from lastcall.reconcile.ledger import Ledger
from lastcall.reconcile.one_pass import Pass
from lastcall.reconcile.outcomes import announce_outcomes
from lastcall.reconcile.runtime import Runtime
from lastcall.reconcile.warm_pool import reopen_returned_nodes

_FULL_BATCH = 10
_LONGEST_NAP = 3.0  # New events wait in the queue meanwhile.
_NEXT_TICK_BY = pacing.TICK + 10  # A schedule is not exact.
_INTAKE_RETRIES = 8  # After these, the tick's sweep takes over.
_JOURNAL_RETRY = 10.0


def handle(runtime: Runtime, payload: object, seconds_left: float) -> None:
    """Raises only if a Spot warning would otherwise be lost: a failed batch blocks the queue."""
    run = Invocation(runtime, seconds_left)
    try:
        events = _worth_a_pass(run, read_events(payload))
        if not events:
            return
        wake_up = _merge([event for event in events if isinstance(event, WakeUp)])
        now = run.clock.now()
        only_wake_ups = all(isinstance(event, WakeUp) for event in events)
        if not (only_wake_ups and now < wake_up.due <= now + _NEXT_TICK_BY):
            wake_up = _work(run, events, wake_up)
        _come_back(run, wake_up, nap=batch_size(payload) < _FULL_BATCH)
    finally:
        run.log.flush()


def _worth_a_pass(run: Invocation, events: Sequence[Event]) -> list[Event]:
    kept: list[Event] = []
    for event in events:
        if isinstance(event, Ignored):
            run.log.ignored(event.reason, event.instance_id)
        elif isinstance(event, HookEvent) and event.hook != run.settings.hook_name:
            reason = f"hook {event.hook!r} is not ours ({run.settings.hook_name})"
            run.log.ignored(reason, event.instance_id)
        else:
            kept.append(event)
    return kept


def _merge(wake_ups: Sequence[WakeUp]) -> WakeUp:
    return WakeUp(
        due=min((each.due for each in wake_ups), default=0.0),
        failed_intakes=max((each.failed_intakes for each in wake_ups), default=0),
        warnings=tuple(warning for each in wake_ups for warning in each.warnings),
    )


def _work(run: Invocation, events: Sequence[Event], wake_up: WakeUp) -> WakeUp:
    tick = any(isinstance(event, Tick) for event in events)
    run.log.count("Ticks", tick)
    warnings = [*wake_up.warnings, *(each for each in events if isinstance(each, SpotWarning))]
    try:
        ledger = Ledger(run)
    except ApiError as error:
        run.log.failure("Journal not read", error)
        return _hold_without_journal(run, warnings)

    lifecycle.send_heartbeats(run, ledger)
    lifecycle.notice_closed_actions(run, ledger)

    hooks = intake.without_repeats(
        run, ledger, [each for each in events if isinstance(each, HookEvent)]
    )
    taken_in = True
    if tick or hooks or wake_up.failed_intakes:
        taken_in = intake.take_in_hooks(run, ledger, hooks)
    unheard = _take_in_warnings(run, ledger, warnings)
    for event in events:
        if isinstance(event, Command):
            intake.take_in_command(run, ledger, event)
    if tick:
        reopen_returned_nodes(run, ledger)
        now = run.clock.now()
        run.log.count(
            "DrainsNearDeadline", sum(is_near_deadline(each, now) for each in ledger.all())
        )

    due = Pass(run, ledger).run() if ledger.drains else pacing.AT_THE_TICK
    announce_outcomes(run, ledger.finished)
    failed = (
        0 if taken_in or wake_up.failed_intakes >= _INTAKE_RETRIES else wake_up.failed_intakes + 1
    )
    if failed or unheard:
        due = min(due, run.clock.now() + max(1, failed))
    return WakeUp(due, failed, unheard)


def _take_in_warnings(
    run: Invocation, ledger: Ledger, warnings: Sequence[SpotWarning]
) -> tuple[SpotWarning, ...]:
    """Returns the ones to try again."""
    unique = {warning.instance_id: warning for warning in reversed(warnings)}.values()
    failures = run.budget.each(lambda each: intake.take_in_spot_warning(run, ledger, each), unique)
    for warning, error in failures:
        run.log.failure("Spot warning not taken in", error, instance=warning.instance_id)
    return _still_in_time(run, [warning for warning, _ in failures])


def _still_in_time(run: Invocation, warnings: Sequence[SpotWarning]) -> tuple[SpotWarning, ...]:
    """Gives each a usable time, so that trying again neither moves its deadline nor lasts."""
    now = run.clock.now()
    return tuple(
        SpotWarning(warning.instance_id, deadline - SPOT_NOTICE)
        for warning in warnings
        if (deadline := spot_deadline(warning.issued_at, now)) > now
    )


def _hold_without_journal(run: Invocation, warnings: Sequence[SpotWarning]) -> WakeUp:
    """With no record of what was waited for, no node may be released. All are kept waiting."""
    unheard = _still_in_time(run, warnings)
    try:
        waiting = list(intake.sweep(run).values())
    except ApiError as error:
        run.log.failure("The cluster's groups could not be listed", error)
        waiting = []
    intake.hold_unrecorded(run, waiting)
    if not waiting and not unheard:
        return WakeUp(pacing.AT_THE_TICK)
    return WakeUp(run.clock.now() + _JOURNAL_RETRY, 1, unheard)


def _come_back(run: Invocation, wake_up: WakeUp, *, nap: bool) -> None:
    now = run.clock.now()
    if wake_up.due > now + _NEXT_TICK_BY:
        return
    if nap:
        run.clock.sleep(min(wake_up.due - now, _LONGEST_NAP, run.closing_budget.until - now))
    try:
        queue.send(run.runtime.aws, run.settings, write_wake_up(wake_up))
    except ApiError as error:
        run.log.failure("Wake-up not sent, so the next tick goes on", error)
        if wake_up.warnings:
            raise
