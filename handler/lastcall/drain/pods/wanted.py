"""Which pods an evictor wants gone, and by when. lastcall stops those, and no others."""

from dataclasses import replace

from lastcall.drain.model import marks
from lastcall.drain.model.departure import Departure
from lastcall.drain.model.observed import Pod
from lastcall.drain.model.record import UID_PREFIX, Gate
from lastcall.drain.pods.verdicts import (
    DO_NOT_DISRUPT,
    MIRROR,
    Action,
    Follows,
    Judged,
    Verdict,
    Wave,
    endless_marks,
    in_its_wave,
)
from lastcall.evictors import Evictor

_NEVER = 400 * 24 * 3600.0
_KARPENTER_MARGIN = 10.0
_UPGRADE_MARGIN = 60.0  # EKS asks again about every 45 s.
_ROUND_OF_A_BUDGET = 60.0  # From one pod's eviction until its budget lets the next go, as a guess.


def is_asked_for(gate: Gate, pod: Pod) -> bool:
    return pod.uid[:UID_PREFIX] in gate.asked


def would_be_drained(pod: Pod) -> bool:
    """Whether a whole `kubectl drain` asks for it."""
    return not (pod.is_daemon or MIRROR in pod.annotations)


def is_wanted(gate: Gate, pod: Pod) -> bool:
    """Whether it was asked for, or will be.

    A plain cordon does not tell what will be, nor does a taint that Karpenter may yet take back.
    """
    if is_asked_for(gate, pod):
        return True
    if gate.evictor is Evictor.KARPENTER:
        return gate.is_certain
    return gate.evictor is not Evictor.KUBECTL and would_be_drained(pod)


def is_waited_for(gate: Gate, pod: Pod) -> bool:
    """Whether the evictor leaves the instance alone while the pod is there."""
    if gate.evictor is Evictor.KARPENTER:
        return not (marks.tolerates_karpenter(pod) or MIRROR in pod.annotations)
    return would_be_drained(pod) and is_asked_for(gate, pod)


def as_evictor_wants(departure: Departure, judged: Judged) -> Judged:
    """Corrects a verdict for the evictor that the gate holds."""
    gate, pod = departure.gate, judged.pod
    if gate is None or not pod.is_live:
        return judged
    if is_asked_for(gate, pod):
        if judged.blocks or not is_waited_for(gate, pod):
            return judged
        reason = f"{judged.verdict.reason}, but its evictor waits for it, so it goes last"
        last = Verdict(Action.EVICT, reason, Wave.SERVERS, follows=Follows.WORKLOADS)
        return Judged(pod, in_its_wave(pod, replace(last, follows=None) if pod.is_daemon else last))
    if not (departure.sole_evictor and judged.blocks):
        return judged
    if not is_wanted(gate, pod):
        reason = "nobody has asked for its eviction"
        return Judged(pod, replace(judged.verdict, action=Action.SKIP, reason=reason))
    if is_spared(gate, pod):
        verdict = Verdict(Action.WAIT, f"it is annotated {DO_NOT_DISRUPT}, so Karpenter waits")
        return Judged(pod, in_its_wave(pod, replace(verdict, is_work=judged.verdict.is_work)))
    return judged


def is_spared(gate: Gate, pod: Pod) -> bool:
    """Whether the evictor would wait for it to end by itself, past any deadline of ours."""
    is_marked = DO_NOT_DISRUPT in endless_marks(pod.annotations)
    is_karpenters = gate.evictor is Evictor.KARPENTER and is_waited_for(gate, pod)
    return is_marked and is_karpenters and not is_asked_for(gate, pod)


def stop_time(gate: Gate, pod: Pod, usual: float, rounds_behind: int) -> float:
    """When to stop the pod, so that it is gone before the evictor's patience is.

    `rounds_behind` counts the turns that its budget gives to others on the node. An upgrade
    leaves any pod a minute for its handover.
    """
    usual = usual + _NEVER if is_spared(gate, pod) else usual
    if gate.ends_at is None:
        return usual
    if gate.evictor is Evictor.KARPENTER:
        return min(usual, gate.ends_at - pod.grace - _KARPENTER_MARGIN)
    latest = gate.ends_at - _UPGRADE_MARGIN - pod.grace - rounds_behind * _ROUND_OF_A_BUDGET
    return min(usual, max(latest, gate.since + _UPGRADE_MARGIN))
