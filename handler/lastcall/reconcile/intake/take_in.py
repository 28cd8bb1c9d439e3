"""Takes in a batch, in the order of what is most pressing."""

from contextlib import suppress

from lastcall.drain.departure.deadline import is_near_deadline
from lastcall.drain.model.reminders import Caution
from lastcall.drain.outcome.waits import blocked_since
from lastcall.errors import ApiError
from lastcall.events import Command, HookEvent, Ignored, SpotWarning, WakeUp
from lastcall.reconcile.intake import hooks
from lastcall.reconcile.intake.early import take_in_notices
from lastcall.reconcile.intake.evictions import take_in_evictions
from lastcall.reconcile.intake.hints import Hints
from lastcall.reconcile.intake.observed_evictions import end_observations, observe_evictions
from lastcall.reconcile.intake.orders import take_in_command
from lastcall.reconcile.intake.searches import call_off_unwanted
from lastcall.reconcile.intake.spot import take_in_warnings
from lastcall.reconcile.observe_mode import pass_unheld
from lastcall.reconcile.runtime.batch import Batch
from lastcall.reconcile.runtime.invocation import Invocation
from lastcall.reconcile.runtime.records import Records
from lastcall.reconcile.upkeep.launch_hook import take_in_launches

_BURST = 10
_RETRIES = 8  # If no instance is known to wait, the tick's sweep then takes over.


def take_in(run: Invocation, records: Records, batch: Batch) -> WakeUp:
    """Turns its events into drains, and returns what a wake-up must carry for another try."""
    for command in batch.of(Command):
        take_in_command(run, records, command)
    warnings = take_in_warnings(run, records, batch.of(SpotWarning))
    events = hooks.without_repeats(run, records, batch.of(HookEvent))
    if events or batch.is_tick or batch.failed_intakes or run.runtime.is_in_burst:
        hooks.take_in_hooks(run, records, events)
    hints = Hints(run, records, batch)
    retried = take_in_evictions(run, records, hints.held)
    run.runtime.is_in_burst = len(run.news.started) >= _BURST
    notices = take_in_notices(run, records, batch.notices)
    take_in_launches(run, records, batch)
    for event in batch.of(Ignored):
        records.reminders.warn(f"event {event.instance_id or ''}", f"Ignored: {event.reason}")
    if batch.is_tick:
        _on_tick(run, records)
    pass_unheld(run, records)
    hints.keep_only(retried + observe_evictions(run, records, hints.observed))
    failed = batch.failed_intakes + 1 if _must_sweep_again(run, batch) else 0
    return WakeUp(failed_intakes=failed, warnings=warnings, notices=tuple(notices))


def _must_sweep_again(run: Invocation, batch: Batch) -> bool:
    try:
        return run.owes_sweep and (batch.failed_intakes < _RETRIES or bool(run.groups))
    except ApiError:
        return False


def _on_tick(run: Invocation, records: Records) -> None:
    """Has every drain looked at, and counts those that need someone."""
    now = run.clock.now()
    records.reminders.drop_expired()
    call_off_unwanted(run, records)
    end_observations(run, records)
    for drain in records.all():
        records.look_now(drain)
        run.log.count("DrainsNearDeadline", is_near_deadline(drain, now))
        run.log.count("DrainsBlocked", blocked_since(drain, now) is not None)
    ages = [round(now - drain.started_at) for drain in records.all()]
    run.log.count("OpenDrains", len(ages))
    run.log.count("OldestDrainSeconds", max(ages, default=0))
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
