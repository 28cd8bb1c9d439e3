"""Keeps the drains for maintenance in step with the maintenance that EC2 has scheduled."""

from collections.abc import Mapping, Set
from functools import partial

from lastcall.aws.ec2 import scheduled_events
from lastcall.drain.departure import causes
from lastcall.drain.groups import fleet
from lastcall.drain.groups.fleet import Mode
from lastcall.drain.model.observed import Group
from lastcall.drain.model.record import Drain
from lastcall.drain.model.reminders import Scheduled
from lastcall.drain.model.words import CauseKind
from lastcall.errors import OutOfTimeError
from lastcall.reconcile.intake.admission import add_cause
from lastcall.reconcile.runtime.invocation import Invocation, Work
from lastcall.reconcile.runtime.records import Records


def follow_maintenance(run: Invocation, records: Records) -> None:
    """Begins a drain for each instance whose maintenance is near, and ends one if that changes.

    If EC2 does not answer, its last answer still holds.
    """
    groups = {
        key: group
        for group in run.groups.values()
        if run.settings.follow_maintenance and run.policy(group).mode is not Mode.OFF
        for key in group.states
    }
    known = records.reminders.of(Scheduled)
    is_listed = False
    with run.reporting("Scheduled maintenance not listed"):
        events = scheduled_events(run.aws, run.now) if groups else []
        known = [_as_stored(event, records) for event in events]
        is_listed = True
    current = [scheduled for scheduled in known if scheduled.instance_id in groups]
    current.sort(key=lambda scheduled: (scheduled.begun, scheduled.starts_at or 0.0))
    failures = run.each(Work.MAINTENANCE, partial(_follow, run, records, groups), current, 1)
    if any(isinstance(error, OutOfTimeError) for _, error in failures):
        run.runtime.owed.add(CauseKind.MAINTENANCE)
        run.come_back_by(run.now)
    if is_listed and not failures:  # So no cause ends before the cause that replaces it is added.
        _end_unlisted(run, records, {scheduled.key for scheduled in current})


def _as_stored(event: Scheduled, records: Records) -> Scheduled:
    """The journal's copy of a maintenance event, unless the event's window has moved since."""
    known = records.reminders.get(Scheduled, event.key)
    if known and known.starts_at == event.starts_at and known.ends_at == event.ends_at:
        return known
    return event


def _follow(
    run: Invocation, records: Records, groups: Mapping[str, Group], scheduled: Scheduled
) -> None:
    """Makes the maintenance a cause of its instance's drain, for as long as its window is near."""
    key = scheduled.instance_id
    group = groups[key]
    policy = run.policy(group)
    drain = records.drains.get(key)
    cause = causes.by_maintenance(scheduled, policy.max_hold, run.now)
    is_dismissed = scheduled.dismissed or (drain and scheduled.key in drain.dismissed)
    if causes.is_over(cause, run.now):
        scheduled.begun = True
        _end(run, records, drain, scheduled.key, "the window has ended")
    elif run.now < causes.maintenance_drain_begins(scheduled, policy.max_hold):
        scheduled.begun = False
        _end(run, records, drain, scheduled.key, "AWS has put the maintenance off")
    elif policy.observes and (scheduled.observed or drain):
        scheduled.observed = True
    elif not is_dismissed and (drain or group.states[key] in fleet.STAYING):
        scheduled.begun = add_cause(run, records, key, group, scheduled.key, cause)
        scheduled.observed |= policy.observes and scheduled.begun
    records.reminders.keep(scheduled)


def _end_unlisted(run: Invocation, records: Records, listed: Set[str]) -> None:
    """Ends the causes, and drops the reminders, of maintenance that EC2 no longer lists."""

    def end(drain: Drain) -> None:
        for key, cause in sorted(drain.causes.items()):
            if cause.kind is CauseKind.MAINTENANCE and key not in listed:
                _end(run, records, drain, key, "AWS no longer has the maintenance scheduled")

    run.each(Work.MAINTENANCE, end, [drain for drain in records.all() if drain.causes], 1)
    stale = [old for old in records.reminders.of(Scheduled) if old.key not in listed]
    run.each(Work.REMINDERS, records.reminders.drop, stale)


def _end(run: Invocation, records: Records, drain: Drain | None, key: str, why: str) -> None:
    if drain and drain.outcome is None and key in drain.causes:
        causes.end(drain, key, why, run.now)
        records.look_now(drain, at_instance=True)
        records.save(drain)
