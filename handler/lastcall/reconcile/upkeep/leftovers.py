"""Gives detached pods back to their ReplicaSets, if their drain is over and their node stays."""

from lastcall.drain.departure.closing import plan_reattaching
from lastcall.drain.model.record import Leftover
from lastcall.kube.nodes import get_node
from lastcall.kube.pods import pods_on
from lastcall.reconcile.runtime.invocation import Invocation
from lastcall.reconcile.runtime.records import Records
from lastcall.reconcile.write.execute import reopen_now

_REATTACH_FOR = 2.0
_DEAD_WITHIN = 600.0  # By then, the Node of an instance that has left its group shows it.


def reattach_leftovers(run: Invocation, records: Records) -> None:
    """Gives them back once a node is known to stay. If it died, the successor would be lost."""

    def reattach(leftover: Leftover) -> None:
        node = get_node(run.kube, leftover.node)
        is_ours = node is not None and node.may_belong_to(leftover.instance_id)
        plan = plan_reattaching(pods_on(run.kube, leftover.node) if is_ours else ())
        if node is not None and plan.changes:
            if node.silent_since is not None or not _stays(run, leftover):
                return
            reopen_now(run, plan)
            run.log.info("Pods reattached", instance=leftover.instance_id, node=leftover.node)
        run.runtime.journal.remove_leftover(leftover.instance_id)

    todo = [
        leftover for leftover in records.leftovers if leftover.instance_id not in records.drains
    ]
    for leftover, error in run.reading.at_most(_REATTACH_FOR).each(reattach, todo):
        run.report("Pods not reattached", error, instance=leftover.instance_id, node=leftover.node)


def _stays(run: Invocation, leftover: Leftover) -> bool:
    for group in run.groups.values():
        if state := group.states.get(leftover.instance_id):
            return state in ("InService", "Standby") or "Retained" in state
    return run.clock.now() > leftover.released_at + _DEAD_WITHIN
