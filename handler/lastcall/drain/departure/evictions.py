"""A departure that someone else's evictions began: what they want, and how long they will wait."""

from collections.abc import Sequence

from lastcall.clock import format_time
from lastcall.drain.departure import causes
from lastcall.drain.departure.deadline import set_deadline, set_early_deadline
from lastcall.drain.model import marks
from lastcall.drain.model.cause_kinds import CauseKind
from lastcall.drain.model.observed import Claim, Group, Node, Pod
from lastcall.drain.model.policy import Policy
from lastcall.drain.model.record import UID_PREFIX, Cause, Drain, Gate
from lastcall.drain.pods import wanted
from lastcall.evictors import Evictor
from lastcall.notices import Eviction
from lastcall.settings import Settings

UPGRADE_FAILS_AFTER = 15 * 60.0
_DELETION_GOES_ON_AFTER = 5 * 60.0
BEFORE_AN_UPGRADE_FAILS = 3 * 60.0  # For what is let through to stop, and for EKS to ask again.
_AUTOSCALER_WAITS_AT_LEAST = 30.0
_SUBJECTS: dict[str, str] = {
    Evictor.EKS: "EKS",
    Evictor.AUTOSCALER: "cluster-autoscaler",
    Evictor.KARPENTER: "Karpenter",
}


def new_gate(
    drain: Drain, node: Node, evictor: Evictor, eviction: Eviction, policy: Policy, now: float
) -> Gate:
    """On a managed group's node, any cordon may be an upgrade's, whoever seems to ask."""
    since = min(now, eviction.asked_at)
    is_managed = evictor is Evictor.EKS or drain.managed or marks.NODE_GROUP_LABEL in node.labels
    return Gate(
        evictor=evictor,
        user=eviction.user,
        since=since,
        hold=policy.max_hold,
        asked_at=now,
        seen_at=now,
        ends_at=since + UPGRADE_FAILS_AFTER if is_managed and evictor.only_cordons else None,
        is_certain=evictor is Evictor.KARPENTER and node.is_deleted,
        closes=evictor in (Evictor.EKS, Evictor.AUTOSCALER),
    )


def notice_deleted_group(gate: Gate, group: Group | None) -> None:
    """Shortens EKS's patience if the group is to have no node, as it may be being deleted."""
    if gate.ends_at is not None and group is not None and not group.desired:
        gate.ends_at = gate.since + _DELETION_GOES_ON_AFTER


def begin(drain: Drain, gate: Gate, now: float, *, hook_follows: bool) -> None:
    """Has the drain follow this evictor, in place of any earlier one."""
    gate.hook_follows = hook_follows and gate.evictor in (Evictor.EKS, Evictor.AUTOSCALER)
    if earlier := drain.departure.gate:
        gate.asked, gate.evicted = earlier.asked, earlier.evicted
    drain.gate = gate
    text = f"{_SUBJECTS.get(gate.evictor) or gate.user or 'someone'} is draining the node"
    cause = Cause(kind=CauseKind.EVICTOR, text=text, source=f"{gate.evictor} {gate.since}")
    _fit(cause, gate)
    causes.add(drain, CauseKind.EVICTOR, cause, now)


def record_asks(gate: Gate, uids: Sequence[str], pods: Sequence[Pod], now: float) -> None:
    """Records that these of the node's pods were asked for."""
    if new := {uid[:UID_PREFIX] for uid in uids}.difference(gate.asked):
        gate.asked, gate.asked_at = [*gate.asked, *sorted(new)], now
    record_unasked(gate, pods)


def record_unasked(gate: Gate, pods: Sequence[Pod]) -> None:
    """Records the pods that a whole drain would ask for too. Without any, the node closes."""
    left = {
        pod.uid[:UID_PREFIX]: pod.title
        for pod in pods
        if pod.is_live and wanted.would_be_drained(pod) and not wanted.is_wanted(gate, pod)
    }
    # One that has gone stays listed until a look has judged that.
    here = {pod.uid[:UID_PREFIX] for pod in pods}
    gate.unasked = {key: title for key, title in gate.unasked.items() if key not in here} | left
    gate.closes |= not left


def record_look(gate: Gate, pods: Sequence[Pod], now: float, *, needs_balancers_left: bool) -> None:
    """Records that the Node and its pods were seen, which renews the gate's lease."""
    gate.unasked = {}
    record_unasked(gate, pods)
    gate.closes |= needs_balancers_left
    here = {pod.uid[:UID_PREFIX] for pod in pods}
    gate.asked = [key for key in gate.asked if key in here]
    gate.evicted = [key for key in gate.evicted if key in here]
    if now >= gate.seen_at + 5:  # Not in each pass, which would cost two writes.
        gate.seen_at = now


def record_plan(
    gate: Gate, evicted: Sequence[Pod], let_through: Sequence[Pod], *, is_out: bool, holds: bool
) -> None:
    gate.evicted = sorted({*gate.evicted, *(pod.uid[:UID_PREFIX] for pod in evicted)})
    gate.let_through = sorted(pod.uid[:UID_PREFIX] for pod in let_through)
    gate.is_out_of_balancers, gate.holds_node = is_out, holds


def record_claim(drain: Drain, claim: Claim | None, now: float) -> None:
    """Takes in Karpenter's deadline, which node repair can bring forward at any time."""
    gate = drain.departure.gate
    if gate is None or claim is None:
        return
    gate.is_certain |= claim.is_deleted
    if claim.kills_at not in (None, gate.ends_at):
        gate.ends_at = claim.kills_at
        _fit(drain.causes[CauseKind.EVICTOR], gate)
        if drain.departure.can_be_called_off:
            set_early_deadline(drain, now)
        drain.note(now, f"Karpenter stops what is left at {format_time(claim.kills_at or 0)}")


def review(drain: Drain, node: Node | None, settings: Settings, now: float) -> None:
    """Ends the cause once the evictor has taken the node back, by a look that did not fail."""
    gate = drain.departure.gate
    if gate is None or not drain.departure.can_be_called_off:
        return
    if gate.evictor is Evictor.KARPENTER:
        gate.is_certain |= node is None or node.is_deleted
    if node is not None and (why := _why_over(drain, gate, node, settings, now)):
        causes.end(drain, CauseKind.EVICTOR, why, now)


def lift_patience(drain: Drain, now: float) -> None:
    """Gives the drain its usual hold, once its evictor has handed the node to the hook."""
    gate = drain.departure.gate
    if gate is not None and gate.evictor is not Evictor.KARPENTER:
        gate.ends_at = None
        if now < drain.deadline:
            _fit(drain.causes[CauseKind.EVICTOR], gate)
        drain.causes[CauseKind.EVICTOR].ceiling = None
        set_early_deadline(drain, now)


def release(drain: Drain, gate: Gate, caller: str, now: float) -> None:
    """Lets the evictor through. The record stays open, so that our marks are still undone."""
    gate.released_by = caller
    set_deadline(drain, now, now)
    causes.adopt_deadline(drain)


def _fit(cause: Cause, gate: Gate) -> None:
    margin = 0.0 if gate.evictor is Evictor.KARPENTER else BEFORE_AN_UPGRADE_FAILS
    ceiling = None if gate.ends_at is None else gate.ends_at - margin
    causes.limit(cause, gate.since + gate.hold, ceiling)


def _why_over(drain: Drain, gate: Gate, node: Node, settings: Settings, now: float) -> str | None:
    if not drain.group and not (policy := Policy.of(node, settings)).enforces:
        return f"the node's mode is now {policy.mode}"
    if gate.evictor is Evictor.KARPENTER:
        is_wanted = gate.is_certain or marks.is_karpenters(node)
        return None if is_wanted else "Karpenter no longer means to remove it"
    if gate.evictor is not Evictor.AUTOSCALER:
        if not node.unschedulable:
            return "it was uncordoned"
        is_needed = marks.is_cordoned_by_others(node) or len(drain.causes) > 1
        return None if is_needed else "only lastcall had cordoned it"
    if marks.is_autoscalers(node):
        gate.gave_up = False
    elif drain.emptied_at is not None or now < gate.since + _AUTOSCALER_WAITS_AT_LEAST:
        return "cluster-autoscaler no longer means to remove it"
    elif not gate.gave_up:
        gate.gave_up = True
        text = "cluster-autoscaler has stopped waiting. The node stays closed until it is empty"
        drain.note(now, f"{text}, or it would be picked again and again", "AutoscalerGaveUp")
    return None
