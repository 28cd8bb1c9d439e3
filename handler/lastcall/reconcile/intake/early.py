"""Starts the drains that come before any hook, and calls off those whose cause has gone."""

from collections.abc import Sequence
from functools import partial

from lastcall.drain.departure import causes
from lastcall.drain.groups import fleet
from lastcall.drain.model.cause_kinds import CauseKind
from lastcall.drain.model.observed import Group
from lastcall.drain.model.policy import Mode, Policy
from lastcall.drain.model.record import Cause
from lastcall.errors import ApiError
from lastcall.notices import Maintenance, Notice, Rebalance
from lastcall.reconcile.intake import hooks
from lastcall.reconcile.runtime.invocation import Invocation
from lastcall.reconcile.runtime.records import Records

_TAKE_IN_FOR = 3.0


def take_in_notices(run: Invocation, records: Records, notices: Sequence[Notice]) -> list[Notice]:
    """Returns those to try again. A Health event only has EC2 asked what is scheduled."""
    run.runtime.owes_maintenance |= any(isinstance(notice, Maintenance) for notice in notices)
    latest = {notice.instance_id: notice for notice in notices if isinstance(notice, Rebalance)}
    take_in = partial(_take_in_rebalance, run, records)
    failures = run.writing.at_most(_TAKE_IN_FOR).each(take_in, latest.values())
    for notice, error in failures:
        run.report("Notice not taken in", error, instance=notice.instance_id)
    return [notice for notice, _ in failures]


def call_off_unwanted(run: Invocation, records: Records) -> None:
    """Ends the causes that the settings or a group's mode no longer allow."""
    settings, early = (
        run.settings,
        [drain for drain in records.all() if drain.departure.can_be_called_off],
    )
    try:
        groups = run.groups if early else {}
    except ApiError:
        return  # The sweep has reported it.
    for drain in early:
        mode = (
            Policy.of(groups[drain.group], settings).mode if drain.group in groups else Mode.ENFORCE
        )
        for key, cause in list(drain.causes.items()):
            if mode is not Mode.ENFORCE:
                causes.end(drain, key, f"the group's mode is now {mode}", run.clock.now())
            elif not cause.rules.is_followed(settings):
                causes.end(drain, key, "the stack's settings have changed", run.clock.now())


def add_cause(
    run: Invocation, records: Records, instance_id: str, group: Group, key: str, cause: Cause
) -> bool:
    """Gives the instance's drain the cause, or opens one for it. Says whether that was done."""
    if instance_id not in records.drains and len(records.drains) >= hooks.MAX_OPEN_DRAINS:
        run.log.warning("Too many open drains", limit=hooks.MAX_OPEN_DRAINS, instance=instance_id)
        return False
    drain = hooks.begin(run, records, instance_id, group)
    if drain is not None:
        causes.add(drain, key, cause, run.clock.now())
        hooks.save(records, drain)
    return drain is not None


def _take_in_rebalance(run: Invocation, records: Records, notice: Rebalance) -> None:
    key, now = notice.instance_id, run.clock.now()
    group = hooks.group_of(run, key)
    cause = causes.by_rebalance(notice.issued_at, run.settings, now)
    if group is None:
        run.log.ignored(hooks.not_ours(run), key)
        text = f"Ignored a rebalance recommendation for {key}, as {hooks.not_ours(run)}"
        records.reminders.warn("another cluster's instance", text)
    elif causes.is_over(cause, now):
        run.log.ignored("the rebalance recommendation is older than LASTCALL_REBALANCE_WAIT", key)
    elif key in records.drains or group.states[key] in fleet.STAYING:
        add_cause(run, records, key, group, CauseKind.REBALANCE, cause)
    else:
        run.log.ignored("the instance is not in service", key)
