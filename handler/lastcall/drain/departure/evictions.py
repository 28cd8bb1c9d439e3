"""A departure that someone else's evictions began: who they are, and how long they will wait."""

from lastcall.clock import format_time
from lastcall.drain.departure import asks, causes
from lastcall.drain.departure.deadline import set_deadline, set_early_deadline
from lastcall.drain.model import marks
from lastcall.drain.model.cause_kinds import CauseKind
from lastcall.drain.model.observed import Claim, Group, Node, Observation
from lastcall.drain.model.policy import Policy
from lastcall.drain.model.record import Cause, Drain, Gate
from lastcall.drain.outcome import endings
from lastcall.evictors import Sign, profile_of
from lastcall.settings import Settings

_DELETION_GOES_ON_AFTER = 5 * 60.0
_GIVES_UP_NO_SOONER_THAN = 30.0


def new_gate(node: Node, evictor: str, user: str, since: float, policy: Policy, now: float) -> Gate:
    profile = profile_of(evictor)
    return Gate(
        evictor=evictor,
        user=user,
        since=since,
        hold=policy.max_hold,
        asked_at=now,
        seen_at=now,
        ends_at=profile.patience and since + profile.patience,
        is_certain=profile.deletes_node,
        closes=profile.removes_node,
        boot_id=node.boot_id,
    )


def notice_deleted_group(gate: Gate, group: Group | None) -> None:
    """Shortens EKS's patience if the group is to have no node, as it may be being deleted."""
    if gate.ends_at is not None and group is not None and not group.desired:
        gate.ends_at = gate.since + _DELETION_GOES_ON_AFTER


def begin(drain: Drain, gate: Gate, now: float, *, has_hook: bool) -> None:
    """Has the drain follow this evictor, in place of any earlier one."""
    gate.hook_follows = has_hook and gate.profile.hook_follows
    if earlier := drain.departure.gate:
        gate.asks = earlier.asks
    drain.gate = gate
    text = f"{gate.profile.title or gate.user or 'someone'} is draining the node"
    cause = Cause(kind=CauseKind.EVICTOR, text=text, source=f"{gate.evictor} {gate.since}")
    _fit(cause, gate)
    causes.add(drain, CauseKind.EVICTOR, cause, now)


def refit(drain: Drain, gate: Gate, now: float) -> None:
    """Brings the drain's deadline up to date, after a new ask or a new limit of the evictor's."""
    _fit(drain.causes[CauseKind.EVICTOR], gate)
    if drain.departure.can_be_called_off:
        set_early_deadline(drain, now)


def record_holds(gate: Gate, *, is_out: bool, holds_node: bool, node_until: float | None) -> None:
    gate.was_left_early |= not (is_out or gate.asks)
    gate.is_out_of_balancers = is_out
    gate.holds_node = holds_node
    gate.node_until = node_until


def let_node_go(gate: Gate) -> None:
    gate.holds_node = False


def record_claim(drain: Drain, claim: Claim | None, now: float) -> None:
    """Takes in Karpenter's deadline, which node repair can bring forward at any time."""
    gate = drain.departure.gate
    if gate is None or claim is None or not gate.profile.deletes_node:
        return
    gate.is_certain |= claim.is_deleted
    if claim.kills_at not in (None, gate.ends_at):
        gate.ends_at = claim.kills_at
        refit(drain, gate, now)
        drain.note(now, f"Karpenter stops what is left at {format_time(claim.kills_at or 0)}")


def review(drain: Drain, node: Node | None, settings: Settings, now: float) -> None:
    """Ends the cause once the evictor has taken the node back, by a look that did not fail."""
    gate = drain.departure.gate
    if gate is None or node is None or not drain.departure.can_be_called_off:
        return
    gate.boot_id = node.boot_id
    if why := _why_over(drain, gate, node, settings, now):
        causes.end(drain, CauseKind.EVICTOR, why, now)


def review_asks(drain: Drain, gate: Gate, seen: Observation, now: float) -> None:
    """Ends the cause once the evictor has given up. A retry may be waiting in a full queue."""
    lapsed = [] if seen.is_behind else asks.drop_lapsed(drain, gate, seen.pods, now)
    if lapsed and not gate.asks and drain.departure.can_be_called_off:
        why = f"nobody asks to evict {lapsed[0]} any more"
        causes.end(drain, CauseKind.EVICTOR, why, now)


def lift_patience(drain: Drain, now: float) -> None:
    """Gives the drain its usual hold, once its evictor has handed the node to the hook."""
    gate = drain.departure.gate
    if gate is not None and not gate.profile.deletes_node:
        gate.ends_at = None
        states = endings.running(drain).values()
        if all(state.has_consent or not state.is_awaited for state in states):
            # Its pods may have used up the hold, and the balancers and daemons are yet to go.
            causes.limit(drain.causes[CauseKind.EVICTOR], now + gate.hold, None)
        elif now < drain.deadline:
            _fit(drain.causes[CauseKind.EVICTOR], gate)
        drain.causes[CauseKind.EVICTOR].ceiling = None
        set_early_deadline(drain, now)


def release(drain: Drain, gate: Gate, caller: str, now: float) -> None:
    """Lets the evictor through. The record stays open, so that our marks are still undone."""
    gate.released_by = caller
    set_deadline(drain, now, now)
    causes.adopt_deadline(drain)


def _fit(cause: Cause, gate: Gate) -> None:
    """Under a cordon each pod has its own hold, and the drain's deadline is the last of those."""
    since = gate.since
    if not gate.profile.removes_node:
        since = max((ask.first_at for ask in gate.asks.values()), default=since)
    ceiling = gate.ends_at and gate.ends_at - gate.profile.opens_before
    causes.limit(cause, since + gate.hold, ceiling)


def _why_over(drain: Drain, gate: Gate, node: Node, settings: Settings, now: float) -> str | None:
    profile, signs = gate.profile, marks.signs_on(node)
    if not drain.group and not (policy := Policy.of(node, settings)).enforces:
        return f"the node's mode is now {policy.mode}"
    if profile.owns_cordon:
        if Sign.CORDON not in signs:
            return "it was uncordoned"
        is_needed = (
            marks.is_cordoned_by_others(node) or gate.closes or not drain.departure.has_one_cause
        )
        return None if is_needed else "only lastcall had cordoned it"
    if gate.is_certain or profile.sign in signs:
        gate.gave_up = False
        return None
    has_waited = drain.timing.emptied_at is None and now >= gate.since + _GIVES_UP_NO_SOONER_THAN
    if not (profile.picks_again and has_waited):
        return f"{profile.title} no longer means to remove it"
    if not gate.gave_up:
        gate.gave_up = True
        text = f"{profile.title} has stopped waiting. The node stays closed until it is empty"
        drain.note(now, f"{text}, or it would be picked again and again", "AutoscalerGaveUp")
    return None
