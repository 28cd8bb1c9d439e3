"""Waits for sessions and Jobs before anything is deleted, since they may need any of it."""

from collections.abc import Callable, Sequence

from lastcall.drain.model.teardown_marker import Marker
from lastcall.drain.pods.judging import STUCK_AFTER
from lastcall.drain.pods.stop_times import Hold
from lastcall.drain.pods.verdicts import Action, Judged, Wave
from lastcall.drain.pods.waves import PodOrder
from lastcall.settings import Settings
from lastcall_cli.kube.admission_policies import session_policy
from lastcall_cli.teardown import stopping
from lastcall_cli.teardown.context import TeardownContext, summary

_FOR_THE_REST = 300.0


def sessions_among(judged: Sequence[Judged]) -> list[Judged]:
    """The sessions, and the work that runs to completion while that still has time."""
    return [
        entry
        for entry in judged
        if entry.verdict.action is Action.WAIT and entry.verdict.wave is Wave.SESSIONS
    ]


def sessions_end_by(marker: Marker) -> float:
    return marker.deadline - min(_FOR_THE_REST, (marker.deadline - marker.started_at) // 4)


def wait_for_sessions(
    context: TeardownContext, marker: Marker, settings: Settings, judge: Callable[[], list[Judged]]
) -> None:
    now = context.clock.now()
    end = max(sessions_end_by(marker), now + 1)
    hold = Hold(now, end, end)

    def look() -> list[str]:
        sessions = sessions_among(judge())
        order = PodOrder(sessions, hold, settings, context.clock.now())
        return stopping.carry_out(
            context, [(judged.pod, order.move(judged)) for judged in sessions], end
        )

    owners = {judged.pod.owner_uid for judged in sessions_among(context.retry(judge))}
    context.enforce(session_policy(context.cluster, list(filter(None, owners))))
    if left := context.wait(look, end + STUCK_AFTER):
        context.warn(f"Gave up waiting for {summary(left)}")
