"""The tick's one look at the Nodes: for cluster-autoscaler's taint, and for stray marks of ours."""

from lastcall.drain.departure import causes
from lastcall.drain.departure.closing import plan_reattaching, plan_reopening
from lastcall.drain.groups.fleet import IN_SERVICE
from lastcall.drain.model import marks
from lastcall.drain.model.cause_kinds import CauseKind
from lastcall.drain.model.observed import Group, Node
from lastcall.drain.model.policy import Mode
from lastcall.drain.model.reminders import Recorded
from lastcall.errors import LastcallError
from lastcall.kube import nodes, pods
from lastcall.reconcile.intake import hooks
from lastcall.reconcile.intake.early import add_cause
from lastcall.reconcile.runtime.invocation import Invocation
from lastcall.reconcile.runtime.records import Records
from lastcall.reconcile.write.execute import Executor

_ACT_FOR = 3.0


def sweep_nodes(run: Invocation, records: Records) -> bool:
    """Says whether a drain got a new cause. An API server that is down is no error here."""
    try:
        in_service = {
            key: group
            for group in run.groups.values()
            for key, state in group.states.items()
            if state == IN_SERVICE and run.policy(group).mode is not Mode.OFF
        }
        listed = _list(run, len(in_service)) if in_service else []
    except LastcallError as error:
        run.log.info("Nodes not listed, so the next tick tries again", reason=str(error))
        return False
    ours = {node.instance_id: node for node in listed if node.instance_id in in_service}
    before, were_open = _followed(records), set(records.drains)

    def act(key: str) -> None:
        node, group = ours.get(key), in_service[key]
        recorded = records.reminders.get(Recorded, key)
        if node is not None and marks.is_autoscalers(node):
            if key not in before and not (
                recorded and recorded.by_autoscaler and _observes(run, group)
            ):
                add_cause(run, records, key, group, CauseKind.AUTOSCALER, causes.by_autoscaler())
        elif recorded is not None and recorded.by_autoscaler:
            records.reminders.drop(recorded)  # It changed its mind, so a hook is another departure.
        elif node is not None and _is_stray(records, key, node) and not _observes(run, group):
            _reopen(run, records, key, group, node)

    marked = {key for key, node in ours.items() if node.taints or node.annotations}
    todo = in_service.keys() & (marked | {one.key for one in records.reminders.of(Recorded)})
    for key, failure in run.writing.at_most(_ACT_FOR).each(act, sorted(todo)):
        run.report("Node not taken in or reopened", failure, instance=key)
    return bool(_followed(records) - before or records.drains.keys() - were_open)


def _reopen(run: Invocation, records: Records, key: str, group: Group, node: Node) -> None:
    """A detached pod needs the reopen stage, so its node gets a drain that is called off."""
    here = pods.pods_on(run.kube, node.name)
    if not any(pod.is_live and pod.detached for pod in here):
        plan = plan_reopening(key, node)
        plan.unannounce = plan_reattaching(here).unannounce
        Executor(run, records).reopen(plan)
        run.log.info("Node reopened", instance=key, node=node.name)
    elif drain := hooks.begin(run, records, key, group):
        causes.call_off(drain, "no drain accounts for its marks", run.clock.now())
        hooks.save(records, drain)


def _list(run: Invocation, instances: int) -> list[Node]:
    """Before 1.34 the autoscaler does not cordon by default, so a small cluster is read whole."""
    runtime = run.runtime
    if instances <= nodes.FEW_NODES and not runtime.has_many_nodes:
        if (listed := nodes.list_if_few(run.kube)) is not None:
            return listed
        runtime.has_many_nodes = True
    return nodes.list_cordoned(run.kube)


def _followed(records: Records) -> set[str]:
    return {drain.instance_id for drain in records.all() if drain.departure.is_by_autoscaler}


def _observes(run: Invocation, group: Group) -> bool:
    return run.policy(group).observes


def _is_stray(records: Records, key: str, node: Node) -> bool:
    """Such as one that an earlier release drained for a new root volume."""
    finished = (drain.instance_id for drain in records.finished)
    accounted_for = (records.drains, records.unfiled, records.unreadable, records.parked, finished)
    return (
        marks.MARKS_ANNOTATION in node.annotations
        and not any(key in keys for keys in accounted_for)
        and records.reminders.get(Recorded, key) is None
    )
