"""The confirm stage: brings the drain's record up to date with what the pass has seen.

It finds the instance's Node, ends the causes that are over, and works out when the node must go.
"""

from lastcall.drain.context import Context
from lastcall.drain.departure import causes, deadline, evictions
from lastcall.drain.departure.opening import record_node
from lastcall.drain.model import pacing
from lastcall.drain.model.departure import Phase
from lastcall.drain.model.observed import Source
from lastcall.drain.model.record import Drain
from lastcall.drain.outcome import disruptions, endings, tracking


def run(context: Context) -> None:
    drain = context.drain
    seen = context.seen
    now = context.now
    _notice_power(drain, now)
    for source in Source:
        pacing.record_result(drain, source, seen.unread.get(source), now)
    if Source.NODE not in seen.unread:
        record_node(drain, seen.node, now)
        causes.review(drain, seen.node, now)
        evictions.record_claim(drain, seen.claim, now)
        if (gate := drain.departure.last_gate) and seen.node:
            endings.notice_reboot(drain, gate, seen.node, now)
        if gate and not (seen.is_for_closing or seen.are_pods_unread):
            endings.notice_gaps_in_the_gate(drain, gate, seen, now)
            evictions.review_asks(drain, gate, seen, now)
        evictions.review(drain, seen.node, context.settings, now)
    elif not drain.node:
        context.wait(context.answer(seen.unread[Source.NODE]))
    deadline.review_due_time(drain, seen, context.settings, now)


def follow_pods(context: Context) -> None:
    """Records what has become of the node's pods since the last pass, before any is stopped."""
    drain = context.drain
    seen = context.seen
    now = context.now
    if seen.are_pods_unread:
        return
    if context.departure.phase.moves_pods:
        disruptions.notice_earlier_evictions(drain, seen, context.pods, now)
    endings.compare(drain, seen, context.pods, now)
    tracking.track(drain, context.pods, now)


def _notice_power(drain: Drain, now: float) -> None:
    """Records what was lost if the instance stopped, and restarts the drain once it runs again."""
    if drain.departure.phase is Phase.STOPPED and not drain.progress.was_stopped:
        drain.progress.was_stopped = True
        drain.note(now, "The instance was stopped")
        endings.end_with_instance(drain, now)
    elif drain.progress.was_stopped and not drain.instance.dead:
        drain.note(now, "The instance was started again")
        causes.renew_hold(drain, now)
        deadline.start_over(drain, now)
