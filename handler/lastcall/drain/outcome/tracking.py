"""Keeps each pod's entry in the record up to date while the pod runs. `endings.py` records its end.

Some of these notes are choices that a repeated pass could not work out again, such as to force a
pod. Those must be saved before the plan's writes are made.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from lastcall.drain.model.observed import Pod
from lastcall.drain.model.plan import Change, Plan, PodStep
from lastcall.drain.model.pod_state import (
    Ending,
    Exposure,
    PodState,
    Refusal,
    Refuser,
    Unlisting,
    UnlistMethod,
)
from lastcall.drain.model.record import MAX_TEXT, Drain
from lastcall.drain.pods import judging
from lastcall.drain.pods.verdicts import Judged


def track(drain: Drain, pods: Sequence[Judged], now: float) -> None:
    """Records which pods the drain waits for, and drops outdated facts about the other pods."""
    closing = drain.closing
    if closing.cordoned_at and closing.residents is None:
        closing.residents = [judged.pod.key for judged in pods]
    elif closing.cordoned_at and closing.residents is not None and not closing.tainted_at:
        daemons = {judged.pod.key for judged in pods if judged.pod.is_daemon}
        closing.residents += sorted(daemons.difference(closing.residents))  # They ignore a cordon.
    listed = {judged.pod.uid: judged for judged in pods}
    for uid in list(drain.pods):
        _forget(drain, uid, listed.get(uid), now)
    for judged in pods:
        if judged.pod.is_live:
            watch(drain, judged, now)
        elif judged.blocks:
            drain.watch(judged.pod).is_stopping = True


def _forget(drain: Drain, uid: str, judged: Judged | None, now: float) -> None:
    """Drops outdated facts about a pod, to keep the record small.

    `judged` is None if the pod is gone.
    """
    state = drain.pods[uid]
    if not (judged and judged.blocks):
        if state.is_stopping:
            drain.timing.progress_at = now
            if judged and not judged.pod.finished:
                drain.note(
                    now,
                    f"No longer waiting for {state.pod}: {judged.verdict.reason}",
                    "StuckPod",
                    warning=True,
                )
            else:
                drain.note(now, f"Pod {state.pod} is gone")
        state.refusal = None
        state.is_stopping = state.is_to_be_forced = False
    if state.is_withdrawn or (judged and judged.pod.is_live):
        return
    state.may_be_detached = False
    state.unlisting = state.exposure = None
    if not judged and state.ending in (Ending.STOPPED, Ending.EVICTED):
        drain.pods[uid] = PodState(pod=state.pod, workload=state.workload, ending=state.ending)
    elif not judged:
        del drain.pods[uid]


def expect_unlisting(drain: Drain, changes: Iterable[Change]) -> None:
    """Records which other pods a Service will depend on, before this pod is taken out of it.

    After a crash, nothing else would show that the pod was out.
    """
    for change in changes:
        if change.relies_on:
            drain.watch(change.pod).relies_on = list(change.relies_on)


def signalled(drain: Drain, pod: Pod, now: float) -> None:
    """Records that the API server accepted lastcall's eviction or deletion of the pod."""
    allowed_to_stop(drain, pod, now)
    drain.watch(pod).is_stopping = True


def end_withdrawal(state: PodState) -> None:
    """Records that a surplus replacement pod is no longer kept out of its Services."""
    state.unlisting = None


def watch(drain: Drain, judged: Judged, now: float) -> None:
    """Records whether the drain waits for the pod, and whether the pod is a session."""
    pod = judged.pod
    gate = drain.departure.gate
    if drain.state_of(pod).ending is Ending.WITH_NODE:
        del drain.pods[pod.uid]  # The pod has outlived a reboot.
    is_awaited = judged.blocks or (gate is not None and judging.is_unasked(gate, pod))
    if is_awaited or pod.uid in drain.pods:
        state = drain.watch(pod)
        is_session = judged.verdict.waits and not (pod.is_daemon or judged.verdict.is_work)
        if state.is_session and not is_session:
            drain.note(now, f"No longer waiting for {pod.title} to end by itself")
        state.is_session = is_session
        state.is_awaited = is_awaited


def await_pod(drain: Drain, pod: Pod) -> None:
    """Records at once that the drain waits for a pod that another tool may ask to evict."""
    drain.watch(pod).is_awaited = True


def forget_pods_at_cordon(drain: Drain) -> None:
    """Forgets which pods were on the node at the cordon, as the node was open again."""
    drain.closing.residents = None


def forget_refusals(drain: Drain) -> None:
    """Forgets all refused evictions, so that each pod is tried afresh."""
    for state in drain.pods.values():
        state.refusal = None
        state.refused_means = {}
        state.is_to_be_forced = False


def expect_detachment(drain: Drain, pod: Pod) -> None:
    """Records that the pod may be taken out of its ReplicaSet, so that a crash cannot hide that."""
    drain.watch(pod).may_be_detached = True


def expect_harm(drain: Drain, pod: Pod, exposure: Exposure | None, *, is_to_stop: bool) -> None:
    """Records what the pod's stop would harm. That is saved first, so that no crash can hide it."""
    if exposure or pod.uid in drain.pods:
        state = drain.watch(pod)
        state.exposure = exposure
        state.is_to_stop = is_to_stop


def expect_forcing(drain: Drain, pod: Pod) -> None:
    """Records that the pod is to be stopped despite its session, work or PodDisruptionBudget."""
    drain.watch(pod).is_to_be_forced = True


def consent(drain: Drain, pod: Pod) -> None:
    """Records that lastcall agrees to the pod's eviction, whoever carries it out."""
    drain.watch(pod).has_consent = True


def record_sparing(drain: Drain, pod: Pod, until: float) -> None:
    """Records until when a do-not-disrupt annotation keeps Karpenter from evicting a session."""
    if drain.state_of(pod).is_session:
        drain.watch(pod).spared_until = until


def allowed_to_stop(drain: Drain, pod: Pod, now: float) -> None:
    """Records that the API server accepted the pod's eviction, if only in a dry run."""
    drain.watch(pod).refusal = None
    drain.timing.progress_at = now


def refused(
    drain: Drain, pod: Pod, cause: str, now: float, *, by: Refuser | None = None, answered: bool
) -> Refusal:
    """Records that a pod's eviction or deletion failed.

    If the API server has not `answered`, the request may have worked all the same.
    """
    state = drain.watch(pod)
    by = by or Refuser()
    if not state.refusal:
        text = f"Cannot stop {pod.title} yet: {cause}"
        drain.warn_once(now, f"refused by {by.title or pod.title}", text, "EvictionRefused")
    since = state.refusal.since if state.refusal else now
    state.refusal = Refusal(cause=cause[: MAX_TEXT // 2], since=since, by=by)
    if answered:
        state.is_to_stop = state.is_to_be_forced = False
        state.relies_on = state.relies_on if state.unlisting else []
    return state.refusal


def begin_unlisting(drain: Drain, pod: Pod, lag: float, now: float) -> Unlisting:
    """Returns the record of a pod's removal from its Services, and starts one if there is none."""
    state = drain.watch(pod)
    if not state.unlisting:
        state.unlisting = Unlisting(seen_at=now)
        drain.note(now, f"Taking {pod.title} out of its Services")
    state.unlisting.lag = max(state.unlisting.lag, lag)
    return state.unlisting


def record_unlisting(drain: Drain, change: Change, now: float) -> Unlisting:
    """Records a write that takes a pod out of its Services, once its budget has allowed that."""
    unlisting = begin_unlisting(drain, change.pod, change.lag, now)
    unlisting.only_groups |= change.only_groups
    return unlisting


def end_unlisting(drain: Drain, pod: Pod, now: float) -> None:
    """Records that a pod is back in its Services."""
    if (state := drain.state_of(pod)).unlisting:
        state.unlisting = None
        state.relies_on = []
        drain.note(now, f"Put {pod.title} back into its Services")


def cannot_unlist(drain: Drain, pod: Pod, method: UnlistMethod, cause: str, now: float) -> None:
    """Records that one method of taking the pod out of its Services has failed, and warns."""
    drain.watch(pod).refused_means[method] = cause[: MAX_TEXT // 2]
    text = f"Cannot take {pod.title} out of its Services by {method}: {cause}"
    drain.warn_once(now, f"no {method}", text, "NotUnlisted")


def must_be_saved_first(drain: Drain, plan: Plan) -> bool:
    """Whether the record must be saved before the plan's writes, or a crash would falsify it.

    Under the gate, an unsaved eviction would look like one that got past the gate.
    """
    chosen = _chosen(drain)
    return any(
        pod.uid in chosen or drain.state_of(pod).exposure or drain.departure.gate
        for pod in plan.stops
    ) or any(change.relies_on or _is_lasting(change) for change in plan.changes)


def without_unsaved(drain: Drain, plan: Plan) -> Plan:
    """Returns the part of the plan that may be carried out while the journal cannot be written."""
    if drain.departure.has_fixed_end:  # The instance goes, whatever the journal says.
        return plan
    chosen = _chosen(drain)
    return replace(
        plan,
        evict=[pod for pod in plan.evict if pod.uid not in chosen],
        delete=[pod for pod in plan.delete if pod.uid not in chosen],
        changes=[change for change in plan.changes if not _is_lasting(change)],
    )


def _chosen(drain: Drain) -> set[str]:
    """The UIDs of the pods that the drain has decided to force, or to move before the others."""
    forced = (uid for uid, state in drain.pods.items() if state.is_to_be_forced)
    return {*forced, *drain.closing.moving.values()}


def _is_lasting(change: Change) -> bool:
    return change.step is PodStep.DETACH or bool(change.leaves)
