"""Corrects the pods' verdicts for what a drain knows of them: which block its release."""

from collections.abc import Sequence
from dataclasses import replace

from lastcall.drain.model import marks
from lastcall.drain.model.observed import Observation, Pod
from lastcall.drain.model.record import Drain
from lastcall.drain.pods.verdicts import Action, Judged, Verdict, in_its_wave, judge
from lastcall.drain.pods.wanted import as_evictor_wants
from lastcall.settings import Settings

STUCK_AFTER = 60.0
SILENT_AFTER = 120.0
_SCHEDULER_LAGS_BY = 60.0


def judge_pod(pod: Pod, settings: Settings, now: float) -> Judged:
    """The pod's verdict. One that is stuck terminating blocks nothing."""
    judged = Judged(pod, judge(pod, settings, now))
    is_stuck = pod.kill_at is not None and now >= pod.kill_at + STUCK_AFTER
    return skipped(judged, "it is stuck terminating") if judged.blocks and is_stuck else judged


def judge_all(drain: Drain, pods: Sequence[Pod], settings: Settings, now: float) -> list[Judged]:
    """Each pod's verdict, corrected for what this drain knows about the pod."""
    known = set(drain.closing.residents or ())
    departure = drain.departure
    own_asks = drain.gate.asks if drain.gate and departure.only_prepares else {}
    due_from = departure.due_from if departure.is_urgent else None

    def correct(pod: Pod) -> Judged:
        since = own_asks[pod.key].first_at if pod.key in own_asks else due_from
        judged = limit_work(judge_pod(pod, settings, now), since and since + settings.job_wait, now)
        if _came_back(drain, judged, known):
            judged = replace(skipped(judged, "it came back to the node"), came_back=True)
        return as_evictor_wants(drain, judged, now)

    return list(map(correct, pods))


def came_late(drain: Drain, pod: Pod) -> bool:
    """Whether the pod was not yet there when the node was closed."""
    return drain.closing.residents is not None and pod.key not in drain.closing.residents


def is_silent(seen: Observation, now: float) -> bool:
    """Whether the kubelet has stopped reporting. It will never confirm that a pod has stopped."""
    since = seen.node.silent_since if seen.node else None
    return since is not None and now >= since + SILENT_AFTER


def skipped(judged: Judged, reason: str) -> Judged:
    return Judged(judged.pod, replace(judged.verdict, action=Action.SKIP, reason=reason))


def limit_work(judged: Judged, ends_at: float | None, now: float) -> Judged:
    """Ends the wait for work that is retried. With none, it gets all the time that its node has."""
    pod, verdict = judged.pod, judged.verdict
    if not (verdict.is_work and verdict.action is Action.WAIT and pod.has_retries):
        return judged
    if ends_at is None:
        return Judged(pod, replace(verdict, reason="it runs to completion"))
    if now < ends_at:
        return Judged(pod, replace(verdict, until=ends_at))
    over = Verdict(Action.EVICT, "it did not finish within LASTCALL_JOB_WAIT", is_work=True)
    return Judged(pod, in_its_wave(pod, over))


def _came_back(drain: Drain, judged: Judged, known: set[str]) -> bool:
    """Whether a controller made the pod after the node closed. It would only do so again.

    An older one was already on its way here, and a session is someone's work however it came.
    One that cannot get past a cordon was bound by a scheduler that had not yet seen it.
    """
    pod = judged.pod
    closed_at = drain.closing.tainted_at if pod.is_daemon else drain.closing.cordoned_at
    return (
        judged.blocks
        and drain.closing.residents is not None
        and pod.owner_kind is not None
        and (judged.verdict.action is Action.EVICT or pod.is_daemon)
        and pod.key not in known
        and (pod.is_daemon or _had_a_forerunner(drain, pod))
        and closed_at is not None
        # Creation times are cut to whole seconds, and come from another machine's clock.
        and pod.created_at >= closed_at - 2
        and (
            pod.is_daemon
            or pod.names_its_node
            or marks.tolerates_cordon(pod)
            or pod.created_at > closed_at + _SCHEDULER_LAGS_BY
        )
    )


def _had_a_forerunner(drain: Drain, pod: Pod) -> bool:
    """Whether its workload has had another pod here. The first is stopped like any other."""
    workload = pod.workload_title
    return any(
        uid != pod.uid and state.workload == workload for uid, state in list(drain.pods.items())
    )
