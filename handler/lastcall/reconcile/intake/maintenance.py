"""Keeps the drains for maintenance in step with what EC2 has scheduled."""

import hashlib
from collections.abc import Mapping, Set

from lastcall.aws.ec2 import scheduled_events
from lastcall.drain.departure import causes
from lastcall.drain.groups import fleet
from lastcall.drain.model.cause_kinds import CauseKind
from lastcall.drain.model.observed import Group, ScheduledEvent
from lastcall.drain.model.policy import Mode
from lastcall.drain.model.reminders import Scheduled
from lastcall.errors import ApiError, OutOfTimeError
from lastcall.reconcile.intake.admission import add_cause, save_unless_observed
from lastcall.reconcile.runtime.invocation import Invocation
from lastcall.reconcile.runtime.records import Records

_WORK_FOR = 3.0
_KEPT_FOR = 30 * 24 * 3600.0  # Past the start of its window.


def follow_maintenance(run: Invocation, records: Records) -> None:
    """Begins the drains whose time has come, and ends the others.

    If EC2 does not answer, what it last said holds.
    """
    try:
        groups = {
            key: group
            for group in run.groups.values()
            if run.settings.follow_maintenance and run.policy(group).mode is not Mode.OFF
            for key in group.states
        }
    except ApiError:
        return  # The tick's sweep reports it.
    listed = _list(run, records, groups)
    known = records.reminders.of(Scheduled)
    current = [
        scheduled
        for scheduled in (known if listed is None else listed)
        if scheduled.instance_id in groups
    ]
    current.sort(key=lambda scheduled: (scheduled.begun, scheduled.starts_at or 0.0))

    def follow(scheduled: Scheduled) -> None:
        _follow(run, records, scheduled, groups[scheduled.instance_id])

    limit = run.writing.at_most(_WORK_FOR)
    failures = limit.each(follow, current, workers=1)
    for scheduled, error in failures:
        run.report("Maintenance not taken in", error, instance=scheduled.instance_id)
    if any(isinstance(error, OutOfTimeError) for _, error in failures):
        run.runtime.owed.add(CauseKind.MAINTENANCE)
        run.come_back_by(run.clock.now())
    if listed is not None and not failures:  # So that a cause is never ended before its successor.
        _end_unlisted(run, records, {scheduled.key for scheduled in listed})


def _list(run: Invocation, records: Records, groups: Mapping[str, Group]) -> list[Scheduled] | None:
    """The maintenance of these instances. None if EC2 did not say."""
    try:
        events = scheduled_events(run.runtime.aws) if groups else []
    except ApiError as error:
        run.report("Scheduled maintenance not listed", error)
        return None
    now = run.clock.now()
    return [_reminder_of(event, records, now) for event in events if event.instance_id in groups]


def _reminder_of(event: ScheduledEvent, records: Records, now: float) -> Scheduled:
    """The one that is stored, unless the window has moved."""
    key = f"{event.instance_id}#{hashlib.sha256(event.id.encode()).hexdigest()[:16]}"
    known = records.reminders.get(Scheduled, key)
    if known and (known.starts_at, known.ends_at) == (event.starts_at, event.ends_at):
        return known
    return Scheduled(
        key=key,
        expires_at=max(now, event.starts_at or now) + _KEPT_FOR,
        instance_id=event.instance_id,
        event=event.id,
        code=event.code,
        starts_at=event.starts_at,
        ends_at=event.ends_at,
    )


def _follow(run: Invocation, records: Records, scheduled: Scheduled, group: Group) -> None:
    """Makes it a cause of its instance's drain for as long as it is near."""
    key, now = scheduled.instance_id, run.clock.now()
    hold, drain = run.policy(group).max_hold, records.drains.get(key)
    cause = causes.by_maintenance(scheduled, hold, now)
    observes = run.policy(group).observes
    is_dismissed = scheduled.dismissed or (drain is not None and scheduled.key in drain.dismissed)
    if causes.is_over(cause, now):
        scheduled.begun = True
        _end(run, records, key, scheduled.key, "the window has ended")
    elif now < causes.maintenance_drain_begins(scheduled, hold):
        scheduled.begun = False
        _end(run, records, key, scheduled.key, "AWS has put the maintenance off")
    elif observes and (scheduled.observed or drain is not None):
        scheduled.observed = True
    elif not is_dismissed and (drain is not None or group.states[key] in fleet.STAYING):
        scheduled.begun = add_cause(run, records, key, group, scheduled.key, cause)
        scheduled.observed |= observes and scheduled.begun
    records.reminders.keep(scheduled)


def _end_unlisted(run: Invocation, records: Records, listed: Set[str]) -> None:
    def end(pair: tuple[str, str]) -> None:
        _end(run, records, *pair, "AWS no longer has the maintenance scheduled")

    limit = run.writing.at_most(_WORK_FOR)
    ended = {
        (drain.instance_id, key)
        for drain in records.all()
        for key, cause in drain.causes.items()
        if cause.kind is CauseKind.MAINTENANCE and key not in listed
    }
    for (instance, _), error in limit.each(end, sorted(ended), workers=1):
        run.report("Maintenance not ended", error, instance=instance)
    stale = [
        scheduled for scheduled in records.reminders.of(Scheduled) if scheduled.key not in listed
    ]
    for _, error in limit.each(records.reminders.drop, stale):
        run.report("Reminder not removed", error)


def _end(run: Invocation, records: Records, instance_id: str, key: str, why: str) -> None:
    drain = records.drains.get(instance_id)
    if drain is not None and drain.outcome is None and key in drain.causes:
        causes.end(drain, key, why, run.clock.now())
        records.look_now(drain, at_instance=True)
        save_unless_observed(run, records, drain)
