"""Which pods an evictor wants gone, who stops each, and by when. No other pod is stopped."""

import math
from dataclasses import replace

from lastcall.drain.model import marks
from lastcall.drain.model.departure import Departure
from lastcall.drain.model.observed import Pod, Workload
from lastcall.drain.model.record import Ask, Drain, Gate
from lastcall.drain.pods.verdicts import (
    DO_NOT_DISRUPT,
    MIRROR,
    Action,
    Follows,
    Judged,
    Verdict,
    Wave,
    in_its_wave,
    spared_until,
)

NEVER = 400 * 24 * 3600.0
_LEAST_HANDOVER = 15.0  # Enough to start a successor, or to leave kube-proxy and an ALB.
_START_VARIES_BY = 1.25
_SLOWEST_START = 15 * 60.0
_BEFORE_THE_END = 3.0  # So that the record can tell our eviction from Karpenter's deletion.
_NEW_NAME_EACH_TIME = ("ReplicaSet", "ReplicationController", "DaemonSet", "Job", None)


def would_be_drained(pod: Pod) -> bool:
    """Whether a whole `kubectl drain` asks for it."""
    return not (pod.is_daemon or MIRROR in pod.annotations)


def is_wanted(gate: Gate, pod: Pod) -> bool:
    """Whether the pod was asked for, or is sure to be."""
    profile = gate.profile
    is_sure = profile.removes_node and (profile.deletes_node or would_be_drained(pod))
    return is_sure or pod.key in gate.asks


def is_unasked(gate: Gate, pod: Pod) -> bool:
    """Whether a whole drain would ask for the pod, and nobody has."""
    return would_be_drained(pod) and not is_wanted(gate, pod)


def is_waited_for(gate: Gate, pod: Pod) -> bool:
    """Whether the evictor leaves the instance alone while the pod is there."""
    if gate.profile.deletes_node:
        return not (marks.tolerates_karpenter(pod) or MIRROR in pod.annotations)
    return would_be_drained(pod) and pod.key in gate.asks


def as_evictor_wants(drain: Drain, judged: Judged, now: float) -> Judged:
    """Corrects a pod and its verdict for the evictor that the gate holds."""
    departure = drain.departure
    gate, pod, verdict = departure.gate, judged.pod, judged.verdict
    if gate is None or pod.finished:
        return judged
    ask = gate.asks.get(pod.key)
    if pod.kill_at is not None and (not drain.state_of(pod).has_consent or now >= pod.kill_at):
        return judged
    pod = _on_its_terms(departure, ask, pod, now) if ask else pod
    if gate.profile.deletes_node and gate.ends_at is not None and pod.kill_at is None:
        left = int(gate.ends_at - _BEFORE_THE_END - now)  # Karpenter would cut it as short.
        pod = _with_grace(pod, max(1, left)) if pod.grace > left else pod
        judged = Judged(pod, verdict)
    if ask or pod.kill_at is not None:
        if not (judged.blocks or MIRROR in pod.annotations):
            reason = f"{verdict.reason}, but its evictor has asked for it, so it goes last"
            follows = None if pod.is_daemon else Follows.WORKLOADS
            verdict = in_its_wave(pod, Verdict(Action.EVICT, reason, Wave.SERVERS, follows=follows))
        return Judged(pod, verdict)
    if not (departure.sole_evictor and judged.blocks):
        return judged
    if not is_wanted(gate, pod):
        reason = "nobody has asked for its eviction"
        return Judged(pod, replace(verdict, action=Action.SKIP, reason=reason))
    if now < (until := _spared_until(gate, pod)):
        reason = f"it is annotated {DO_NOT_DISRUPT}, so {gate.profile.title} waits"
        waiting = replace(verdict, action=Action.WAIT, reason=reason, follows=None)
        waiting = replace(waiting, until=until if until < math.inf else None)
        return Judged(pod, in_its_wave(pod, waiting))
    if is_left_running(gate, pod) and verdict.wave is Wave.ORDINARY:
        return Judged(pod, replace(verdict, wave=Wave.CRITICAL))  # The others may never go.
    return judged


def is_left_running(gate: Gate, pod: Pod) -> bool:
    """Whether the evictor would let the pod run until the instance dies."""
    return gate.profile.deletes_node and not is_waited_for(gate, pod)


def stop_time(gate: Gate, pod: Pod, usual: float, others_need: float) -> float:
    """When to stop the pod, so that the node is empty before the evictor's patience ends.

    `others_need` is the time that the pod's budget takes to let the node's other pods go.
    """
    spared = min(_spared_until(gate, pod), usual + NEVER)
    usual = max(usual, spared)
    if gate.ends_at is None:
        return usual
    latest = gate.ends_at - gate.profile.gone_before - pod.grace
    earliest = max(gate.since + _LEAST_HANDOVER, spared)
    if gate.profile.deletes_node:  # Karpenter does not fail at its end, but deletes the pod.
        earliest = min(earliest, latest)
    return min(usual, max(latest - others_need, earliest))


def round_of_budget(gate: Gate, pod: Pod, workload: Workload | None, now: float) -> float:
    """The time from one replica's eviction until its budget lets the next go.

    Only a pod that began in this drain shows how long a start takes. Until then, any delay may be
    the one that fails an upgrade.
    """
    starts = [
        (other.ready_since or now) - other.created_at
        for other in (workload.pods if workload else ())
        if other.node != pod.node and other.created_at >= gate.since - 1
    ]
    start = max(starts, default=_SLOWEST_START)
    if start < 1:  # The times on a pod are whole seconds, and come from other machines' clocks.
        start = now - gate.since
    # Any owner but a ReplicaSet makes the new pod only once the old one is gone.
    return _START_VARIES_BY * start + (0.0 if pod.owner_kind == "ReplicaSet" else pod.grace)


def _spared_until(gate: Gate, pod: Pod) -> float:
    """Until when the evictor would leave the pod running, past any deadline of ours."""
    is_honoured = gate.profile.deletes_node and is_waited_for(gate, pod)
    return spared_until(pod) if is_honoured and pod.key not in gate.asks else 0.0


def _on_its_terms(departure: Departure, ask: Ask, pod: Pod, now: float) -> Pod:
    """The pod with the grace period that its evictor gave, and with who is to evict it.

    If lastcall evicted a StatefulSet's pod, a retry by name could hit the pod's successor.
    """
    may_retry = now < ask.by_name_until
    keeps_name = pod.owner_kind not in _NEW_NAME_EACH_TIME and not departure.has_fixed_end
    is_left = not ask.is_owed and (departure.only_prepares or (may_retry and keeps_name))
    if ask.grace is not None and ask.grace >= 0:
        pod = _with_grace(pod, ask.grace)
    return replace(pod, is_left_to_evictor=is_left)


def _with_grace(pod: Pod, grace: int) -> Pod:
    pre_stop = min(pod.pre_stop, max(0, grace - 1))  # The kubelet cuts the hook short.
    return replace(pod, grace=grace, eviction_grace=grace, pre_stop=pre_stop)
