"""Turns a batch of events into drains, most urgent first, and makes up for lost events."""

from collections.abc import Mapping, Set
from contextlib import suppress
from operator import attrgetter

from lastcall.aws.session import chunks
from lastcall.drain.departure import causes
from lastcall.drain.departure.deadline import is_near_deadline
from lastcall.drain.departure.opening import apply_command, is_stale
from lastcall.drain.model import pacing
from lastcall.drain.model.reminders import GateLease
from lastcall.drain.model.words import CauseKind
from lastcall.drain.outcome.progress import blocked_since
from lastcall.errors import ApiError
from lastcall.events import (
    Batch,
    Command,
    Event,
    Eviction,
    HintsLeft,
    HookEvent,
    Ignored,
    SpotWarning,
    WakeUp,
)
from lastcall.reconcile.intake import hooks
from lastcall.reconcile.intake.admission import admit, save_unless_observed
from lastcall.reconcile.intake.evictions import take_in_evictions
from lastcall.reconcile.intake.maintenance import follow_maintenance
from lastcall.reconcile.intake.node_sweep import sweep_nodes
from lastcall.reconcile.intake.observed_evictions import end_observations, observe_evictions
from lastcall.reconcile.intake.warnings import take_in_notices, take_in_warnings
from lastcall.reconcile.observe_mode import release_and_observe
from lastcall.reconcile.runtime.invocation import GROUPS_NOT_LISTED, Invocation, Work
from lastcall.reconcile.runtime.records import Records
from lastcall.reconcile.upkeep.launch_hook import take_in_launches
from lastcall.type_aliases import Json
from lastcall.verbs import Verb

_BURST = 10
_RETRIES = 8  # If no instance is known to wait, the tick's sweep then takes over.
_MOST_HINTS = 3000  # In one pass.
_CLOCKS_DIFFER_BY = 0.1
_RETRY_HINTS_AFTER = 10.0
# Each search is due after a tick, and is made once a pass leaves the time.
_SEARCHES = {CauseKind.MAINTENANCE: follow_maintenance, CauseKind.AUTOSCALER: sweep_nodes}


def take_in(run: Invocation, records: Records, batch: Batch) -> WakeUp:
    """Turns the batch's events into drains. Returns a wake-up with the events to try again."""
    for command in batch.of(Command):
        _take_in_command(run, records, command)
    warnings = take_in_warnings(run, records, batch.of(SpotWarning))
    events = hooks.without_repeats(run, records, batch.of(HookEvent))
    if events or batch.is_tick or batch.failed_intakes or run.runtime.is_in_burst:
        hooks.take_in_hooks(run, records, events)
    stored = _read_hints(run, records, batch)
    hints = [hint for hint in stored.values() if isinstance(hint, Eviction)]
    hints.sort(key=attrgetter("asked_at"))
    if len(hints) < len(stored):
        run.log.ignored("a hint in the journal cannot be read", None)
    again = take_in_evictions(run, records, [hint for hint in hints if not hint.observed_pod])
    run.runtime.is_in_burst = len(run.news.started) >= _BURST
    notices = take_in_notices(run, records, batch)
    with run.reporting(GROUPS_NOT_LISTED):
        take_in_launches(run, records, batch)
    for event in batch.of(Ignored):
        records.reminders.warn("event", f"Ignored: {event.reason}")
    if batch.is_tick:
        _on_tick(run, records)
    release_and_observe(run, records)
    again += observe_evictions(run, records, [hint for hint in hints if hint.observed_pod])
    _drop_hints(run, stored, set(again))
    failed = batch.failed_intakes + 1 if _must_sweep_again(run, batch) else 0
    return WakeUp(failed_intakes=failed, warnings=warnings, notices=notices)


def look_for_causes(run: Invocation, records: Records, batch: Batch) -> None:
    """Searches for the causes of a drain that no event is sure to announce.

    If a search changes any drain's causes, the next pass is due at once.
    """

    def all_causes() -> Json:
        return {
            drain.instance_id: {key: cause.deadline for key, cause in drain.causes.items()}
            for drain in records.all()
        }

    owed = run.runtime.owed
    if batch.is_tick:
        owed.update(_SEARCHES)
    before = all_causes()
    for kind, search in _SEARCHES.items():
        if kind in owed and not run.reading.spent:
            owed.remove(kind)
            with run.reporting(GROUPS_NOT_LISTED):
                search(run, records)
    if all_causes() != before:
        run.come_back_by(run.now)


def _take_in_command(run: Invocation, records: Records, command: Command) -> None:
    """Applies an operator's command to its drain. The operator waits for the saved receipt."""
    key = command.instance_id
    if command.verb == Verb.KEEP and not is_stale(command, run.now):
        with run.reporting("Command not handled", key):
            group = run.group_of(key)
            if group is None or not run.policy(group).enforces:
                run.log.ignored("the instance is in no group that lastcall enforces", key)
            elif drain := admit(run, records, key, group):
                apply_command(drain, command, run.now, run.policy(group).max_hold)
                save_unless_observed(run, records, drain)
    elif drain := records.drains.get(key):
        apply_command(drain, command, run.now)
        records.look_now(drain, at_instance=True)
    else:
        run.log.ignored(f"there is no open drain to {command.verb}", key)


def _read_hints(run: Invocation, records: Records, batch: Batch) -> dict[str, Event]:
    """The evictions that the gate has reported, by key. Each stays until a pass handles it."""
    if batch.of(HintsLeft):
        run.come_back_by(pacing.hints_announced_until(run.now) + _CLOCKS_DIFFER_BY)
    signs = batch.of(HintsLeft), batch.of(Eviction), records.reminders.of(GateLease)
    run.runtime.has_gate |= any(signs)
    with run.reporting("Hints not read"):
        for hint in batch.of(Eviction):  # Release 0.3.0 queued each hint.
            run.journal.leave_hint(hint)
        stored = run.journal.read_hints(_MOST_HINTS) if run.runtime.has_gate else {}
        run.is_behind |= len(stored) == _MOST_HINTS
        return stored
    run.is_behind = True
    return {}


def _drop_hints(run: Invocation, stored: Mapping[str, Event], again: Set[Eviction]) -> None:
    """Deletes the gate's eviction reports that were read, except for the ones to try again."""
    done = [
        key for key, hint in stored.items() if not (isinstance(hint, Eviction) and hint in again)
    ]
    run.each(Work.HINTS, run.journal.drop_hints, chunks(done, 25))
    if stored and run.is_behind:
        run.come_back_by(run.now)
    elif again:
        run.come_back_by(run.now + _RETRY_HINTS_AFTER)


def _must_sweep_again(run: Invocation, batch: Batch) -> bool:
    with suppress(ApiError):
        return run.owes_sweep and (batch.failed_intakes < _RETRIES or bool(run.groups))
    return False


def _on_tick(run: Invocation, records: Records) -> None:
    """The once-a-minute work: has every drain's stages run, and counts the drains for alarms."""
    now = run.now
    records.reminders.drop_expired()
    with run.reporting(GROUPS_NOT_LISTED):
        _call_off_unwanted(run, records)
        _check_mode_tags(run, records)
    end_observations(run, records)
    for drain in records.all():
        records.look_now(drain)
        run.log.count("DrainsNearDeadline", is_near_deadline(drain, now))
        run.log.count("DrainsBlocked", blocked_since(drain, now) is not None)
    ages = [round(now - drain.started_at) for drain in records.all()]
    run.log.count("OpenDrains", len(ages))
    run.log.count("OldestDrainSeconds", max(ages, default=0))


def _call_off_unwanted(run: Invocation, records: Records) -> None:
    """Ends the causes that the settings or a group's mode no longer allow."""
    for drain in records.all():
        if not drain.departure.can_be_called_off:
            continue
        group = run.groups.get(drain.group)
        for key, cause in list(drain.causes.items()):
            if group and not run.policy(group).enforces:
                causes.end(drain, key, f"the group's mode is now {run.policy(group).mode}", run.now)
            elif not cause.rules.is_enabled(run.settings):
                causes.end(drain, key, "the stack's settings have changed", run.now)


def _check_mode_tags(run: Invocation, records: Records) -> None:
    for group in run.groups.values():
        topic = f"mode {group.name}"
        problem = run.policy(group).bad_mode
        if not problem:
            records.reminders.drop_warning(topic)
        elif records.reminders.warn(topic, problem):
            run.log.count("TagsIgnored")
            run.log.warning("Tag ignored", reason=problem, group=group.name)
