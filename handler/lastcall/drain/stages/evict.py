"""The four stages that empty a node: evict, sessions, volumes and daemons.

Ordinary pods go first, then critical ones. Sessions and Jobs are waited for, and then the servers
that they need are evicted. DaemonSets' pods go last, once the other pods' volumes have detached.
"""

from collections.abc import Sequence

from lastcall.clock import format_time
from lastcall.drain.context import Context
from lastcall.drain.handover.step import Handover
from lastcall.drain.model.departure import Phase
from lastcall.drain.model.marks import Mark
from lastcall.drain.model.observed import Source
from lastcall.drain.model.plan import GivingUp, PodNotice, Wait
from lastcall.drain.model.record import Drain
from lastcall.drain.model.words import BlockerKind, Stage
from lastcall.drain.outcome import disruptions
from lastcall.drain.pods.verdicts import Judged, Wave
from lastcall.drain.pods.waves import goes_after
from lastcall.drain.stages.replace import hand_over
from lastcall.drain.stops.moves import add_move, next_moves

FLUSHING = "the remaining pods to flush their logs and metrics (LASTCALL_FLUSH_PAUSE)"

_LATER_STAGES = (Stage.SESSIONS, Stage.VOLUMES, Stage.DAEMONS)


def run(context: Context) -> None:
    """The evict stage: evicts ordinary pods, then critical pods, and waits until they are gone."""
    drain = context.drain
    if context.seen.are_pods_unread:
        context.wait(
            context.answer(context.seen.unread[Source.PODS]),
            drain.stage if drain.stage in _LATER_STAGES else None,
        )
        return
    _warn(context)
    if context.is_silent:
        # A silent kubelet stops no pod, but an eviction makes the pod's owner start another.
        context.plan.evict = [
            judged.pod for judged in context.pods if judged.is_movable and not judged.pod.kill_at
        ]
        return
    moves = next_moves(context, Wave.ORDINARY, Wave.CRITICAL)
    drain.progress.evicting = bool(moves) or context.plan.waits_in(Stage.REPLACE)
    for view, move in moves:
        add_move(view, move)


def _warn(context: Context) -> None:
    """Warns of annotations with unknown values, and of why PodDisruptionBudgets are overruled."""
    drain = context.drain
    now = context.now
    for judged in context.pods:
        warning = judged.verdict.warning
        if warning and drain.warn_once(now, judged.pod.uid, warning, "UnknownAnnotationValue"):
            context.plan.notices.append(PodNotice(judged.pod, "UnknownAnnotationValue", warning))
    if context.teardown and context.blocking_pods:
        drain.warn_once(
            now,
            "teardown",
            "The cluster is being torn down, so PodDisruptionBudgets are ignored",
            "ClusterTeardown",
        )
    elif context.overrules_budgets and context.blocking_pods:
        drain.warn_once(
            now,
            "last nodes",
            "No node remains and none is launching, "
            "so lastcall waits for no PodDisruptionBudget or successor",
            "LastNodes",
        )
    elif (marker := context.seen.teardown) and not context.teardown:
        drain.warn_once(
            now,
            "old teardown",
            f"Ignoring the marker of a teardown that expired at {format_time(marker.expires_at)}. "
            f"Remove it with `lastcall teardown {marker.cluster} --abort`",
            "TeardownExpired",
        )


def await_sessions(context: Context) -> None:
    """The sessions stage: waits for pods that cannot be moved, then evicts the servers they use."""
    if context.can_follow_pods:
        for view, move in next_moves(context, Wave.SESSIONS, Wave.SERVERS):
            add_move(view, move)


def await_volumes(context: Context) -> None:
    """The volumes stage: waits, for VolumeWait at most, until the stopped pods' volumes detach."""
    progress = context.drain.progress
    now = context.now
    volumes = context.seen.volumes
    if not context.can_follow_pods:
        return
    if context.has_workloads:
        progress.workloads_gone_at = None
        progress.volumes_done = False
        return
    since = progress.workloads_gone_at = progress.workloads_gone_at or now
    until = context.wait_ends(since, context.settings.volume_wait)
    is_awaited = not progress.volumes_done and volumes != ()
    progress.volumes_done = not is_awaited or now >= until
    if not progress.volumes_done:
        for volume in volumes or ("attachments",):
            context.wait(
                Wait(
                    BlockerKind.VOLUME,
                    volume,
                    f"volume {volume} to detach",
                    until,
                    look_at=context.poll(since),
                )
            )
    elif is_awaited and volumes:
        remedy = (
            "Check the CSI driver, or raise VolumeWait. "
            "The volumes' pods may wait 6 minutes to start"
        )
        disruptions.record_given_up(
            context.drain,
            ", ".join(volumes),
            GivingUp(gave_up_on(volumes), remedy, "VolumesStillAttached"),
            now,
        )
    elif is_awaited:  # Only a volume that is known to be attached is a disruption.
        context.drain.note(now, gave_up_on(None), "VolumesStillAttached", warning=True)


def needs_attachments(drain: Drain, pods: Sequence[Judged]) -> bool:
    """Whether the volumes stage needs the node's VolumeAttachments to be read."""
    return not drain.progress.volumes_done and not any(judged.is_workload for judged in pods)


def gave_up_on(volumes: Sequence[str] | None) -> str:
    """Returns the warning that these volumes did not detach in time. None means unknown volumes."""
    return f"Gave up waiting for volumes to detach: {', '.join(volumes or ['not known'])}"


def stop_daemons(context: Context) -> None:
    """The daemons stage: taints the node, and evicts the pods of its DaemonSets.

    A pod that serves traffic is taken out of its Services first.
    """
    if not context.can_follow_pods:
        return
    moves = next_moves(context, Wave.DAEMONS, Wave.CRITICAL_DAEMONS)
    waits_for_taint = any(move.stop for _, move in moves) and _ask_for_taint(context)
    for view, move in moves:
        if move.stop and waits_for_taint:
            add_move(view, goes_after(view.pod, "the taint", None))
        elif not (move.stop and context.wait(hand_over(Handover(context, view.judged)))):
            add_move(view, move)
    progress = context.drain.progress
    if context.blocking_pods or context.departure.phase is Phase.SOME_PODS:
        progress.pods_gone_at = None
        return
    progress.pods_gone_at = progress.pods_gone_at or context.now
    until = min(progress.pods_gone_at + context.settings.flush_pause, context.drain.deadline)
    if context.now < until and any(not judged.pod.finished for judged in context.pods):
        context.wait(Wait(BlockerKind.FLUSH, "", FLUSHING, until))


def _ask_for_taint(context: Context) -> bool:
    """Plans the taint that keeps evicted DaemonSet pods away. Returns whether to wait for it."""
    if (
        context.drain.closing.tainted_at
        or context.drain.instance.node_absent
        or context.departure.only_prepares
    ):
        return False
    if Source.NODE in context.seen.unread:
        return not context.has_given_up(Source.NODE)
    context.ask_for_mark(Mark.TAINT)
    return not context.has_given_up(Mark.TAINT)
