"""Records when a Node was cordoned, tainted and labelled, and plans undoing that if it stays."""

from collections.abc import Iterable

from lastcall.drain.balancers import memberships, search
from lastcall.drain.model import marks, pacing
from lastcall.drain.model.marks import MARKS_ANNOTATION, Mark
from lastcall.drain.model.observed import Node, Pod
from lastcall.drain.model.plan import Change, Plan, PodStep
from lastcall.drain.model.record import Drain
from lastcall.drain.outcome import tracking
from lastcall.drain.pods.verdicts import STOP_AT

_KEEP_PODS_AWAY = {Mark.CORDON, Mark.TAINT}


def notice_changes(drain: Drain, node: Node, now: float) -> None:
    """Records what others have done to the Node's cordon, taint and exclusion label."""
    closing = drain.closing
    present = marks.marks_on(node)
    has_had_label = closing.labelled_at and not closing.is_label_deferred
    if has_had_label and Mark.LABEL not in present:
        closing.labelled_at = closing.excluded_at = None
        memberships.read_all_again(drain, now)
    if not closing.labelled_at and not closing.excluded_at:
        closing.excluded_at = marks.excluded_at(node, now)
    if Mark.TAINT not in present:
        closing.tainted_at = None
    if closing.cordoned_at and not present & _KEEP_PODS_AWAY:
        closing.cordoned_at = None
        tracking.forget_pods_at_cordon(drain)
        ends = "end its drain" if drain.departure.can_be_called_off else "cancel its termination"

        if not drain.departure.sole_evictor:  # Whose own change of mind is reported as such.
            drain.note(
                now,
                f"Someone uncordoned the node, which does not {ends}. Cordoning it again",
                "Reopened",
                warning=True,
            )


def record_marks(drain: Drain, node: Node, now: float) -> None:
    """Records since when the Node has been cordoned, tainted and excluded from load balancers."""
    closing = drain.closing
    present = marks.marks_on(node)
    news = []
    for mark in present:
        pacing.record_result(drain, mark, None, now)
    if not closing.tainted_at and Mark.TAINT in present:
        closing.tainted_at = now
    if not closing.cordoned_at and present & _KEEP_PODS_AWAY:
        closing.cordoned_at = now
        news.append("cordoned")
    if Mark.LABEL in present and (not closing.labelled_at or closing.is_label_deferred):
        _begin_to_leave(drain, now, is_label_deferred=False)
        news.append("excluded from load balancers")
    if news:
        # One Event is enough for both, so it comes with the label.
        drain.note(now, f"Node {' and '.join(news)}", "Closed" if closing.labelled_at else "")


def defer_label(drain: Drain, now: float) -> None:
    """Has the node deregistered from its load balancers before it gets the exclusion label."""
    _begin_to_leave(drain, now, is_label_deferred=True)
    drain.note(
        now,
        "No remaining node shares this node's security groups, "
        "so it gets the exclusion label only after it has left its load balancers",
    )


def _begin_to_leave(drain: Drain, now: float, *, is_label_deferred: bool) -> None:
    drain.closing.is_label_deferred = is_label_deferred
    if not drain.closing.labelled_at:
        drain.closing.labelled_at = now
        if now - (drain.scan.listed_at or now) > memberships.FRESH_FOR:
            search.restart(drain, now)


def plan_reopening(instance_id: str, node: Node | None) -> Plan:
    """Plans removing lastcall's cordon, taint and label, unless the Node is another instance's."""
    if not node or not node.may_belong_to(instance_id):
        return Plan()
    return Plan(node=node, reopen=MARKS_ANNOTATION in node.annotations)


def plan_reattaching(pods: Iterable[Pod]) -> Plan:
    """Plans giving detached pods back to their ReplicaSets, which then remove their extra pods."""
    live = [pod for pod in pods if pod.is_live]
    return Plan(
        changes=[Change(PodStep.REATTACH, pod) for pod in live if pod.detached],
        unannounce=[pod for pod in live if STOP_AT in pod.annotations],
    )
