"""Which pods block a node's release, and what became of the ones that did."""

from collections.abc import Sequence

from lastcall.drain.model.observed import Pod
from lastcall.drain.model.record import MAX_TEXT, Drain, Refuser
from lastcall.drain.outcome import disruptions, unverified
from lastcall.drain.pods.verdicts import Action, Judged


def track(drain: Drain, judged: Sequence[Judged], now: float) -> None:
    """Records what has changed among the pods since the last pass."""
    listed = {entry.pod.uid: entry for entry in judged}
    blocking = {uid for uid, entry in listed.items() if entry.blocks}
    _track_residents(drain, judged)
    for uid in list(drain.to_force):
        if uid not in listed or listed[uid].pod.kill_at is not None:
            _record_forced(drain, uid, now)  # The write went through, though no answer said so.
        elif uid not in blocking:
            del drain.to_force[uid]  # It has finished, or its evictor has given up.
    disruptions.notice_stops(drain, {uid: entry.pod for uid, entry in listed.items()}, now)
    for uid in drain.stopping.keys() - blocking:
        title, drain.progress_at = drain.stopping.pop(uid), now
        if uid in listed and not listed[uid].pod.finished:
            text = f"No longer waiting for {title}: {listed[uid].verdict.reason}"
            drain.note(now, text, "StuckPod", warning=True)
        else:
            drain.note(now, f"Pod {title} is gone")
    for uid in drain.refusals.keys() - blocking:
        _forget_refusal(drain, uid)
    for entry in judged:
        _track_session(drain, entry, now)
    for uid in drain.sessions.keys() - listed.keys():
        _record_session_gone(drain, uid, now)
    for uid in blocking:
        if listed[uid].pod.kill_at is not None:
            drain.stopping[uid] = listed[uid].pod.title


def forget_residents(drain: Drain) -> None:
    """Forgets which pods were there, as the node was open again and others may have come."""
    drain.residents = None


def record_lost_sessions(drain: Drain, now: float) -> None:
    """Records as lost the sessions that were last seen, as they go with the instance."""
    for uid, title in drain.sessions.items():
        if uid not in drain.stopping and title not in drain.forced:
            _record_cut(drain, title, "was still running when the hold ended", now)


def decide_to_force(drain: Drain, pod: Pod) -> None:
    """Records that before the write, so that a crash after it cannot hide who stopped the pod."""
    drain.to_force[pod.uid] = pod.title


def signalled(drain: Drain, pod: Pod, how: str, now: float) -> None:
    """Records that the API server accepted our eviction or deletion."""
    _forget_refusal(drain, pod.uid)
    if pod.uid in drain.to_force:
        _record_forced(drain, pod.uid, now)
    drain.stopping[pod.uid] = pod.title
    drain.progress_at = now
    drain.note(now, f"{how} {pod.title}")
    unverified.notice_stop(drain, pod.uid, now)
    disruptions.record_stop(drain, pod.uid, now)


def allowed_to_stop(drain: Drain, pod: Pod, now: float) -> None:
    """Records that an eviction in a dry run was accepted."""
    _forget_refusal(drain, pod.uid)
    drain.progress_at = now


def refused(
    drain: Drain, pod: Pod, cause: str, now: float, *, by: Refuser | None = None, answered: bool
) -> None:
    """Records that an eviction or deletion failed. With no answer, it may yet have worked."""
    refuser = drain.refusers[pod.uid] = by or Refuser()
    if pod.uid not in drain.refusals:
        key, text = refuser.title or pod.title, f"Cannot stop {pod.title} yet: {cause}"
        drain.warn_once(now, f"refused by {key}", text, "EvictionRefused")
        drain.refused_since[pod.uid] = now
    drain.refusals[pod.uid] = cause[: MAX_TEXT // 2]
    if answered:
        drain.to_force.pop(pod.uid, None)
        disruptions.record_spared(drain, pod.uid)


def _track_residents(drain: Drain, judged: Sequence[Judged]) -> None:
    if drain.cordoned_at is None:
        return
    if drain.residents is None:
        drain.residents = [entry.pod.key for entry in judged]
    elif drain.tainted_at is None:  # A cordon does not keep DaemonSets away.
        daemons = {entry.pod.key for entry in judged if entry.pod.is_daemon}
        drain.residents += sorted(daemons.difference(drain.residents))


def _forget_refusal(drain: Drain, uid: str) -> None:
    drain.refusals.pop(uid, None)
    drain.refusers.pop(uid, None)
    drain.refused_since.pop(uid, None)


def _record_forced(drain: Drain, uid: str, now: float) -> None:
    title = drain.to_force.pop(uid)
    if title not in drain.forced:
        drain.forced.append(title)
        was_refused = drain.forcing_budgets and uid not in drain.sessions
        is_ordered = (
            drain.is_forcing(title) or was_refused or (drain.gate and drain.gate.released_by)
        )
        why = "on command" if is_ordered else "as its time is up"
        drain.note(now, f"Stopping {title}, {why}", "Forced", warning=True)
        disruptions.record_forced(drain, uid, title, why, now)


def _track_session(drain: Drain, judged: Judged, now: float) -> None:
    pod = judged.pod
    is_awaited = judged.verdict.action is Action.WAIT
    is_session = is_awaited and not (pod.is_daemon or judged.verdict.is_work)
    known = pod.uid in drain.stopping or pod.title in drain.forced
    if is_session and pod.kill_at is None and not known:
        drain.sessions[pod.uid] = pod.title
        return
    tracked = drain.sessions.pop(pod.uid, None) is not None
    if (is_session or (tracked and pod.finished)) and pod.evicted and not known:
        _record_cut(drain, pod.title, "was evicted by someone else", now)
    elif tracked and not known:
        drain.note(now, f"No longer waiting for {pod.title} to end by itself")


def _record_session_gone(drain: Drain, uid: str, now: float) -> None:
    title, drain.progress_at = drain.sessions.pop(uid), now
    if title in drain.forced:
        return
    if drain.departure.has_other_evictor:
        # Between two passes, an eviction looks the same as a user who logs out.
        _record_cut(drain, title, "ended unseen while EKS was draining the node too", now)
    elif drain.node_absent and drain.departure.gate:
        unverified.record(drain, title, now, "its Node was gone before a look had seen its end")
    elif drain.node_absent:
        _record_cut(drain, title, "went with its Node", now)
    else:
        drain.note(now, f"Session {title} ended")


def _record_cut(drain: Drain, title: str, how: str, now: float) -> None:
    if title not in drain.cut:
        drain.cut.append(title)
        disruptions.record_lost_session(drain, title, how, now)
