"""Reopens the Node of an instance that is back in service from a warm pool."""

from lastcall.drain.record import Parked
from lastcall.drain.stages.reopen import plan_reopening
from lastcall.errors import ApiError
from lastcall.kube.nodes import get_node
from lastcall.reconcile.execute import Executor
from lastcall.reconcile.invocation import Invocation
from lastcall.reconcile.ledger import Ledger

_REOPEN_FOR = 2.0


def reopen_returned_nodes(run: Invocation, ledger: Ledger) -> None:
    def reopen(parked: Parked) -> None:
        plan = plan_reopening(parked.instance_id, get_node(run.kube, parked.node))
        Executor(run, ledger).reopen(plan)
        if plan.reopen:
            run.log.info("Node reopened", instance=parked.instance_id, node=parked.node)
        run.runtime.journal.unpark(parked.instance_id)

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
        and any(group.states.get(instance_id) == "InService" for group in groups)
    ]
    for parked, error in run.reading.at_most(_REOPEN_FOR).each(reopen, returned):
        run.report("Node not reopened", error, instance=parked.instance_id, node=parked.node)
