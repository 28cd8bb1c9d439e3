"""The volumes stage: waits, within a bound, for the volumes of the pods that left to detach."""

from collections.abc import Sequence

from lastcall.drain.context import Context
from lastcall.drain.model.plan import GivingUp, Wait
from lastcall.drain.model.record import Drain
from lastcall.drain.model.words import BlockerKind, Stage
from lastcall.drain.outcome import disruptions
from lastcall.drain.pods.verdicts import Judged


def run(context: Context) -> None:
    drain, now, volumes = context.drain, context.now, context.seen.volumes
    if not context.can_follow_pods:
        return
    if any(judged.is_workload for judged in context.pods):
        drain.progress.workloads_gone_at, drain.progress.volumes_done = None, False
        return
    if drain.progress.workloads_gone_at is None:
        drain.progress.workloads_gone_at = now
    until = context.wait_ends(drain.progress.workloads_gone_at, context.settings.volume_wait)
    if drain.progress.volumes_done or volumes == ():
        drain.progress.volumes_done = True
    elif now >= until:
        drain.progress.volumes_done = True
        _give_up(drain, volumes, now)
    else:
        for volume in volumes or ("attachments",):
            text, poll = (
                f"volume {volume} to detach",
                context.poll(drain.progress.workloads_gone_at),
            )
            context.wait(Stage.VOLUMES, Wait(BlockerKind.VOLUME, volume, text, until, look_at=poll))


def needs_attachments(drain: Drain, pods: Sequence[Judged]) -> bool:
    """Whether the stage would use a reading of them."""
    return not drain.progress.volumes_done and not any(judged.is_workload for judged in pods)


def gave_up_on(volumes: Sequence[str] | None) -> str:
    return f"Gave up waiting for volumes to detach: {', '.join(volumes or ['not known'])}"


def _give_up(drain: Drain, volumes: Sequence[str] | None, now: float) -> None:
    """Ends the wait. Only a volume that is known to be attached is a disruption."""
    text, reason = gave_up_on(volumes), "VolumesStillAttached"
    if volumes is None:
        drain.note(now, text, reason, warning=True)
    else:
        remedy = "Check the CSI driver, or raise VolumeWait. Its pods may wait 6 minutes to start"
        disruptions.record_given_up(drain, ", ".join(volumes), GivingUp(text, remedy, reason), now)
