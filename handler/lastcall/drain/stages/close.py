"""The close stage: cordons, taints and labels the Node.

The label waits while it would itself cause an outage: see `drain/label.py`.
"""

from lastcall.drain import (
    balancers,
    failures,
    marks,
    pacing,
    replacements,
    residents,
    search,
    urgency,
)
from lastcall.drain.context import Context
from lastcall.drain.label import wait_before_label
from lastcall.drain.marks import Mark
from lastcall.drain.observed import Node, Source
from lastcall.drain.record import BlockerKind, CauseKind, Drain, Stage


def run(context: Context) -> None:
    drain, seen = context.drain, context.seen
    if Source.NODE in seen.unread and drain.labelled_at is None:
        context.wait_for_answer(Stage.CLOSE, seen.unread[Source.NODE])
    replacements.record_launch(context)
    if seen.node is not None and not _awaits_the_others(context):
        cordon(context, seen.node)
        if drain.is_emptying and drain.labelled_at is None and not wait_before_label(context):
            context.ask_for_mark(Stage.CLOSE, Mark.LABEL)
        _wait_for_new_node(context)


def _awaits_the_others(context: Context) -> bool:
    """Adds a blocker if the node need not go, and may be the last that takes pods. Says if so."""
    drain = context.drain
    is_unknown = context.seen.is_last_node is None and urgency.may_stand_by(drain, context.now)
    if is_unknown and drain.cordoned_at is None:
        context.wait_for_answer(Stage.CLOSE, "the other Nodes could not be listed", drain.due_from)
    return is_unknown and drain.cordoned_at is None


def _wait_for_new_node(context: Context) -> None:
    """In a refresh that terminates first, pods would go to old nodes, and have to move again."""
    drain, now = context.drain, context.now
    if drain.new_node_came or not any(judged.is_workload for judged in context.pods):
        return
    until = min(context.hold.started_at + context.settings.replacement_wait, context.hold.half_time)
    if context.seen.lacks_new_node and now < until and not (drain.forcing or drain.spot):
        text = "a new node of its group to be ready, so that its pods move only once"
        context.plan.wait(Stage.CLOSE, BlockerKind.NEW_NODE, drain.group, text, until)
        context.plan.look_by(min(until, pacing.poll(now, drain.started_at, least=2.0)))
    elif drain.hook is not None:
        drain.new_node_came = True


def cordon(context: Context, node: Node) -> None:
    """Asks for the marks that keep new pods away. These can do no harm, and never wait."""
    drain = context.drain
    notice_changes(drain, node, context.now)
    record_marks(drain, node, context.now)
    # With the hard taint, an updated DaemonSet's pod could not come back for hours.
    hard = Mark.CORDON in drain.failures
    wanted = {Mark.CORDON, Mark.TAINT if hard else Mark.SOFT_TAINT}
    is_autoscalers = drain.is_early and CauseKind.AUTOSCALER in drain.causes
    if drain.is_emptying and not is_autoscalers:
        wanted.add(Mark.NO_SCALE_DOWN)
    for mark in wanted - marks.marks_on(node):
        context.ask_for_mark(
            Stage.CLOSE, mark, wait=mark is Mark.CORDON and drain.cordoned_at is None
        )


def notice_changes(drain: Drain, node: Node, now: float) -> None:
    """Records what others have done to the Node's marks."""
    present = marks.marks_on(node)
    if drain.labelled_at is not None and Mark.LABEL not in present:
        drain.labelled_at = drain.excluded_at = None
        balancers.read_all_again(drain, now)
    if drain.labelled_at is None and drain.excluded_at is None:
        drain.excluded_at = marks.excluded_at(node, now)
    if Mark.TAINT not in present:
        drain.tainted_at = None
    if drain.cordoned_at is not None and not present & {Mark.CORDON, Mark.TAINT}:
        drain.cordoned_at = None
        residents.forget_residents(drain)
        ends = "end its drain" if drain.is_early else "cancel its termination"
        text = f"The node was reopened, which cannot {ends}. Closing it again"
        drain.note(now, text, "Reopened", warning=True)


def record_marks(drain: Drain, node: Node, now: float) -> None:
    """Records the marks that are in effect."""
    present, news = marks.marks_on(node), []
    for mark in present:
        failures.record_result(drain, mark, None, now)
    if drain.tainted_at is None and Mark.TAINT in present:
        drain.tainted_at = now
    if drain.cordoned_at is None and present & {Mark.CORDON, Mark.TAINT}:
        drain.cordoned_at = now
        news.append("cordoned")
    if drain.labelled_at is None and Mark.LABEL in present:
        drain.labelled_at = now
        news.append("excluded from load balancers")
        if now - (drain.scan.listed_at or now) > balancers.FRESH_FOR:
            search.restart(drain, now)
    if news:
        # One Event is enough for both, so it comes with the label.
        drain.note(now, f"Node {' and '.join(news)}", "Closed" if drain.labelled_at else "")
