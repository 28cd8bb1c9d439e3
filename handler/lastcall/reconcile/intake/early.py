"""Takes in the notices that come ahead of a departure."""

from collections.abc import Sequence
from functools import partial

from lastcall.drain.departure import causes
from lastcall.drain.groups import fleet
from lastcall.drain.model.cause_kinds import CauseKind
from lastcall.notices import Maintenance, Notice, Rebalance
from lastcall.reconcile.intake.admission import add_cause, group_of, not_ours
from lastcall.reconcile.runtime.invocation import Invocation
from lastcall.reconcile.runtime.records import Records

_TAKE_IN_FOR = 3.0


def take_in_notices(run: Invocation, records: Records, notices: Sequence[Notice]) -> list[Notice]:
    """Opens their drains, and returns those to try again. A Health event only has EC2 asked."""
    if any(isinstance(notice, Maintenance) for notice in notices):
        run.runtime.owed.add(CauseKind.MAINTENANCE)
    latest = {notice.instance_id: notice for notice in notices if isinstance(notice, Rebalance)}
    take_in = partial(_take_in_rebalance, run, records)
    failures = run.writing.at_most(_TAKE_IN_FOR).each(take_in, latest.values())
    for notice, error in failures:
        run.report("Notice not taken in", error, instance=notice.instance_id)
    return [notice for notice, _ in failures]


def _take_in_rebalance(run: Invocation, records: Records, notice: Rebalance) -> None:
    key, now = notice.instance_id, run.clock.now()
    group = group_of(run, key)
    cause = causes.by_rebalance(notice.issued_at, run.settings, now)
    if group is None:
        run.log.ignored(not_ours(run), key)
        text = f"Ignored a rebalance recommendation for {key}, as {not_ours(run)}"
        records.reminders.warn("another cluster's instance", text)
    elif causes.is_over(cause, now):
        run.log.ignored("the rebalance recommendation is older than LASTCALL_REBALANCE_WAIT", key)
    elif key in records.drains or group.states[key] in fleet.STAYING:
        add_cause(run, records, key, group, CauseKind.REBALANCE, cause)
    else:
        run.log.ignored("the instance is not in service", key)
