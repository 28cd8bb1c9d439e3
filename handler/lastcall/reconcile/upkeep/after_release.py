"""The work that is left after a drain: reopening the node, detached pods, and timing outages."""

from contextlib import suppress

from lastcall.drain.departure.closing import plan_reattaching, plan_reopening
from lastcall.drain.model.record import Drain
from lastcall.drain.model.reminders import Leftover, Outage, Parked
from lastcall.drain.outcome import disruptions
from lastcall.drain.outcome.disruptions import open_outages
from lastcall.errors import ConflictError
from lastcall.kube.nodes import get_node
from lastcall.kube.pods import pods_in, pods_on
from lastcall.kube.services import selector_of
from lastcall.reconcile.runtime.invocation import Invocation, Work
from lastcall.reconcile.runtime.records import Records
from lastcall.reconcile.write.balancers import register
from lastcall.reconcile.write.execute import reopen_now

# A launch hook waits for DaemonSets, which lastcall's taint would keep away.
_BACK = ("InService", "Pending:Wait")
_DEAD_WITHIN = 600.0  # By then, the Node of an instance that has left its group shows that.


def reopen_returned_nodes(run: Invocation, records: Records) -> None:
    """Reopens the Node of each instance that is back from a warm pool, or has a new root volume."""

    def reopen(parked: Parked) -> None:
        plan = plan_reopening(parked.key, get_node(run.kube, parked.node))
        reopen_now(run, plan)
        if plan.reopen:
            run.log.info("Node reopened", instance=parked.key, node=parked.node)
        balancers = {} if run.settings.watch_only else parked.balancers
        register(run, balancers)
        if any(membership.taken_out for membership in balancers.values()):
            records.reminders.keep(parked)
        else:
            records.reminders.drop(parked)

    returned = [
        parked
        for parked in records.reminders.of(Parked)
        if parked.key not in records.drains and _state_of(run, parked.key) in _BACK
    ]
    run.each(Work.RETURNED_NODES, reopen, returned)


def reattach_leftovers(run: Invocation, records: Records) -> None:
    """Gives detached pods back to their ReplicaSets, once their node is known to stay.

    If the node then died, a pod's successor would already have been removed.
    """

    def reattach(leftover: Leftover) -> None:
        node = get_node(run.kube, leftover.node)
        if node and node.may_belong_to(leftover.key):
            plan = plan_reattaching(pods_on(run.kube, node.name))
            if plan.changes:
                if node.silent_since is not None or not _stays(run, leftover):
                    return
                reopen_now(run, plan)
                run.log.info("Pods reattached", instance=leftover.key, node=node.name)
        records.reminders.drop(leftover)

    leftovers = [left for left in records.reminders.of(Leftover) if left.key not in records.drains]
    run.each(Work.LEFTOVER_PODS, reattach, leftovers)


def follow_outages(run: Invocation, records: Records) -> None:
    """Records when each Service that a drain took down had a ready pod again.

    Once a minute is enough, because a pod shows when it became ready.
    """

    def follow(item: Drain | Outage) -> None:
        if isinstance(item, Drain):
            if _record_recoveries(run, item):
                with suppress(ConflictError):
                    records.save(item)
            return
        drain = run.journal.find_finished(item.key, item.started_at)
        if drain and _record_recoveries(run, drain):
            run.journal.add_to_history(drain)
        if not (drain and open_outages(drain)):
            records.reminders.drop(item)

    todo: list[Drain | Outage] = [
        *filter(open_outages, records.all()),
        *records.reminders.of(Outage),
    ]
    for _, error in run.limit(Work.OUTAGES).each(follow, todo):
        run.log.warning(Work.OUTAGES.failure, error=str(error))


def _record_recoveries(run: Invocation, drain: Drain) -> bool:
    """Looks at the Services that the drain took down. Returns whether any of them is back."""
    outages = open_outages(drain)
    for outage in outages:
        namespace, _, name = outage.service.partition("/")
        if selector := selector_of(run.kube, namespace, name):
            disruptions.record_recovery(
                drain, outage, pods_in(run.kube, namespace, selector), run.now
            )
    return outages != open_outages(drain)


def _stays(run: Invocation, leftover: Leftover) -> bool:
    if state := _state_of(run, leftover.key):
        return state in ("InService", "Standby") or "Retained" in state
    return run.now > leftover.released_at + _DEAD_WITHIN


def _state_of(run: Invocation, instance_id: str) -> str | None:
    group = run.group_of(instance_id)
    return group.states[instance_id] if group else None
