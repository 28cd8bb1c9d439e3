"""Records which of our marks close the Node, and plans taking them off one that stays."""

from collections.abc import Iterable

from lastcall.drain.balancers import memberships, search
from lastcall.drain.model import failures, marks
from lastcall.drain.model.marks import MARKS_ANNOTATION, Mark
from lastcall.drain.model.observed import Node, Pod
from lastcall.drain.model.plan import Change, Plan, PodStep
from lastcall.drain.model.record import Drain
from lastcall.drain.outcome import tracking
from lastcall.drain.pods.verdicts import STOP_AT


def notice_changes(drain: Drain, node: Node, now: float) -> None:
    """Records what others have done to the Node's marks."""
    present = marks.marks_on(node)
    has_had_label = drain.closing.labelled_at is not None and not drain.closing.is_label_deferred
    if has_had_label and Mark.LABEL not in present:
        drain.closing.labelled_at = drain.closing.excluded_at = None
        memberships.read_all_again(drain, now)
    if drain.closing.labelled_at is None and drain.closing.excluded_at is None:
        drain.closing.excluded_at = marks.excluded_at(node, now)
    if Mark.TAINT not in present:
        drain.closing.tainted_at = None
    if drain.closing.cordoned_at is not None and not _is_closed(node):
        drain.closing.cordoned_at = None
        tracking.forget_residents(drain)
        ends = "end its drain" if drain.departure.can_be_called_off else "cancel its termination"
        text = f"The node was reopened, which cannot {ends}. Closing it again"
        if not drain.departure.sole_evictor:  # Whose own change of mind is reported as such.
            drain.note(now, text, "Reopened", warning=True)


def record_marks(drain: Drain, node: Node, now: float) -> None:
    """Records the marks that are in effect."""
    present, news = marks.marks_on(node), []
    for mark in present:
        failures.record_result(drain, mark, None, now)
    if drain.closing.tainted_at is None and Mark.TAINT in present:
        drain.closing.tainted_at = now
    if drain.closing.cordoned_at is None and _is_closed(node):
        drain.closing.cordoned_at = now
        news.append("cordoned")
    if Mark.LABEL in present and (
        drain.closing.labelled_at is None or drain.closing.is_label_deferred
    ):
        _begin_to_leave(drain, now, is_label_deferred=False)
        news.append("excluded from load balancers")
    if news:
        # One Event is enough for both, so it comes with the label.
        drain.note(now, f"Node {' and '.join(news)}", "Closed" if drain.closing.labelled_at else "")


def defer_label(drain: Drain, now: float) -> None:
    """Has the node deregistered first, and labelled afterwards."""
    _begin_to_leave(drain, now, is_label_deferred=True)
    text = "No node that stays shares its security groups, so it is labelled after it has left"
    drain.note(now, f"{text} its load balancers")


def _begin_to_leave(drain: Drain, now: float, *, is_label_deferred: bool) -> None:
    drain.closing.is_label_deferred = is_label_deferred
    if drain.closing.labelled_at is None:
        drain.closing.labelled_at = now
        if now - (drain.scan.listed_at or now) > memberships.FRESH_FOR:
            search.restart(drain, now)


def _is_closed(node: Node) -> bool:
    """Whether new pods are kept away."""
    return bool(marks.marks_on(node) & {Mark.CORDON, Mark.TAINT})


def plan_reopening(instance_id: str, node: Node | None) -> Plan:
    """Plans taking our marks off the Node, unless its name is another instance's by now."""
    if node is None or not node.may_belong_to(instance_id):
        return Plan()
    return Plan(node=node, reopen=MARKS_ANNOTATION in node.annotations)


def plan_reattaching(pods: Iterable[Pod]) -> Plan:
    """Plans giving detached pods back. Each ReplicaSet then removes the pod that is too many."""
    live = [pod for pod in pods if pod.is_live]
    return Plan(
        changes=[Change(PodStep.REATTACH, pod) for pod in live if pod.detached],
        unannounce=[pod for pod in live if STOP_AT in pod.annotations],
    )
