"""Which pods hold a node, and what became of the ones that did."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from lastcall.drain.observed import Observation, Pod
from lastcall.drain.record import MAX_TEXT, Drain
from lastcall.drain.verdicts import Action, Verdict, Wave, judge
from lastcall.settings import Settings

STUCK_AFTER = 60.0
SILENT_AFTER = 120.0
_UID_PREFIX = 13


@dataclass(frozen=True)
class Judged:
    pod: Pod
    verdict: Verdict

    @property
    def holds(self) -> bool:
        return self.verdict.action is not Action.SKIP

    @property
    def is_workload(self) -> bool:
        return self.holds and self.verdict.wave < Wave.DAEMONS


def judge_all(drain: Drain, pods: Sequence[Pod], settings: Settings, now: float) -> list[Judged]:
    """Each pod's verdict, corrected for what this drain knows about the pod."""
    known = None if drain.residents is None else set(drain.residents)
    judged = []
    for pod in pods:
        verdict = judge(pod, settings, now)
        if verdict.action is not Action.SKIP:
            if _is_stuck(pod, now):
                verdict = replace(verdict, action=Action.SKIP, reason="it is stuck terminating")
            elif known is not None and _came_back(drain, pod, verdict, known):
                verdict = replace(verdict, action=Action.SKIP, reason="it came back to the node")
        judged.append(Judged(pod, verdict))
    return judged


def is_silent(seen: Observation, now: float) -> bool:
    """A kubelet that stopped reporting will never confirm that a pod has stopped."""
    since = seen.node.silent_since if seen.node else None
    return since is not None and now >= since + SILENT_AFTER


def track(drain: Drain, judged: Sequence[Judged], now: float) -> None:
    """Compares the pods with those of the last pass."""
    if drain.residents is None and drain.cordoned_at is not None:
        drain.residents = [each.pod.uid[:_UID_PREFIX] for each in judged]
    listed = {each.pod.uid: each for each in judged}
    holding = {uid for uid, each in listed.items() if each.holds}

    for uid in drain.stopping.keys() - holding:
        title, drain.progress_at = drain.stopping.pop(uid), now
        if uid in listed and not listed[uid].pod.finished:
            text = f"No longer waiting for {title}: {listed[uid].verdict.reason}"
            drain.note(now, text, "StuckPod", warning=True)
        else:
            drain.note(now, f"Pod {title} is gone")
    for uid in drain.refusals.keys() - holding:
        del drain.refusals[uid]
    for each in judged:
        _track_session(drain, each, now)
    for uid in drain.sessions.keys() - listed.keys():
        title, drain.progress_at = drain.sessions.pop(uid), now
        if drain.managed:
            # Between two passes, an eviction looks the same as a user who logs out.
            _cut(drain, title, "ended unseen while EKS was draining the node too", now)
        elif drain.node_absent:
            _cut(drain, title, "went with its Node", now)
        else:
            drain.note(now, f"Session {title} ended")


def signalled(drain: Drain, pod: Pod, how: str, now: float) -> None:
    """Records that the API server accepted our eviction or deletion."""
    drain.refusals.pop(pod.uid, None)
    drain.stopping[pod.uid] = pod.title
    drain.progress_at = now
    drain.note(now, f"{how} {pod.title}")


def refused(drain: Drain, pod: Pod, cause: str, now: float) -> None:
    if pod.uid not in drain.refusals:
        drain.note(now, f"Cannot stop {pod.title} yet: {cause}", "EvictionRefused", warning=True)
    drain.refusals[pod.uid] = cause[: MAX_TEXT // 2]


def _track_session(drain: Drain, each: Judged, now: float) -> None:
    pod = each.pod
    is_session = each.verdict.action is Action.WAIT and not pod.is_daemon
    ours = pod.uid in drain.stopping or pod.title in drain.forced
    if is_session and pod.kill_at is None and not ours:
        drain.sessions[pod.uid] = pod.title
        return
    tracked = drain.sessions.pop(pod.uid, None) is not None
    if (is_session or (tracked and pod.finished)) and pod.evicted and not ours:
        _cut(drain, pod.title, "was evicted by someone else", now)
    elif tracked and not ours:
        drain.note(now, f"No longer waiting for {pod.title} to end by itself")


def _cut(drain: Drain, title: str, how: str, now: float) -> None:
    if title not in drain.cut:
        drain.cut.append(title)
        drain.note(now, f"Session {title} {how}", "SessionCut", warning=True)


def _is_stuck(pod: Pod, now: float) -> bool:
    return pod.kill_at is not None and now >= pod.kill_at + STUCK_AFTER


def _came_back(drain: Drain, pod: Pod, verdict: Verdict, known: set[str]) -> bool:
    """A controller's pod that was made after the node closed would only be made again.

    An older one was already on its way here, and a session holds someone's work however it came.
    """
    return (
        pod.owner_kind is not None
        and (verdict.action is Action.EVICT or pod.is_daemon)
        and pod.uid[:_UID_PREFIX] not in known
        and drain.cordoned_at is not None
        # Creation times are cut to whole seconds, and come from another machine's clock.
        and pod.created_at >= drain.cordoned_at - 2
    )
