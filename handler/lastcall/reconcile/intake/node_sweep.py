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
from lastcall.reconcile.intake.admission import add_cause, admit, save_unless_observed
from lastcall.reconcile.runtime.invocation import Invocation
from lastcall.reconcile.runtime.records import Records
from lastcall.reconcile.write.execute import reopen_now

_ACT_FOR = 3.0


def sweep_nodes(run: Invocation, records: Records) -> None:
    """Follows the autoscaler, and takes stray marks off. An API server that is down is no error."""
    if not run.settings.follow_autoscaler:
        return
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
        return
    ours = {node.instance_id: node for node in listed if node.instance_id in in_service}
    followed = {drain.instance_id for drain in records.all() if drain.departure.is_by_autoscaler}

    def act(key: str) -> None:
        node, group = ours.get(key), in_service[key]
        recorded = records.reminders.get(Recorded, key)
        if node is not None and marks.is_autoscalers(node):
            if key not in followed and not (
                recorded and recorded.by_autoscaler and run.policy(group).observes
            ):
                add_cause(run, records, key, group, CauseKind.AUTOSCALER, causes.by_autoscaler())
        elif recorded is not None and recorded.by_autoscaler:
            records.reminders.drop(recorded)  # It changed its mind, so a hook is another departure.
        elif (
            node is not None
            and _is_stray(run, records, key, node)
            and not run.policy(group).observes
        ):
            _reopen(run, records, key, group, node)

    marked = {key for key, node in ours.items() if node.taints or node.annotations}
    todo = in_service.keys() & (
        marked | {recorded.key for recorded in records.reminders.of(Recorded)}
    )
    for key, failure in run.writing.at_most(_ACT_FOR).each(act, sorted(todo)):
        run.report("Node not taken in or reopened", failure, instance=key)


def _reopen(run: Invocation, records: Records, key: str, group: Group, node: Node) -> None:
    """Takes our marks off. A detached pod needs the reopen stage, and so a called-off drain."""
    here = pods.pods_on(run.kube, node.name)
    if not any(pod.is_live and pod.detached for pod in here):
        plan = plan_reopening(key, node)
        plan.unannounce = plan_reattaching(here).unannounce
        reopen_now(run, plan)
        run.log.info("Node reopened", instance=key, node=node.name)
    elif drain := admit(run, records, key, group):
        causes.call_off(drain, "no drain accounts for its marks", run.clock.now())
        save_unless_observed(run, records, drain)


def _list(run: Invocation, instances: int) -> list[Node]:
    """The cordoned Nodes, or all if few: before 1.34 the autoscaler does not cordon by default."""
    runtime = run.runtime
    if instances <= nodes.FEW_NODES and not runtime.has_many_nodes:
        if (listed := nodes.list_if_few(run.kube)) is not None:
            return listed
        runtime.has_many_nodes = True
    return nodes.list_cordoned(run.kube)


def _is_stray(run: Invocation, records: Records, key: str, node: Node) -> bool:
    """Whether it has our marks, and no record accounts for them."""
    finished = (drain.instance_id for drain in run.news.finished)
    accounted_for = (records.drains, records.unfiled, records.unreadable, records.parked, finished)
    return (
        marks.MARKS_ANNOTATION in node.annotations
        and not any(key in keys for keys in accounted_for)
        and records.reminders.get(Recorded, key) is None
    )
