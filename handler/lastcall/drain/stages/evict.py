"""The evict stage: evicts ordinary pods, then critical ones, and waits until they are gone."""

from lastcall.clock import format_time
from lastcall.drain.context import Context
from lastcall.drain.model.observed import Source
from lastcall.drain.model.plan import PodNotice
from lastcall.drain.model.words import Stage
from lastcall.drain.pods import judging
from lastcall.drain.pods.verdicts import Action, Wave
from lastcall.drain.stops.moves import add_move, next_moves

_WAVES = (Wave.ORDINARY, Wave.CRITICAL)
_LATER_STAGES = (Stage.SESSIONS, Stage.VOLUMES, Stage.DAEMONS)


def run(context: Context) -> None:
    drain, seen = context.drain, context.seen
    if Source.PODS in seen.unread:
        stage = drain.stage if drain.stage in _LATER_STAGES else Stage.EVICT
        context.wait(stage, context.answer(seen.unread[Source.PODS]))
        return
    _warn(context)
    if judging.is_silent(seen, context.now):
        _evict_without_waiting(context)
        return
    moves = next_moves(context, _WAVES)
    drain.progress.evicting = bool(moves) or context.plan.waits_in(Stage.REPLACE)
    for judged, move in moves:
        add_move(context, Stage.EVICT, judged, move)


def _evict_without_waiting(context: Context) -> None:
    """Evicts the workloads. A silent kubelet stops none, but their owners then start others."""
    context.plan.evict = [
        judged.pod
        for judged in context.pods
        if judged.is_workload and judged.verdict.action is Action.EVICT and not judged.pod.kill_at
    ]


def _warn(context: Context) -> None:
    drain, now = context.drain, context.now
    for judged in context.pods:
        warning = judged.verdict.warning
        if warning and drain.warn_once(now, judged.pod.uid, warning, "UnknownAnnotationValue"):
            context.plan.notices.append(PodNotice(judged.pod, "UnknownAnnotationValue", warning))
    if context.teardown and context.blocking_pods:
        text = "The cluster is being torn down, so disruption budgets are overruled"
        drain.warn_once(now, "teardown", text, "ClusterTeardown")
    elif context.overrules_budgets and context.blocking_pods:
        text = "No node stays and none is coming, so budgets and successors are not waited for"
        drain.warn_once(now, "last nodes", text, "LastNodes")
    elif (marker := context.seen.teardown) and not context.teardown:
        text = (
            f"Ignoring the marker of a teardown that expired at {format_time(marker.expires_at)}. "
            f"Remove it with `lastcall teardown {marker.cluster} --abort`"
        )
        drain.warn_once(now, "old teardown", text, "TeardownExpired")
