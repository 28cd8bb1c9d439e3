"""Looks for the causes that no event announces for sure, and ends those that are not wanted."""

from lastcall.drain.departure import causes
from lastcall.drain.model.cause_kinds import CauseKind
from lastcall.drain.model.policy import Mode
from lastcall.errors import ApiError
from lastcall.reconcile.intake.maintenance import follow_maintenance
from lastcall.reconcile.intake.node_sweep import sweep_nodes
from lastcall.reconcile.runtime.batch import Batch
from lastcall.reconcile.runtime.invocation import Invocation
from lastcall.reconcile.runtime.records import Records

# Each is owed after a tick, and is made once a pass leaves the time.
_SEARCHES = {CauseKind.MAINTENANCE: follow_maintenance, CauseKind.AUTOSCALER: sweep_nodes}


def look_for_causes(run: Invocation, records: Records, batch: Batch) -> None:
    """Makes the searches that are owed. Has the function come back at once if one has news."""
    owed = run.runtime.owed
    if batch.is_tick:
        owed.update(_SEARCHES)
    if not owed:
        return
    before = _causes(records)
    for kind, search in _SEARCHES.items():
        if kind in owed and not run.reading.spent:
            owed.remove(kind)
            search(run, records)
    if _causes(records) != before:
        run.come_back_by(run.clock.now())


def call_off_unwanted(run: Invocation, records: Records) -> None:
    """Ends the causes that the settings or a group's mode no longer allow."""
    early = [drain for drain in records.all() if drain.departure.can_be_called_off]
    try:
        groups = run.groups if early else {}
    except ApiError:
        return  # The sweep has reported it.
    for drain in early:
        mode = run.policy(groups[drain.group]).mode if drain.group in groups else Mode.ENFORCE
        for key, cause in list(drain.causes.items()):
            if mode is not Mode.ENFORCE:
                causes.end(drain, key, f"the group's mode is now {mode}", run.clock.now())
            elif not cause.rules.is_followed(run.settings):
                causes.end(drain, key, "the stack's settings have changed", run.clock.now())


def _causes(records: Records) -> dict[str, object]:
    return {
        drain.instance_id: {key: cause.deadline for key, cause in drain.causes.items()}
        for drain in records.all()
    }
