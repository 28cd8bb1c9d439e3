"""Keeps each pod's entry up to date while the pod runs. `endings.py` records its end."""

from collections.abc import Sequence

from lastcall.drain.model.observed import Pod
from lastcall.drain.model.plan import Change
from lastcall.drain.model.pod_state import (
    Ending,
    Exposure,
    Means,
    PodState,
    Refusal,
    Refuser,
    Unlisting,
)
from lastcall.drain.model.record import MAX_TEXT, Drain
from lastcall.drain.pods import wanted
from lastcall.drain.pods.verdicts import Action, Judged


def track(drain: Drain, pods: Sequence[Judged], now: float) -> None:
    """Records which pods the drain waits for, and forgets what no longer holds of the others."""
    listed = {judged.pod.uid: judged for judged in pods}
    _track_residents(drain, pods)
    for uid, state in list(drain.pods.items()):
        judged = listed.get(uid)
        if judged is None or not judged.blocks:
            _stop_waiting(drain, state, judged, now)
        if (judged is None or not judged.pod.is_live) and not is_withdrawn(state):
            _forget_running_pod(drain, uid, is_gone=judged is None)
    for judged in pods:
        if judged.pod.is_live:
            watch(drain, judged, now)
        elif judged.blocks:
            drain.watch(judged.pod).is_stopping = True


def watch(drain: Drain, judged: Judged, now: float) -> None:
    """Records whether the drain waits for the pod, and whether the pod is a session."""
    pod, verdict, gate = judged.pod, judged.verdict, drain.departure.gate
    if drain.state_of(pod).ending is Ending.WITH_NODE:
        del drain.pods[pod.uid]  # The pod has outlived a reboot.
    is_awaited = judged.blocks or (gate is not None and wanted.is_unasked(gate, pod))
    if is_awaited or pod.uid in drain.pods:
        state = drain.watch(pod)
        is_session = verdict.action is Action.WAIT and not (pod.is_daemon or verdict.is_work)
        if state.is_session and not is_session:
            drain.note(now, f"No longer waiting for {pod.title} to end by itself")
        state.is_session = is_session
        state.is_awaited = is_awaited


def await_pod(drain: Drain, pod: Pod) -> None:
    """Records a pod that an evictor wants, or may want, before any look has judged it."""
    drain.watch(pod).is_awaited = True


def is_withdrawn(state: PodState) -> bool:
    """Whether the entry is of a successor that is to go, which may run on another node."""
    return state.unlisting is not None and bool(state.unlisting.in_place_of)


def forget_residents(drain: Drain) -> None:
    """Forgets which pods were there, as the node was open again and others may have come."""
    drain.closing.residents = None


def forget_refusals(drain: Drain) -> None:
    """Has each pod asked for afresh, on a node that was open or off meanwhile."""
    for state in drain.pods.values():
        state.refusal = None
        state.refused_means = {}
        state.is_to_be_forced = False


def expect_detachment(drain: Drain, pod: Pod) -> None:
    drain.watch(pod).may_be_detached = True


def expect_harm(drain: Drain, pod: Pod, exposure: Exposure | None, *, is_to_stop: bool) -> None:
    """Records what the pod's stop would harm. It is saved first, so that no crash can hide it."""
    if exposure or pod.uid in drain.pods:
        state = drain.watch(pod)
        state.exposure = exposure
        state.is_to_stop = is_to_stop


def expect_unlisting(drain: Drain, change: Change) -> None:
    """Records on which pods a Service will depend, as a crash may hide that the pod was out."""
    if change.relies_on:
        drain.watch(change.pod).relies_on = list(change.relies_on)


def expect_forcing(drain: Drain, pod: Pod) -> None:
    drain.watch(pod).is_to_be_forced = True


def consent(drain: Drain, pod: Pod) -> None:
    drain.watch(pod).has_consent = True


def record_sparing(drain: Drain, pod: Pod, until: float) -> None:
    if drain.state_of(pod).is_session:
        drain.watch(pod).spared_until = until


def signalled(drain: Drain, pod: Pod, how: str, now: float) -> None:
    """Records that the API server accepted our eviction or deletion."""
    allowed_to_stop(drain, pod, now)
    drain.watch(pod).is_stopping = True
    drain.note(now, f"{how} {pod.title}")


def allowed_to_stop(drain: Drain, pod: Pod, now: float) -> None:
    """Records that an eviction was accepted, if only in a dry run."""
    drain.watch(pod).refusal = None
    drain.timing.progress_at = now


def refused(
    drain: Drain, pod: Pod, cause: str, now: float, *, by: Refuser | None = None, answered: bool
) -> Refusal:
    """Records that an eviction or deletion failed. With no answer, it may yet have worked."""
    state, by = drain.watch(pod), by or Refuser()
    if state.refusal is None:
        text = f"Cannot stop {pod.title} yet: {cause}"
        drain.warn_once(now, f"refused by {by.title or pod.title}", text, "EvictionRefused")
    since = state.refusal.since if state.refusal else now
    state.refusal = Refusal(cause=cause[: MAX_TEXT // 2], since=since, by=by)
    if answered:
        state.is_to_stop = state.is_to_be_forced = False
        state.relies_on = state.relies_on if state.unlisting else []
    return state.refusal


def begin_unlisting(drain: Drain, pod: Pod, lag: float, now: float) -> Unlisting:
    """The record of a pod that is being taken out of its Services. It is made if there is none."""
    state = drain.watch(pod)
    if state.unlisting is None:
        state.unlisting = Unlisting(seen_at=now)
        drain.note(now, f"Taking {pod.title} out of its Services")
    state.unlisting.lag = max(state.unlisting.lag, lag)
    return state.unlisting


def record_unlisting(drain: Drain, change: Change, now: float) -> Unlisting:
    """Records a step that the pod's budget has allowed."""
    unlisting = begin_unlisting(drain, change.pod, change.lag, now)
    unlisting.only_groups |= change.only_groups
    return unlisting


def end_unlisting(drain: Drain, pod: Pod, now: float) -> None:
    if drain.state_of(pod).unlisting:
        drain.watch(pod).unlisting = None
        drain.watch(pod).relies_on = []
        drain.note(now, f"Put {pod.title} back into its Services")


def end_withdrawal(state: PodState) -> None:
    state.unlisting = None


def cannot_unlist(drain: Drain, pod: Pod, means: Means, cause: str, now: float) -> None:
    drain.watch(pod).refused_means[means] = cause[: MAX_TEXT // 2]
    text = f"Cannot take {pod.title} out of its Services by {means}: {cause}"
    drain.warn_once(now, f"no {means}", text, "NotUnlisted")


def _stop_waiting(drain: Drain, state: PodState, judged: Judged | None, now: float) -> None:
    if state.is_stopping:
        drain.timing.progress_at = now
        if judged is not None and not judged.pod.finished:
            text = f"No longer waiting for {state.pod}: {judged.verdict.reason}"
            drain.note(now, text, "StuckPod", warning=True)
        else:
            drain.note(now, f"Pod {state.pod} is gone")
    state.refusal = None
    state.is_stopping = state.is_to_be_forced = False


def _forget_running_pod(drain: Drain, uid: str, *, is_gone: bool) -> None:
    """Keeps the record small. Of a pod that is gone, only one that was stopped is remembered."""
    state = drain.pods[uid]
    state.may_be_detached = False
    state.unlisting = state.exposure = None
    if is_gone and state.ending in (Ending.STOPPED, Ending.EVICTED):
        drain.pods[uid] = PodState(pod=state.pod, workload=state.workload, ending=state.ending)
    elif is_gone:
        del drain.pods[uid]


def _track_residents(drain: Drain, pods: Sequence[Judged]) -> None:
    closing = drain.closing
    if closing.cordoned_at is None:
        return
    if closing.residents is None:
        closing.residents = [judged.pod.key for judged in pods]
    elif closing.tainted_at is None:  # A cordon does not keep DaemonSets away.
        daemons = {judged.pod.key for judged in pods if judged.pod.is_daemon}
        closing.residents += sorted(daemons.difference(closing.residents))
