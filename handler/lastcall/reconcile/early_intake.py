"""Starts the drains that come before any hook, and calls off those whose cause has gone."""

import hashlib
from collections.abc import Sequence

from lastcall.drain import causes
from lastcall.drain.modes import Mode, mode_of
from lastcall.drain.observed import Group
from lastcall.drain.record import Cause, CauseKind
from lastcall.drain.reminders import Scheduled
from lastcall.drain.stages import confirm
from lastcall.errors import ApiError
from lastcall.notices import Maintenance, Notice
from lastcall.reconcile import intake
from lastcall.reconcile.invocation import Invocation
from lastcall.reconcile.ledger import Ledger

_TAKE_IN_FOR = 3.0
_KEPT_FOR = 30 * 24 * 3600.0  # Past the start of its window.


def take_in_notices(run: Invocation, ledger: Ledger, notices: Sequence[Notice]) -> list[Notice]:
    """Returns those to try again. An instance's are taken in the order in which they came."""
    by_instance: dict[str, list[Notice]] = {}
    for notice in notices:
        by_instance.setdefault(notice.instance_id, []).append(notice)

    def take_in(some: list[Notice]) -> None:
        while some:
            _take_in(run, ledger, some[0])
            del some[0]

    for some, error in run.writing.at_most(_TAKE_IN_FOR).each(take_in, by_instance.values()):
        run.report("Notice not taken in", error, instance=some[0].instance_id)
    return [notice for some in by_instance.values() for notice in some]


def begin_due_maintenance(run: Invocation, ledger: Ledger) -> None:
    def consider(scheduled: Scheduled) -> None:
        group = intake.group_of(run, scheduled.instance_id)
        if group is None or not run.settings.follow_maintenance:
            ledger.reminders.drop(scheduled)
        else:
            _schedule(run, ledger, scheduled, group)

    todo = ledger.reminders.of(Scheduled)
    for scheduled, error in run.writing.at_most(_TAKE_IN_FOR).each(consider, todo, workers=1):
        run.report("Maintenance not taken in", error, instance=scheduled.instance_id)


def call_off_unwanted(run: Invocation, ledger: Ledger) -> None:
    """Ends the causes that the settings or a group's mode no longer allow."""
    settings, early = run.settings, [drain for drain in ledger.all() if drain.is_early]
    allowed = {
        CauseKind.AUTOSCALER: settings.follow_autoscaler,
        CauseKind.MAINTENANCE: settings.follow_maintenance,
        CauseKind.REBALANCE: settings.on_rebalance != "ignore",
    }
    try:
        groups = run.groups if early else {}
    except ApiError:
        return  # The sweep has reported it.
    for drain in early:
        mode = mode_of(groups[drain.group], settings) if drain.group in groups else Mode.ENFORCE
        for key, cause in list(drain.causes.items()):
            if mode is not Mode.ENFORCE:
                causes.end(drain, key, f"the group's mode is now {mode}", run.clock.now())
            elif not allowed.get(cause.kind, True):
                causes.end(drain, key, "the stack's settings have changed", run.clock.now())


def add_cause(
    run: Invocation, ledger: Ledger, instance_id: str, group: Group, key: str, cause: Cause
) -> None:
    if instance_id not in ledger.drains and len(ledger.drains) >= intake.MAX_OPEN_DRAINS:
        run.log.warning("Too many open drains", limit=intake.MAX_OPEN_DRAINS, instance=instance_id)
    elif drain := intake.begin(run, ledger, instance_id, group):
        causes.add(drain, key, cause, run.clock.now())
        intake.save(ledger, drain)


def _take_in(run: Invocation, ledger: Ledger, notice: Notice) -> None:
    key, settings, now = notice.instance_id, run.settings, run.clock.now()
    if isinstance(notice, Maintenance) and notice.closed:
        _close(run, ledger, _scheduled(notice, now), "AWS has closed the maintenance event")
        return
    group = intake.group_of(run, key)
    if group is None:
        what = notice.code if isinstance(notice, Maintenance) else "a rebalance recommendation"
        run.log.ignored(intake.not_ours(run), key)
        text = f"Ignored {what} for {key}, as {intake.not_ours(run)}"
        ledger.reminders.warn("another cluster's instance", text)
    elif isinstance(notice, Maintenance):
        _schedule(run, ledger, _scheduled(notice, now), group)
    elif causes.is_over(cause := causes.by_rebalance(notice.issued_at, settings, now), now):
        run.log.ignored("the rebalance recommendation is older than LASTCALL_REBALANCE_WAIT", key)
    else:
        add_cause(run, ledger, key, group, CauseKind.REBALANCE, cause)


def _scheduled(notice: Maintenance, now: float) -> Scheduled:
    digest = hashlib.sha256(notice.event.encode(errors="replace")).hexdigest()[:16]
    return Scheduled(
        key=f"{notice.instance_id}#{digest}",
        expires_at=max(now, notice.starts_at or now) + _KEPT_FOR,
        instance_id=notice.instance_id,
        event=notice.event,
        code=notice.code,
        starts_at=notice.starts_at,
        ends_at=notice.ends_at,
    )


def _schedule(run: Invocation, ledger: Ledger, scheduled: Scheduled, group: Group) -> None:
    """Until it is due, it is a reminder. From then on it is a cause of a drain."""
    now, hold = run.clock.now(), confirm.max_hold(group, run.settings)[0]
    cause = causes.by_maintenance(scheduled, hold, now)
    if causes.is_over(cause, now):
        _close(run, ledger, scheduled, "the window has ended")
    elif now < causes.maintenance_drain_begins(scheduled, hold):
        ledger.reminders.keep(scheduled)
        _end_cause(run, ledger, scheduled, "AWS has put the maintenance off")
    else:
        add_cause(run, ledger, scheduled.instance_id, group, scheduled.key, cause)
        ledger.reminders.drop(scheduled)


def _close(run: Invocation, ledger: Ledger, scheduled: Scheduled, why: str) -> None:
    is_known = ledger.reminders.get(Scheduled, scheduled.key) is not None
    ledger.reminders.drop(scheduled)
    if not _end_cause(run, ledger, scheduled, why) and not is_known:
        run.log.ignored(f"{why}, and no drain began for it", scheduled.instance_id)


def _end_cause(run: Invocation, ledger: Ledger, scheduled: Scheduled, why: str) -> bool:
    drain = ledger.drains.get(scheduled.instance_id)
    if drain is None or scheduled.key not in drain.causes:
        return False
    causes.end(drain, scheduled.key, why, run.clock.now())
    intake.save(ledger, drain)
    return True
