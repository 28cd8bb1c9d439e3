"""The pods' evictions that are asked for: since when, until when, and how each is answered."""

from collections.abc import Sequence

from lastcall.drain.model.marks import marked_at
from lastcall.drain.model.observed import Node, Pod
from lastcall.drain.model.record import Ask, Drain, Gate
from lastcall.drain.model.reminders import Asked
from lastcall.drain.outcome import tracking
from lastcall.drain.pods import wanted
from lastcall.drain.pods.verdicts import Action, Verdict
from lastcall.evictors import Profile
from lastcall.notices import Eviction

_SHORTEST_RETRY = 1.0  # Two plugins of a descheduler may ask for the same pod in one round.
_REPORTED_EACH = 15.0
_RETRY_IS_LATE_BY = 2.0
_REMEMBERED_FOR = 25 * 3600.0  # A descheduler may run only once a day.


def is_retry(earlier: Asked | None, hint: Eviction, profile: Profile, gate: Gate | None) -> bool:
    """Whether the same user asked for the pod a moment ago, and so is waiting for it."""
    if earlier is None or earlier.uid != hint.pod_uid:
        return False
    pause = hint.asked_at - earlier.at
    is_soon = pause <= (profile.ask_lasts or 0.0) or earlier.is_part_of(gate.asks if gate else {})
    return is_soon and pause >= _SHORTEST_RETRY


def lone_ask(
    earlier: Asked | None, hint: Eviction, node: Node, verdict: Verdict, profile: Profile
) -> Asked:
    """The reminder of an ask that is no retry. If none follows, the user's next try passes.

    A session or a Job is refused twice, as that next try may be the first of a new drain.
    """
    is_same = earlier and earlier.at and earlier.uid == hint.pod_uid
    if earlier and is_same and hint.asked_at < earlier.at + _SHORTEST_RETRY:
        return earlier
    holds_work = verdict.action is Action.WAIT or verdict.is_shinyproxy_server
    may_pass = is_same or not holds_work
    return Asked(
        key=Asked.key_for(hint.pod, hint.user),
        expires_at=hint.asked_at + _REMEMBERED_FOR,
        instance_id=hint.instance_id,
        uid=hint.pod_uid,
        user=hint.user,
        at=hint.asked_at,
        cordoned_at=marked_at(node),
        passes_from=hint.asked_at + (profile.ask_lasts or 0.0) if may_pass else None,
    )


def record(
    gate: Gate, pod: Pod, hint: Eviction, first_at: float, pod_count: int, now: float
) -> None:
    """Records a new ask, or a retry. The gate reports about one retry a second for a full node."""
    ask = gate.asks.get(pod.key)
    if ask is None:
        ask = gate.asks[pod.key] = Ask(
            pod=pod.title, uid=pod.uid, user=hint.user, first_at=first_at, grace=hint.grace
        )
        gate.asked_at = now
    # An evictor that was told yes waits on, whoever else asks.
    ask.is_owed = hint.is_owed or (ask.is_owed and ask.user != hint.user)
    ask.user = hint.user
    # A request can be forged, so none shortens the grace period with which lastcall will evict.
    evicts = ask.is_owed or gate.profile.removes_node
    if not evicts or _grace(pod, hint.grace) >= _grace(pod, ask.grace):
        ask.grace = hint.grace
    ask.is_retried |= hint.asked_at >= first_at + _SHORTEST_RETRY
    quiet_for = max(_REPORTED_EACH, pod_count) if ask.is_retried else _SHORTEST_RETRY
    ask.report_at = max(ask.report_at, hint.asked_at + quiet_for)
    if not hint.names_uid:
        ask.by_name_until = ask.report_at + gate.profile.retry + _RETRY_IS_LATE_BY
    if (lasts := gate.profile.ask_lasts) is not None:
        ask.lapses_at = ask.report_at + lasts - min(quiet_for, _REPORTED_EACH)
    else:
        ask.lapses_at = None


def _grace(pod: Pod, asked: int | None) -> float:
    return pod.grace if asked is None or asked < 0 else asked


def drop_lapsed(drain: Drain, gate: Gate, pods: Sequence[Pod], now: float) -> list[str]:
    """Drops the asks whose retries have stopped, and returns their pods' names."""
    dropped = []
    for pod in pods:
        ask = gate.asks.get(pod.key)
        if ask and pod.kill_at is None and not ask.is_owed and now >= (ask.lapses_at or now + 1):
            dropped.append(gate.asks.pop(pod.key).pod)
            drain.note(now, f"{ask.user} no longer asks to evict {pod.title}")
    if dropped and not gate.profile.removes_node:
        gate.closes = False
    return dropped


def record_unasked(drain: Drain, gate: Gate, pods: Sequence[Pod], now: float) -> None:
    """Records the pods that a whole drain would ask for too. Without any, the node closes."""
    left = [pod for pod in pods if pod.is_live and wanted.is_unasked(gate, pod)]
    for pod in left:
        tracking.await_pod(drain, pod)
    drained = filter(wanted.would_be_drained, pods)
    own = [gate.asks[pod.key] for pod in drained if pod.key in gate.asks]
    gate.closes |= not left and any(ask.is_owed or now < (ask.lapses_at or now + 1) for ask in own)


def record_look(drain: Drain, gate: Gate, pods: Sequence[Pod], now: float) -> None:
    """Forgets the pods that have gone, takes back what was let through, and renews the lease."""
    record_unasked(drain, gate, pods, now)
    unstopped = {pod.key for pod in pods if pod.kill_at is None}
    for key in gate.asks.keys() - unstopped:
        ask = gate.asks.pop(key)
        if key in gate.let_through:
            drain.note(now, f"Let {ask.user} evict {ask.pod}")
    for pod in pods:  # Karpenter asks no more for a pod that has a do-not-disrupt.
        own = gate.asks.get(pod.key)
        if now < pod.spared_by_us_until and own and not (own.is_owed or own.by_name_until):
            del gate.asks[pod.key]
    gate.let_through = []
    if now >= gate.seen_at + 5:  # Not in each pass, which would cost two writes.
        gate.seen_at = now


def let_through(drain: Drain, gate: Gate, pod: Pod, *, only_as_it_is: bool = False) -> None:
    """Has the gate allow the pod's eviction until the next look, or until the pod changes."""
    if pod.key in gate.asks and pod.key not in gate.let_through:
        gate.asks[pod.key].only_version = pod.resource_version if only_as_it_is else ""
        gate.let_through.append(pod.key)
        tracking.consent(drain, pod)


def offer_dry_run(ask: Ask, *, is_offered: bool) -> None:
    ask.may_be_owed = is_offered
