"""Handles EC2's warnings about an instance: two-minute warnings and rebalance recommendations."""

from collections.abc import Sequence
from functools import partial

from lastcall.drain.departure import causes, opening
from lastcall.drain.groups import fleet
from lastcall.drain.model.reminders import GateLease, Interruption
from lastcall.drain.model.words import CauseKind
from lastcall.events import SPOT_NOTICE, Batch, Maintenance, Notice, Rebalance, SpotWarning
from lastcall.reconcile.intake.admission import add_cause, admit, save_unless_observed
from lastcall.reconcile.runtime.invocation import Invocation, Work
from lastcall.reconcile.runtime.records import Records


def take_in_warnings(
    run: Invocation, records: Records, warnings: Sequence[SpotWarning]
) -> tuple[SpotWarning, ...]:
    """Opens or shortens a drain for each two-minute warning. Returns the warnings to try again."""
    first = {warning.instance_id: warning for warning in reversed(warnings)}
    failures = run.each(Work.SPOT_WARNINGS, partial(_take_in_warning, run, records), first.values())
    return unexpired_warnings(run, [warning for warning, _ in failures])


def unexpired_warnings(run: Invocation, warnings: Sequence[SpotWarning]) -> tuple[SpotWarning, ...]:
    """The warnings whose two minutes still run. Each gets a time, so that no retry can move it."""
    return tuple(
        SpotWarning(warning.instance_id, deadline - SPOT_NOTICE)
        for warning in warnings
        if (deadline := opening.spot_deadline(warning.issued_at, run.now)) > run.now
    )


def take_in_notices(run: Invocation, records: Records, batch: Batch) -> tuple[Notice, ...]:
    """Handles rebalance recommendations and Health events. Returns the notices to try again."""
    if batch.of(Maintenance):
        run.runtime.owed.add(CauseKind.MAINTENANCE)
    latest = {notice.instance_id: notice for notice in batch.of(Rebalance)}
    failures = run.each(Work.REBALANCES, partial(_take_in_rebalance, run, records), latest.values())
    return tuple(notice for notice, _ in failures)


def _take_in_warning(run: Invocation, records: Records, warning: SpotWarning) -> None:
    now = run.now
    key = warning.instance_id
    deadline = opening.spot_deadline(warning.issued_at, now)
    if deadline <= now:
        run.log.ignored("the Spot warning's two minutes are over", key)
        return
    drain = records.drains.get(key)
    if drain is None:
        group = run.group_of(key)
        if group is None:
            run.log.ignored(_in_no_group(run), key)
            if run.settings.gate or records.reminders.get(GateLease, GateLease.KEY):
                records.reminders.keep(Interruption(key=key, expires_at=deadline))
        elif group.states[key] in fleet.PAST_ITS_HOOKS:
            run.log.ignored("the instance's lifecycle hooks have ended already", key)
        else:
            drain = admit(run, records, key, group)
    if drain:
        opening.end_early_phase(drain, None, run.settings, now)
        opening.add_spot_warning(drain, deadline, now)
        save_unless_observed(run, records, drain)


def _take_in_rebalance(run: Invocation, records: Records, notice: Rebalance) -> None:
    key = notice.instance_id
    group = run.group_of(key)
    cause = causes.by_rebalance(notice.issued_at, run.settings, run.now)
    if group is None:
        run.log.ignored(_in_no_group(run), key)
        text = f"Ignored a rebalance recommendation for {key}, because {_in_no_group(run)}"
        records.reminders.warn("another cluster's instance", text)
    elif causes.is_over(cause, run.now):
        run.log.ignored("the rebalance recommendation is older than LASTCALL_REBALANCE_WAIT", key)
    elif key in records.drains or group.states[key] in fleet.STAYING:
        add_cause(run, records, key, group, CauseKind.REBALANCE, cause)
    else:
        run.log.ignored("the instance is not in service", key)


def _in_no_group(run: Invocation) -> str:
    return f"the instance is in no group of cluster {run.settings.cluster_name}"
