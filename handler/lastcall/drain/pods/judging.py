"""Corrects each pod's verdict for what its drain knows, and for the evictor that the gate holds.

`verdicts.py` looks at the pod alone. A drain also knows when a Job's time is up, which pods came
back after the cordon, and which pods an evictor wants gone. If an evictor alone drives the drain,
lastcall stops no pod that this evictor would leave running.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

from lastcall.drain.model import marks
from lastcall.drain.model.departure import Departure
from lastcall.drain.model.observed import Pod, PodNeeds, Workload
from lastcall.drain.model.pod_state import Unlisting
from lastcall.drain.model.record import Ask, Drain, Gate
from lastcall.drain.pods import detachment
from lastcall.drain.pods.verdicts import (
    DO_NOT_DISRUPT,
    MIRROR,
    Action,
    Follows,
    Judged,
    Verdict,
    Wave,
    endless_marks,
    goes_last,
    in_its_wave,
    judge,
    spared_until,
)
from lastcall.durations import FAR_AWAY
from lastcall.settings import Settings

STUCK_AFTER = 60.0
SILENT_AFTER = 120.0

_SCHEDULER_LAGS_BY = 60.0
_LEAST_HANDOVER = 15.0  # Enough to start a successor, or to leave kube-proxy and an ALB.
_START_VARIES_BY = 1.25
_SLOWEST_START = 15 * 60.0
_BEFORE_THE_END = 3.0  # So that the record can tell our eviction from Karpenter's deletion.
_NEW_NAME_EACH_TIME = ("ReplicaSet", "ReplicationController", "DaemonSet", "Job", None)
_DRAINING_TARGETS_MAY_AGE = 5.0


def judge_pod(pod: Pod, settings: Settings, now: float) -> Judged:
    """Returns the pod with its verdict. A pod that is stuck terminating is skipped."""
    judged = Judged(pod, judge(pod, settings, now))
    is_stuck = pod.kill_at is not None and now >= pod.kill_at + STUCK_AFTER
    return judged.skipped("it is stuck terminating") if judged.blocks and is_stuck else judged


def judge_all(drain: Drain, pods: Sequence[Pod], settings: Settings, now: float) -> list[Judged]:
    """Returns each pod with its verdict, corrected for what this drain knows about the pod."""
    known = set(drain.closing.residents or ())
    departure = drain.departure
    own_asks = drain.gate.asks if drain.gate and departure.only_prepares else {}
    due_from = departure.due_from if departure.is_urgent else None

    def correct(pod: Pod) -> Judged:
        since = own_asks[pod.key].first_at if pod.key in own_asks else due_from
        judged = limit_work(judge_pod(pod, settings, now), since and since + settings.job_wait, now)
        if _came_back(drain, judged, known):
            judged = replace(judged.skipped("it was scheduled onto the node again"), came_back=True)
        return as_evictor_wants(drain, judged, now)

    return list(map(correct, pods))


def limit_work(judged: Judged, ends_at: float | None, now: float) -> Judged:
    """Limits the wait for a pod that its Job would start again, so that it is evicted at `ends_at`.

    If `ends_at` is None, the pod gets all the time that its node has.
    """
    pod = judged.pod
    if not (judged.verdict.is_work and judged.verdict.waits and pod.has_retries):
        return judged
    if ends_at is None:
        return judged.with_verdict(reason="it runs to completion")
    if now < ends_at:
        return judged.with_verdict(until=ends_at)
    over = Verdict(Action.EVICT, "it did not finish within LASTCALL_JOB_WAIT", is_work=True)
    return Judged(pod, in_its_wave(pod, over))


def _came_back(drain: Drain, judged: Judged, known: set[str]) -> bool:
    """Whether a controller made the pod after the node was cordoned, and would only do so again.

    An older pod was already on its way to the node, and a session is someone's work however it
    came. A pod that cannot get past a cordon was bound by a scheduler that had not yet seen the
    cordon. A workload's first pod on the node is stopped like any other.
    """
    pod = judged.pod
    closed_at = drain.closing.tainted_at if pod.is_daemon else drain.closing.cordoned_at
    return (
        judged.blocks
        and drain.closing.residents is not None
        and pod.owner_kind is not None
        and (judged.verdict.evicts or pod.is_daemon)
        and pod.key not in known
        and (
            pod.is_daemon
            or any(
                uid != pod.uid and state.workload == pod.workload_title
                for uid, state in list(drain.pods.items())
            )
        )
        and closed_at is not None
        # Creation times are cut to whole seconds, and come from another machine's clock.
        and pod.created_at >= closed_at - 2
        and (
            pod.is_daemon
            or pod.names_its_node
            or marks.tolerates(pod, marks.CORDON_TAINT)
            or pod.created_at > closed_at + _SCHEDULER_LAGS_BY
        )
    )


def would_be_drained(pod: Pod) -> bool:
    """Whether `kubectl drain` would evict the pod: it leaves DaemonSets' pods and mirror pods."""
    return not (pod.is_daemon or MIRROR in pod.annotations)


def is_wanted(gate: Gate, pod: Pod) -> bool:
    """Whether the tool that drains the node has asked to evict the pod, or is sure to."""
    is_sure = gate.profile.removes_node and (gate.profile.deletes_node or would_be_drained(pod))
    return is_sure or pod.key in gate.asks


def is_unasked(gate: Gate, pod: Pod) -> bool:
    """Whether a drain of the whole node would evict the pod, but nobody has asked to."""
    return would_be_drained(pod) and not is_wanted(gate, pod)


def is_waited_for(gate: Gate, pod: Pod) -> bool:
    """Whether the tool that drains the node keeps the instance running while the pod is there."""
    if gate.profile.deletes_node:
        return not (marks.tolerates(pod, marks.KARPENTER_TAINT) or MIRROR in pod.annotations)
    return would_be_drained(pod) and pod.key in gate.asks


def as_evictor_wants(drain: Drain, judged: Judged, now: float) -> Judged:
    """Adjusts what is done to a pod to what the tool that drains its node has asked for.

    The pod gets the grace period of that tool's request, and a pod that nobody asked to evict may
    stay.
    """
    gate = drain.departure.gate
    pod = judged.pod
    verdict = judged.verdict
    if not gate or pod.finished:
        return judged
    if pod.kill_at and (not drain.state_of(pod).has_consent or now >= pod.kill_at):
        return judged
    if ask := gate.asks.get(pod.key):
        pod = _as_requested(drain.departure, ask, pod, now)
    if gate.profile.deletes_node and gate.ends_at and not pod.kill_at:
        left = int(gate.ends_at - _BEFORE_THE_END - now)  # Karpenter would cut it as short.
        if pod.grace > left:
            pod = _with_grace(pod, max(1, left))
        judged = Judged(pod, verdict)
    if ask or pod.kill_at:
        if not (judged.blocks or MIRROR in pod.annotations):
            reason = f"{verdict.reason}, but its eviction was requested, so it is stopped last"
            verdict = in_its_wave(
                pod, goes_last(reason, None if pod.is_daemon else Follows.WORKLOADS)
            )
        return Judged(pod, verdict)
    return (
        _as_unrequested(gate, judged, now)
        if drain.departure.sole_evictor and judged.blocks
        else judged
    )


def _as_unrequested(gate: Gate, judged: Judged, now: float) -> Judged:
    """Adjusts what is done to a pod that the tool that drains its node has not asked to evict."""
    pod = judged.pod
    if not is_wanted(gate, pod):
        return judged.skipped("nobody has asked for its eviction")
    if now < (until := _spared_until(gate, pod)):
        reason = f"it is annotated {DO_NOT_DISRUPT}, so {gate.profile.title} waits"
        waiting = replace(
            judged.verdict,
            action=Action.WAIT,
            reason=reason,
            follows=None,
            until=until if until < math.inf else None,
        )
        return Judged(pod, in_its_wave(pod, waiting))
    if is_left_running(gate, pod) and judged.verdict.wave is Wave.ORDINARY:
        return judged.with_verdict(wave=Wave.CRITICAL)  # The others may never go.
    return judged


def is_left_running(gate: Gate, pod: Pod) -> bool:
    """Whether the tool that drains the node would let the pod run until the instance dies."""
    return gate.profile.deletes_node and not is_waited_for(gate, pod)


def stop_time(gate: Gate, pod: Pod, usual: float, others_need: float) -> float:
    """When to stop the pod, so that the node is empty before the evictor's patience ends.

    `others_need` is the time that the pod's PodDisruptionBudget takes to let the node's other pods
    go.
    """
    spared = min(_spared_until(gate, pod), usual + FAR_AWAY)
    usual = max(usual, spared)
    if gate.ends_at is None:
        return usual
    latest = gate.ends_at - gate.profile.gone_before - pod.grace
    earliest = max(gate.since + _LEAST_HANDOVER, spared)
    if gate.profile.deletes_node:  # Karpenter does not fail at its end, but deletes the pod.
        earliest = min(earliest, latest)
    return min(usual, max(latest - others_need, earliest))


def round_of_budget(gate: Gate, pod: Pod, workload: Workload | None, now: float) -> float:
    """Estimates the time from one replica's eviction until its budget lets the next replica go.

    Only a pod that was created during this drain shows how long a start takes. Until there is such
    a pod the estimate is long, because any delay could make a node group's upgrade fail.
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
    """Until when Karpenter would honour the pod's do-not-disrupt, even past lastcall's deadline."""
    is_honoured = gate.profile.deletes_node and is_waited_for(gate, pod)
    return spared_until(pod) if is_honoured and pod.key not in gate.asks else 0.0


def _as_requested(departure: Departure, ask: Ask, pod: Pod, now: float) -> Pod:
    """Returns the pod with the grace period that its evictor gave, and with who is to evict it.

    If lastcall evicted a StatefulSet's pod, the evictor's retry by name could hit the new pod.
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


def needs_template(pod: Pod) -> bool:
    """Whether the pod's verdict depends on its owner's pod template, which must then be read."""
    return bool(endless_marks(pod.annotations))


def needs_of(
    judged: Judged,
    settings: Settings,
    unlisting: Unlisting | None = None,
    *,
    has_evictor: bool = False,
) -> PodNeeds:
    """Which facts about the pod's Services, replicas and budgets must be read for the rules."""
    pod = judged.pod
    is_moved = bool(pod.detached) or (judged.verdict.evicts and pod.ready)
    may_age = _DRAINING_TARGETS_MAY_AGE if unlisting and unlisting.left_at else 0.0
    return PodNeeds(
        endpoints=is_moved or judged.blocks,
        replicas=is_moved and not pod.is_daemon,
        budgets=judged.is_workload and (has_evictor or not pod.ready),
        targets_may_age=may_age if is_moved else None,
        obstacles=not detachment.reason_in_pod(pod, settings),
    )
