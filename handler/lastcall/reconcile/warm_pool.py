"""Reopens the Node of an instance that is back in service from a warm pool."""

from lastcall.drain.marks import reopen_patch
from lastcall.drain.record import Parked
from lastcall.errors import ApiError
from lastcall.kube.nodes import get_node, patch_node
from lastcall.reconcile.invocation import Invocation
from lastcall.reconcile.ledger import Ledger


def reopen_returned_nodes(run: Invocation, ledger: Ledger) -> None:
    def reopen(parked: Parked) -> None:
        node = get_node(run.kube, parked.node)
        if node and node.instance_id == parked.instance_id and (patch := reopen_patch(node)):
            patch_node(run.kube, node.name, patch)
            run.log.info("Node reopened", instance=parked.instance_id, node=node.name)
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
    for parked, error in run.budget.each(reopen, returned):
        run.log.failure("Node not reopened", error, instance=parked.instance_id, node=parked.node)
