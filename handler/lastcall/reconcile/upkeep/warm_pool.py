"""Reopens the Node of an instance that is back from a warm pool, or with a new root volume."""

from lastcall.drain.departure.closing import plan_reopening
from lastcall.drain.model.record import Parked
from lastcall.errors import ApiError
from lastcall.kube.nodes import get_node
from lastcall.reconcile.runtime.invocation import Invocation
from lastcall.reconcile.runtime.records import Records
from lastcall.reconcile.write.execute import reopen_now
from lastcall.reconcile.write.register import register

_REOPEN_FOR = 2.0
# A launch hook waits for DaemonSets, which our taint would keep away.
_BACK = ("InService", "Pending:Wait")


def reopen_returned_nodes(run: Invocation, records: Records) -> None:
    def reopen(parked: Parked) -> None:
        plan = plan_reopening(parked.instance_id, get_node(run.kube, parked.node))
        reopen_now(run, plan)
        if plan.reopen:
            run.log.info("Node reopened", instance=parked.instance_id, node=parked.node)
        register(run, {} if run.settings.watch_only else parked.balancers)
        if run.settings.watch_only or not any(
            membership.taken_out for membership in parked.balancers.values()
        ):
            run.runtime.journal.unpark(parked.instance_id)
        else:
            run.runtime.journal.park(parked)

    if not records.parked:
        return
    try:
        groups = run.groups.values()
    except ApiError:
        return  # The sweep has reported it.
    returned = [
        parked
        for instance_id, parked in records.parked.items()
        if instance_id not in records.drains
        and any(group.states.get(instance_id) in _BACK for group in groups)
    ]
    for parked, error in run.reading.at_most(_REOPEN_FOR).each(reopen, returned):
        run.report("Node not reopened", error, instance=parked.instance_id, node=parked.node)
