"""Reopens the Node of an instance that is back from a warm pool, or with a new root volume."""

from lastcall.drain.record import Parked
from lastcall.drain.stages.reopen import plan_reopening
from lastcall.errors import ApiError
from lastcall.kube.nodes import get_node
from lastcall.reconcile.execute import Executor
from lastcall.reconcile.invocation import Invocation
from lastcall.reconcile.ledger import Ledger
from lastcall.reconcile.register import register

_REOPEN_FOR = 2.0
# A launch hook waits for DaemonSets, which our taint would keep away.
_BACK = ("InService", "Pending:Wait")


def reopen_returned_nodes(run: Invocation, ledger: Ledger) -> None:
    def reopen(parked: Parked) -> None:
        plan = plan_reopening(parked.instance_id, get_node(run.kube, parked.node))
        Executor(run, ledger).reopen(plan)
        if plan.reopen:
            run.log.info("Node reopened", instance=parked.instance_id, node=parked.node)
        register(run, {} if run.settings.watch_only else parked.balancers)
        if run.settings.watch_only or not any(one.taken_out for one in parked.balancers.values()):
            run.runtime.journal.unpark(parked.instance_id)
        else:
            run.runtime.journal.park(parked)

    if not ledger.parked:
        return
    try:
        groups = run.groups.values()
    except ApiError:
        return  # The sweep has reported it.
    returned = [
        parked
        for instance_id, parked in ledger.parked.items()
        if instance_id not in ledger.drains
        and any(group.states.get(instance_id) in _BACK for group in groups)
    ]
    for parked, error in run.reading.at_most(_REOPEN_FOR).each(reopen, returned):
        run.report("Node not reopened", error, instance=parked.instance_id, node=parked.node)
