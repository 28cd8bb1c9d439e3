"""The confirm stage: whose instance this is, which Node it has, and how long it may be held."""

from lastcall.drain.context import Context
from lastcall.drain.departure import causes, due_time, evictions
from lastcall.drain.departure.opening import record_node
from lastcall.drain.model import failures
from lastcall.drain.model.departure import Phase
from lastcall.drain.model.observed import Source
from lastcall.drain.model.record import Drain
from lastcall.drain.model.words import Stage
from lastcall.drain.outcome import disruptions, slips, tracking
from lastcall.drain.pods import judging


def run(context: Context) -> None:
    drain, seen = context.drain, context.seen
    _notice_power(drain, context.now)
    for source in Source:
        failures.record_result(drain, source, seen.unread.get(source), context.now)
    if Source.NODE not in seen.unread:
        record_node(drain, seen.node, context.now)
        causes.review(drain, seen.node, context.now)
        evictions.record_claim(drain, seen.claim, context.now)
        _review_gate(context)
    elif drain.node is None:
        context.wait_for_answer(Stage.CONFIRM, seen.unread[Source.NODE])
    due_time.review(drain, seen, context.settings, context.now)


def _review_gate(context: Context) -> None:
    """Looks for pods that got past the gate first, as the review may end the evictor's cause."""
    drain, seen, settings, now = context.drain, context.seen, context.settings, context.now
    gate = drain.departure.last_gate
    if gate and seen.node:
        slips.notice_reboot(drain, gate, seen.node, now)
    if gate and not (seen.is_for_closing or Source.PODS in seen.unread):
        slips.notice(drain, gate, seen, judging.judge_all(drain, seen.pods, settings, now), now)
        evictions.review_asks(drain, gate, seen, now)
    evictions.review(drain, seen.node, settings, now)


def _notice_power(drain: Drain, now: float) -> None:
    """Records what a stop took with it, and begins again after a start. The causes outlive both."""
    if drain.departure.phase is Phase.STOPPED and not drain.was_stopped:
        drain.was_stopped = True
        drain.note(now, "The instance was stopped")
        tracking.record_lost_sessions(drain, now)
        disruptions.record_end(drain, now)
    elif drain.was_stopped and not drain.dead:
        drain.note(now, "The instance was started again")
        causes.renew_hold(drain, now)
        due_time.start_over(drain, now)
