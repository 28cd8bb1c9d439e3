"""The sessions stage: waits for pods that cannot be moved, then evicts the servers they need."""

from lastcall.drain.context import Context
from lastcall.drain.model.words import Stage
from lastcall.drain.pods.verdicts import Wave
from lastcall.drain.stops.moves import add_move, next_moves


def run(context: Context) -> None:
    if context.can_follow_pods:
        for judged, move in next_moves(context, (Wave.SESSIONS, Wave.SERVERS)):
            add_move(context, Stage.SESSIONS, judged, move)
