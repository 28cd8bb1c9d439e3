"""Lists the Nodes each minute, to find cluster-autoscaler's taint and lastcall's leftovers."""

from itertools import chain

from lastcall.drain.departure import causes
from lastcall.drain.departure.closing import plan_reattaching, plan_reopening
from lastcall.drain.groups import fleet
from lastcall.drain.groups.fleet import Mode
from lastcall.drain.model import marks
from lastcall.drain.model.observed import Group, Node
from lastcall.drain.model.reminders import Parked, Recorded
from lastcall.drain.model.words import CauseKind
from lastcall.errors import LastcallError
from lastcall.kube import nodes, pods
from lastcall.reconcile.intake.admission import add_cause, admit, save_unless_observed
from lastcall.reconcile.runtime.invocation import Invocation, Work
from lastcall.reconcile.runtime.records import Records
from lastcall.reconcile.write.execute import reopen_now


def sweep_nodes(run: Invocation, records: Records) -> None:
    """Opens a drain for each Node that cluster-autoscaler has tainted, and removes stray marks.

    An API server that is down does not count as an error here, because no instance waits.
    """
    if not run.settings.follow_autoscaler:
        return
    in_service = {
        key: group
        for group in run.groups.values()
        for key, state in group.states.items()
        if state == fleet.IN_SERVICE and run.policy(group).mode is not Mode.OFF
    }
    try:
        listed = _list(run, len(in_service)) if in_service else []
    except LastcallError as error:
        run.log.info("Nodes not listed, so the next tick tries again", reason=str(error))
        return
    ours = {node.instance_id: node for node in listed}

    def act(key: str) -> None:
        node = ours.get(key)
        group = in_service[key]
        observes = run.policy(group).observes
        drain = records.drains.get(key)
        recorded = records.reminders.get(Recorded, key)
        was_tainted = recorded and recorded.by_autoscaler
        if node and marks.is_autoscalers(node):
            if not (drain and drain.departure.is_by_autoscaler) and not (was_tainted and observes):
                add_cause(run, records, key, group, CauseKind.AUTOSCALER, causes.by_autoscaler())
        elif was_tainted:
            records.reminders.drop(recorded)  # The taint is gone, so a hook is another departure.
        elif node and not (recorded or observes) and _has_stray_marks(run, records, key, node):
            _reopen(run, records, key, group, node)

    marked = {key for key, node in ours.items() if node.taints or node.annotations}
    marked |= {recorded.key for recorded in records.reminders.of(Recorded)}
    run.each(Work.NODES, act, sorted(key for key in in_service if key in marked))


def _reopen(run: Invocation, records: Records, key: str, group: Group, node: Node) -> None:
    """Removes lastcall's marks.

    A detached pod needs the reopen stage, and so a called-off drain.
    """
    here = pods.pods_on(run.kube, node.name)
    if not any(pod.is_live and pod.detached for pod in here):
        plan = plan_reopening(key, node)
        plan.unannounce = plan_reattaching(here).unannounce
        reopen_now(run, plan)
        run.log.info("Node reopened", instance=key, node=node.name)
    elif drain := admit(run, records, key, group):
        causes.call_off(
            drain, "the Node has lastcall's cordon or taint, but no drain is open", run.now
        )
        save_unless_observed(run, records, drain)


def _list(run: Invocation, instances: int) -> list[Node]:
    """All Nodes if they are few, and otherwise the cordoned Nodes.

    The whole list is better, because before 1.34 cluster-autoscaler does not cordon by default.
    """
    if instances <= nodes.FEW_NODES and not run.runtime.has_many_nodes:
        if (listed := nodes.list_if_few(run.kube)) is not None:
            return listed
        run.runtime.has_many_nodes = True
    return nodes.list_cordoned(run.kube)


def _has_stray_marks(run: Invocation, records: Records, key: str, node: Node) -> bool:
    """Whether the Node has lastcall's cordon, taint or label, but no drain that explains it."""
    finished = (drain.instance_id for drain in run.news.finished)
    return (
        marks.MARKS_ANNOTATION in node.annotations
        and key not in chain(records.known, records.unreadable, finished)
        and not records.reminders.get(Parked, key)
    )
