"""The confirm stage: whose instance this is, which Node it has, and how long it may be held."""

from lastcall.drain.context import Context
from lastcall.drain.departure import causes, due_time, evictions
from lastcall.drain.departure.opening import record_node
from lastcall.drain.model import failures
from lastcall.drain.model.departure import Phase
from lastcall.drain.model.observed import Source
from lastcall.drain.model.record import Drain
from lastcall.drain.model.words import Stage
from lastcall.drain.outcome import endings, slips, tracking, unverified


def run(context: Context) -> None:
    drain, seen = context.drain, context.seen
    _notice_power(drain, context.now)
    for source in Source:
        failures.record_result(drain, source, seen.unread.get(source), context.now)
    if Source.NODE not in seen.unread:
        record_node(drain, seen.node, context.now)
        causes.review(drain, seen.node, context.now)
        evictions.record_claim(drain, seen.claim, context.now)
        if (gate := drain.departure.last_gate) and seen.node:
            slips.notice_reboot(drain, gate, seen.node, context.now)
        if gate and not (seen.is_for_closing or Source.PODS in seen.unread):
            slips.notice(drain, gate, seen, context.now)
            evictions.review_asks(drain, gate, seen, context.now)
        evictions.review(drain, seen.node, context.settings, context.now)
    elif drain.node is None:
        context.wait(Stage.CONFIRM, context.answer(seen.unread[Source.NODE]))
    due_time.review(drain, seen, context.settings, context.now)


def follow_pods(context: Context) -> None:
    """Records what has become of the pods since the last look, before any stage moves one."""
    drain, seen, now = context.drain, context.seen, context.now
    if Source.PODS in seen.unread:
        return
    if context.departure.phase.moves_pods:
        unverified.notice_pods(drain, seen, context.pods, now)
    endings.compare(drain, seen, context.pods, now)
    tracking.track(drain, context.pods, now)


def _notice_power(drain: Drain, now: float) -> None:
    """Records what a stop took with it, and begins again after a start. The causes outlive both."""
    if drain.departure.phase is Phase.STOPPED and not drain.progress.was_stopped:
        drain.progress.was_stopped = True
        drain.note(now, "The instance was stopped")
        endings.end_with_instance(drain, now)
    elif drain.progress.was_stopped and not drain.instance.dead:
        drain.note(now, "The instance was started again")
        causes.renew_hold(drain, now)
        due_time.start_over(drain, now)
