"""A drain that someone else's evictions began, which the gate makes wait.

The record has a `Gate` for the evictor, with how long it will wait, and an `Ask` for each pod that
it wants evicted. The drain's cause ends when the evictor gives up or takes the node back.
"""

import math
from collections.abc import Sequence

from lastcall.clock import format_time
from lastcall.drain.departure import causes
from lastcall.drain.departure.deadline import set_deadline, set_early_deadline
from lastcall.drain.groups.fleet import Policy
from lastcall.drain.model import marks
from lastcall.drain.model.marks import marked_at
from lastcall.drain.model.observed import Claim, Group, Node, Observation, Pod
from lastcall.drain.model.record import Ask, Cause, Drain, Gate
from lastcall.drain.model.reminders import RefusedAsk
from lastcall.drain.model.words import CauseKind
from lastcall.drain.outcome import endings, tracking
from lastcall.drain.pods import judging
from lastcall.drain.pods.verdicts import Verdict
from lastcall.events import Eviction
from lastcall.evictors import Profile, Sign, profile_of
from lastcall.settings import Settings

_DELETION_GOES_ON_AFTER = 5 * 60.0
_GIVES_UP_NO_SOONER_THAN = 30.0
_SHORTEST_RETRY = 1.0  # Two plugins of a descheduler may ask for the same pod in one round.
_REPORTED_EACH = 15.0
_RETRY_IS_LATE_BY = 2.0
_REMEMBERED_FOR = 25 * 3600.0  # A descheduler may run only once a day.


def new_gate(node: Node, evictor: str, user: str, since: float, policy: Policy, now: float) -> Gate:
    """Returns the gate's state for an evictor whose first eviction on the node came at `since`."""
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
    """Shortens the time that EKS will wait, if its node group is at zero and may be deleted."""
    if gate.ends_at and group and not group.desired:
        gate.ends_at = gate.since + _DELETION_GOES_ON_AFTER


def begin(drain: Drain, gate: Gate, now: float, *, has_hook: bool) -> None:
    """Records that this tool is now the one that drains the node, in place of any earlier tool."""
    gate.hook_follows = has_hook and gate.profile.hook_follows
    if earlier := drain.departure.gate:
        gate.asks = earlier.asks
    drain.gate = gate
    text = f"{gate.profile.title or gate.user or 'someone'} is draining the node"
    cause = Cause(kind=CauseKind.EVICTOR, text=text, source=f"{gate.evictor} {gate.since}")
    _fit(cause, gate)
    causes.add(drain, CauseKind.EVICTOR, cause, now)


def refit(drain: Drain, gate: Gate, now: float) -> None:
    """Updates the drain's deadline after a new eviction, or when the evictor's timeout changes."""
    _fit(drain.causes[CauseKind.EVICTOR], gate)
    if drain.departure.can_be_called_off:
        set_early_deadline(drain, now)


def record_holds(gate: Gate, *, is_out: bool, holds_node: bool, node_until: float | None) -> None:
    """Records whether the node has left its load balancers, and whether its Node may be deleted."""
    gate.was_left_early |= not (is_out or gate.asks)
    gate.is_out_of_balancers = is_out
    gate.holds_node = holds_node
    gate.node_until = node_until


def let_node_go(gate: Gate) -> None:
    """Has the gate allow the deletion of the Node."""
    gate.holds_node = False


def record_claim(drain: Drain, claim: Claim | None, now: float) -> None:
    """Records the deadline in Karpenter's NodeClaim, which node repair can bring forward."""
    gate = drain.departure.gate
    if not (gate and claim and gate.profile.deletes_node):
        return
    gate.is_certain |= claim.is_deleted
    if claim.kills_at and claim.kills_at != gate.ends_at:
        gate.ends_at = claim.kills_at
        refit(drain, gate, now)
        drain.note(
            now, f"Karpenter will delete any remaining pods at {format_time(claim.kills_at)}"
        )


def review(drain: Drain, node: Node | None, settings: Settings, now: float) -> None:
    """Ends another tool's drain if the Node shows that the tool has given up removing it."""
    gate = drain.departure.gate
    if not (gate and node and drain.departure.can_be_called_off):
        return
    gate.boot_id = node.boot_id
    if why := _why_over(drain, gate, node, settings, now):
        causes.end(drain, CauseKind.EVICTOR, why, now)


def review_asks(drain: Drain, gate: Gate, seen: Observation, now: float) -> None:
    """Forgets the evictions that are no longer retried, and ends the drain if none is left."""
    if seen.is_behind:
        return  # A retry may be waiting in the queue.
    lapsed = []
    for pod in seen.pods:
        ask = gate.asks.get(pod.key)
        if ask and not (pod.kill_at or _is_standing(ask, now)):
            lapsed.append(gate.asks.pop(pod.key).pod)
            drain.note(now, f"{ask.user} no longer asks to evict {pod.title}")
    if lapsed and not gate.profile.removes_node:
        gate.closes = False
    if lapsed and not gate.asks and drain.departure.can_be_called_off:
        causes.end(drain, CauseKind.EVICTOR, f"nobody asks to evict {lapsed[0]} any more", now)


def _is_standing(ask: Ask, now: float) -> bool:
    """Whether the tool still wants the pod gone: it keeps retrying, or the gate told it yes."""
    return ask.is_owed or now < (ask.lapses_at or math.inf)


def lift_patience(drain: Drain, now: float) -> None:
    """Replaces the evictor's timeout with the drain's usual hold, now that the hook has fired."""
    gate = drain.departure.gate
    if gate and not gate.profile.deletes_node:
        gate.ends_at = None
        cause = drain.causes[CauseKind.EVICTOR]
        states = endings.running(drain).values()
        if all(state.has_consent or not state.is_awaited for state in states):
            # Its pods may have used up the hold, and the balancers and daemons are yet to go.
            causes.limit(cause, now + gate.hold, None)
        elif now < drain.deadline:
            _fit(cause, gate)
        cause.ceiling = None
        set_early_deadline(drain, now)


def release(drain: Drain, gate: Gate, caller: str, now: float) -> None:
    """Has the gate allow all evictions on the node.

    The drain stays open, so that its changes to the Node are still undone later.
    """
    gate.released_by = caller
    set_deadline(drain, now, now)
    causes.adopt_deadline(drain)


def _fit(cause: Cause, gate: Gate) -> None:
    """Sets the deadline of an evictor's drain.

    On a node that is only cordoned, that is when the hold on the last pod's eviction ends.
    """
    since = gate.since
    if not gate.profile.removes_node:
        since = max((ask.first_at for ask in gate.asks.values()), default=since)
    ceiling = gate.ends_at and gate.ends_at - gate.profile.opens_before
    causes.limit(cause, since + gate.hold, ceiling)


def _why_over(drain: Drain, gate: Gate, node: Node, settings: Settings, now: float) -> str | None:
    """Says why the evictor no longer drains the node, or returns None if it still does."""
    profile = gate.profile
    signs = marks.signs_on(node)
    if not drain.group and not (policy := Policy.of(node, settings)).enforces:
        return f"the node's mode is now {policy.mode}"
    if profile.owns_cordon:
        if Sign.CORDON not in signs:
            return "it was uncordoned"
        is_needed = (
            marks.is_cordoned_by_others(node) or gate.closes or not drain.departure.has_one_cause
        )
        return None if is_needed else "only lastcall had cordoned the node"
    if gate.is_certain or profile.sign in signs:
        gate.gave_up = False
        return None
    has_waited = not drain.timing.emptied_at and now >= gate.since + _GIVES_UP_NO_SOONER_THAN
    if not (profile.picks_again and has_waited):
        return f"{profile.title} no longer plans to remove the node"
    if not gate.gave_up:
        gate.gave_up = True
        drain.note(
            now,
            f"{profile.title} has stopped waiting. The node stays cordoned until it is empty, "
            "or it would be chosen for removal again and again",
            "AutoscalerGaveUp",
        )
    return None


def is_retry(
    earlier: RefusedAsk | None, hint: Eviction, profile: Profile, gate: Gate | None
) -> bool:
    """Whether the same user asked to evict the same pod a moment ago, and so is waiting for it."""
    if not earlier or earlier.uid != hint.pod_uid:
        return False
    pause = hint.asked_at - earlier.at
    is_soon = pause <= (profile.ask_lasts or 0.0) or earlier.is_part_of(gate.asks if gate else {})
    return is_soon and pause >= _SHORTEST_RETRY


def lone_ask(
    earlier: RefusedAsk | None, hint: Eviction, node: Node, verdict: Verdict, profile: Profile
) -> RefusedAsk:
    """Returns the journal item for a refused eviction that is not a retry.

    If no retry follows, the user's next try is let through. A session or a Job is refused twice,
    because that next try may be the first of a new drain.
    """
    is_same = earlier and earlier.at and earlier.uid == hint.pod_uid
    if earlier and is_same and hint.asked_at < earlier.at + _SHORTEST_RETRY:
        return earlier
    holds_work = verdict.waits or verdict.is_shinyproxy_server
    may_pass = is_same or not holds_work
    return RefusedAsk(
        key=RefusedAsk.key_for(hint.pod, hint.user),
        expires_at=hint.asked_at + _REMEMBERED_FOR,
        instance_id=hint.instance_id,
        uid=hint.pod_uid,
        user=hint.user,
        at=hint.asked_at,
        cordoned_at=marked_at(node),
        passes_from=hint.asked_at + (profile.ask_lasts or 0.0) if may_pass else None,
    )


def record_ask(
    gate: Gate, pod: Pod, hint: Eviction, first_at: float, pod_count: int, now: float
) -> None:
    """Records a request to evict the pod, and when the gate is to report the evictor's next try.

    The more pods a node has, the fewer retries are reported, so that about one comes each second.
    """
    ask = gate.asks.get(pod.key)
    if not ask:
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
    lasts = gate.profile.ask_lasts
    ask.lapses_at = lasts and ask.report_at + lasts - min(quiet_for, _REPORTED_EACH)


def _grace(pod: Pod, asked: int | None) -> float:
    return pod.grace if asked is None or asked < 0 else asked


def record_unasked(drain: Drain, gate: Gate, pods: Sequence[Pod], now: float) -> None:
    """Records the pods that `kubectl drain` would evict but that nobody has asked for.

    If there are none, the whole node is being drained, and must leave its load balancers.
    """
    left = [pod for pod in pods if pod.is_live and judging.is_unasked(gate, pod)]
    for pod in left:
        tracking.await_pod(drain, pod)
    gate.closes |= not left and any(
        _is_standing(gate.asks[pod.key], now)
        for pod in pods
        if pod.key in gate.asks and judging.would_be_drained(pod)
    )


def record_look(drain: Drain, gate: Gate, pods: Sequence[Pod], now: float) -> None:
    """Forgets the evictions of pods that have gone, and lets the gate go on refusing the others."""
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
    """Has the gate webhook allow the pod's eviction, until the next pass or a change of the pod."""
    if pod.key in gate.asks and pod.key not in gate.let_through:
        gate.asks[pod.key].only_version = pod.resource_version if only_as_it_is else ""
        gate.let_through.append(pod.key)
        tracking.consent(drain, pod)
