"""What every way into a drain shares: the instance's group, and whether it needs a record."""

from lastcall.aws.ec2 import describe_instances
from lastcall.drain.departure import causes, opening
from lastcall.drain.model.observed import Group
from lastcall.drain.model.policy import Mode
from lastcall.drain.model.record import Cause, Drain
from lastcall.drain.model.reminders import Recorded
from lastcall.errors import ApiError
from lastcall.reconcile.runtime.invocation import Invocation
from lastcall.reconcile.runtime.records import Records

MAX_OPEN_DRAINS = 1000  # The most that the benchmarks have tried.


def group_of(run: Invocation, instance_id: str) -> Group | None:
    return next((group for group in run.groups.values() if instance_id in group.states), None)


def not_ours(run: Invocation) -> str:
    return f"the instance is in no group of cluster {run.settings.cluster_name}"


def admit(run: Invocation, records: Records, instance_id: str, group: Group) -> Drain | None:
    """Finds or makes the record of a departure that is announced early. None: it gets none."""
    mode = run.policy(group).mode
    if known := records.drains.get(instance_id) or run.unheld.to_observe.get(instance_id):
        return known
    if mode is Mode.OFF:
        run.log.ignored(f"the mode of group {group.name} is off", instance_id)
    elif is_recorded(run, records, instance_id, mode):
        run.log.ignored("the instance's departure is recorded already", instance_id)
    else:
        drain = opening.open_drain(instance_id, group, run.policy(group), run.clock.now())
        if mode is Mode.OBSERVE:
            run.unheld.to_observe[instance_id] = drain
        return drain
    return None


def save_unless_observed(run: Invocation, records: Records, drain: Drain) -> None:
    if run.unheld.to_observe.get(drain.instance_id) is not drain:
        records.look_now(drain)
        records.save(drain)


def is_recorded(run: Invocation, records: Records, instance_id: str, mode: Mode) -> bool:
    """Whether its departure is in the history, so that it needs no other drain.

    An observation does not count once the group is enforced. Nor does a drain whose instance may
    be running again.
    """
    known = records.reminders.get(Recorded, instance_id)
    if known is None or mode is not Mode.ENFORCE:
        return known is not None
    if known.observed:
        return False
    return run.clock.now() < known.leaves_by or instance_id in _recorded_and_dead(run, records)


def _recorded_and_dead(run: Invocation, records: Records) -> set[str]:
    def load() -> set[str]:
        ids = [recorded.key for recorded in records.reminders.of(Recorded)]
        try:
            found = describe_instances(run.runtime.aws, ids)
        except ApiError as error:
            run.report("Instances not described", error)
            return set()
        return {key for key, instance in found.items() if instance.is_dead}

    return run.memo.get("recorded and dead", load)


def add_cause(
    run: Invocation, records: Records, instance_id: str, group: Group, key: str, cause: Cause
) -> bool:
    """Gives the instance's drain the cause, or opens one for it. Says whether that was done."""
    if instance_id not in records.drains and len(records.drains) >= MAX_OPEN_DRAINS:
        run.log.warning("Too many open drains", limit=MAX_OPEN_DRAINS, instance=instance_id)
        return False
    drain = admit(run, records, instance_id, group)
    if drain is not None:
        causes.add(drain, key, cause, run.clock.now())
        save_unless_observed(run, records, drain)
    return drain is not None
