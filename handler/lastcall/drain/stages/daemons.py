"""The daemons stage: keeps DaemonSets' pods away with the taint, then unlists and evicts them."""

from lastcall.drain.context import Context
from lastcall.drain.handover.step import Handover
from lastcall.drain.model.departure import Phase
from lastcall.drain.model.marks import Mark
from lastcall.drain.model.observed import Source
from lastcall.drain.model.plan import Wait
from lastcall.drain.model.words import BlockerKind, Stage
from lastcall.drain.pods.verdicts import Wave
from lastcall.drain.pods.waves import Move
from lastcall.drain.stages.replace import hand_over
from lastcall.drain.stops.moves import add_move, next_moves

FLUSHING = "the pods that keep running to flush (LASTCALL_FLUSH_PAUSE)"


def run(context: Context) -> None:
    if not context.can_follow_pods:
        return
    moves = next_moves(context, (Wave.DAEMONS, Wave.CRITICAL_DAEMONS))
    waits_for_taint = any(move.stop for _, move in moves) and _ask_for_taint(context)
    for judged, move in moves:
        if move.stop and waits_for_taint:
            move = Move(
                BlockerKind.TURN,
                judged.pod.title,
                f"{judged.pod.title}, which goes after the taint",
            )
        wait = hand_over(Handover(context, judged, Stage.DAEMONS)) if move.stop else None
        if not context.wait(Stage.DAEMONS, wait):
            add_move(context, Stage.DAEMONS, judged, move)
    _pause_to_flush(context)


def _ask_for_taint(context: Context) -> bool:
    """Asks for the taint, and says whether to wait. Without it, an evicted pod comes back."""
    drain, seen = context.drain, context.seen
    if (
        drain.closing.tainted_at is not None
        or drain.instance.node_absent
        or context.departure.only_prepares
    ):
        return False
    if Source.NODE in seen.unread:
        return not context.has_given_up(Source.NODE)
    context.ask_for_mark(Stage.DAEMONS, Mark.TAINT)
    return not context.has_given_up(Mark.TAINT)


def _pause_to_flush(context: Context) -> None:
    drain, now = context.drain, context.now
    if context.blocking_pods or context.departure.phase is Phase.SOME_PODS:
        drain.progress.pods_gone_at = None
        return
    if drain.progress.pods_gone_at is None:
        drain.progress.pods_gone_at = now
    until = min(drain.progress.pods_gone_at + context.settings.flush_pause, drain.deadline)
    if now < until and any(not judged.pod.finished for judged in context.pods):
        context.wait(Stage.DAEMONS, Wait(BlockerKind.FLUSH, "", FLUSHING, until))
