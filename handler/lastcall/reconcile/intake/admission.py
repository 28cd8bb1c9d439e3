"""Decides whether an instance needs a drain, and opens its record. All intake shares this."""

from lastcall.aws.ec2 import describe_instances
from lastcall.drain.departure import causes, opening
from lastcall.drain.groups.fleet import Mode, Policy
from lastcall.drain.model.observed import Group
from lastcall.drain.model.record import Cause, Drain
from lastcall.drain.model.reminders import Recorded
from lastcall.reconcile.runtime.invocation import Invocation, Work
from lastcall.reconcile.runtime.records import Records

MAX_OPEN_DRAINS = 1000  # The most that the benchmarks have tried.


def admit(run: Invocation, records: Records, instance_id: str, group: Group) -> Drain | None:
    """Finds or makes the instance's drain. None if the instance is to get no drain."""
    policy = run.policy(group)
    if known := records.drains.get(instance_id) or run.to_observe.get(instance_id):
        return known
    if policy.mode is Mode.OFF:
        run.log.ignored(f"the mode of group {group.name} is off", instance_id)
    elif is_recorded(run, records, instance_id, policy):
        run.log.ignored("the instance's departure is recorded already", instance_id)
    else:
        drain = opening.open_drain(instance_id, group, policy, run.now)
        if policy.observes:
            run.to_observe[instance_id] = drain
        return drain
    return None


def save_unless_observed(run: Invocation, records: Records, drain: Drain) -> None:
    """Saves the drain, and has its stages run soon. Observe mode's drains are not saved as open."""
    if run.to_observe.get(drain.instance_id) is not drain:
        records.look_now(drain)
        records.save(drain)


def is_recorded(run: Invocation, records: Records, instance_id: str, policy: Policy) -> bool:
    """Whether the instance's departure is in the history, so that it needs no other drain.

    An observation does not count once the group is enforced. Nor does a drain whose instance may
    be running again.
    """

    def dead_instances() -> set[str]:
        ids = [recorded.key for recorded in records.reminders.of(Recorded)]
        with run.reporting(Work.INSTANCES.failure):
            return {key for key, state in describe_instances(run.aws, ids).items() if state.is_dead}
        return set()

    known = records.reminders.get(Recorded, instance_id)
    if known is None or not policy.enforces:
        return known is not None
    return not known.observed and (
        run.now < known.leaves_by or instance_id in run.memo.get("dead", dead_instances)
    )


def add_cause(
    run: Invocation, records: Records, instance_id: str, group: Group, key: str, cause: Cause
) -> bool:
    """Adds a cause to the instance's drain, which is opened if needed. Returns whether it could."""
    if instance_id not in records.drains and len(records.drains) >= MAX_OPEN_DRAINS:
        run.log.warning("Too many open drains", limit=MAX_OPEN_DRAINS, instance=instance_id)
        return False
    if drain := admit(run, records, instance_id, group):
        causes.add(drain, key, cause, run.now)
        save_unless_observed(run, records, drain)
    return drain is not None
