"""Out of its Services first: the pod stops only once no traffic can reach it."""

import math
from collections.abc import Sequence
from dataclasses import replace

from lastcall.drain.handover import connections, detach, means, successor_wait
from lastcall.drain.handover.step import Handover
from lastcall.drain.model import pacing
from lastcall.drain.model.observed import IpGroup, Pod, Surroundings, TargetHealth
from lastcall.drain.model.plan import Change, PodStep, Wait
from lastcall.drain.model.pod_state import Means, Unlisting
from lastcall.drain.model.words import BlockerKind
from lastcall.drain.outcome import disruptions, tracking
from lastcall.drain.pods import callers, detachment, successors
from lastcall.drain.pods.peers import WayIn
from lastcall.drain.pods.verdicts import connection_draining
from lastcall.drain.pods.waves import Stop, deletion
from lastcall.drain.stops import later
from lastcall.drain.stops.moves import plan_stop

# Enough for many tries: a kubelet writes readiness back every 10 s, and a pass can crash.
_KEEP_UNREADY_FOR = 120.0
_CONTROLLER_REACTS_IN = 15.0
_REFUSED_FOR = 30.0
_FEW = 3
_ALLOWANCE = 20.0  # Past the stop time. It covers an ALB's lag.


def would_help(handover: Handover) -> bool:
    """Whether there is a lag that its preStop hook does not cover, and a way to wait it out."""
    context = handover.context
    hopeless = (Means.ANY,) if context.is_due else (Means.ANY, Means.EARLY)
    if any(way in handover.state.refused_means for way in hopeless):
        return False
    has_lag = means.needs_unreadiness(handover) or means.groups_to_leave(handover)
    return bool(has_lag) or connections.is_kept(handover)


def begin(handover: Handover) -> Wait:
    """Begins to unlist the pod. Its budget is asked first, as it is then as good as stopped."""
    pod, move = handover.pod, handover.move
    asks = not is_overruled(handover)
    is_spent = any(budget.allowed < 1 for budget in handover.around.budgets)
    if asks and (is_spent or handover.context.must_ask_first(pod)):
        is_blocked = not pod.detached and successors.blocking_budget(handover.around) is not None
        handover.change(Change(PodStep.ASK, pod, is_blocked=is_blocked))
    else:
        change = means.make_change(
            handover, asks=asks, sets_unready=means.can_set_unready(handover)
        )
        ways = handover.context.peers.ways_in(pod, handover.around)
        relies_on = _few_peers(pod, ways)
        handover.change(replace(change, relies_on=relies_on, only_groups=handover.only_groups))
    if asks and move.kind is BlockerKind.REFUSAL:
        expect_overruling(handover)
        return handover.wait_as_refused()
    return handover.wait(BlockerKind.LAG, f"{pod.title} to leave its Services", handover.stop_at)


def is_overruled(handover: Handover) -> bool:
    """Whether the pod will be deleted past its budget by the time that its lag is over."""
    return handover.move.stop is Stop.DELETE or handover.context.now >= _overruled_from(handover)


def expect_overruling(handover: Handover) -> None:
    if handover.context.now < (moment := _overruled_from(handover)):
        handover.context.plan.expect(moment)


def go_on(handover: Handover) -> Wait | None:
    """Looks again, and keeps the pod out of its Services until its lag is over."""
    context, pod, around = handover.context, handover.pod, handover.around
    drain, now, known = context.drain, context.now, handover.state.unlisting
    handover.only_groups = known is not None and known.only_groups
    unlisting = tracking.begin_unlisting(drain, pod, means.group_lag(handover), now)
    if not pod.ready:
        return None
    if handover.unread and not (around.workload and drain.why_no_successor(pod)):
        until = min(_patience_ends(handover, unlisting) + unlisting.lag, handover.stop_at)
        return handover.wait_for_answer(until) if now < until else None
    if _must_serve_again(handover):
        return undo(handover, BlockerKind.SUCCESSOR) if now < handover.stop_at else None
    return (
        wait_out_lag(handover, unlisting)
        or _undo_if_premature(handover)
        or _delete_if_overruled(handover)
    )


def wait_out_lag(handover: Handover, unlisting: Unlisting) -> Wait | None:
    """Keeps the pod out of its Services, for as long as traffic may still reach it."""
    pod, around, now = handover.pod, handover.around, handover.context.now
    gate = handover.context.drain.gate
    if gate and now > gate.seen_at + pacing.TICK:
        unlisting.seen_at = now  # Passes had stopped, so nobody kept the pod out.
    _notice_return(unlisting, pod, around, now)
    listing = [
        group for group in means.groups_to_leave(handover) if callers.is_in(pod, group, around)
    ]
    if unlisting.lag and not listing:
        unlisting.left_at = unlisting.left_at or now
    # Each change of readiness has the pod registered again, as `initial`, which gets no requests.
    # Were that awaited, the pod would never stay ready to stop until its evictor's next try.
    is_harmless = pod.is_left_to_evictor and unlisting.left_at is not None
    awaited = [] if is_harmless else listing
    lag_ends = _groups_quiet_at(handover, unlisting, awaited)
    kept_until = connections.kept_until(handover)
    unlisting.is_lingering = lag_ends <= now < kept_until
    groups_quiet_at = max(lag_ends, kept_until)
    until = max(groups_quiet_at, _proxies_quiet_at(handover, unlisting, groups_quiet_at))
    is_over = now >= min(until, _latest(handover, unlisting))
    if not is_over or listing != awaited:
        _keep_out(handover, unlisting, listing, groups_quiet_at)
    if is_over:
        return None
    text = f"traffic to stop reaching {pod.title}"
    if unlisting.is_lingering:
        text = f"the open connections of {pod.title} to end"
    if awaited:
        text = f"{pod.title} to be deregistered from {', '.join(group.name for group in listing)}"
        until = _patience_ends(handover, unlisting)
    until = min(until, _latest(handover, unlisting))
    return handover.wait(BlockerKind.LAG, text, until, unlisting.seen_at)


def undo(handover: Handover, kind: BlockerKind = BlockerKind.POD) -> Wait:
    pod = handover.pod
    to = detachment.relisted(pod.detached) if pod.detached and pod.is_relabelled else None
    successor_wait.record_progress(handover.context.drain, pod, handover.context.now)
    handover.change(Change(PodStep.RELIST, pod, to=to))
    return handover.wait(kind, f"{pod.title} to serve again", None)


def _undo_if_premature(handover: Handover) -> Wait | None:
    """Puts back a pod whose stop would still do harm, on a node that need not go yet."""
    context = handover.context
    reason = later.reason_to_leave(context, handover.judged)
    if reason is None:
        return None
    tracking.cannot_unlist(context.drain, handover.pod, Means.EARLY, reason, context.now)
    return undo(handover)


def _delete_if_overruled(handover: Handover) -> Wait | None:
    """Deletes an overruled pod. Its eviction might pass, and hide that no budget was asked."""
    pod, budgets = handover.pod, handover.around.budgets
    is_stuck = pod.set_unready and any(budget.refuses_only_unready for budget in budgets)
    if is_overruled(handover):
        move = deletion(pod)
    elif is_stuck and not pod.is_left_to_evictor and handover.move.stop:
        move = replace(deletion(pod), forced=False)
    else:
        return None
    plan_stop(handover.context, handover.pod, move)
    return handover.wait(move.kind, move.text, None, handover.context.now)


def _notice_return(unlisting: Unlisting, pod: Pod, around: Surroundings, now: float) -> None:
    """Starts a lag anew for a pod that its kubelet or a controller has put back."""
    services = [service for service in callers.proxied(pod, around) if service.has_lost(pod)]
    if not services:
        unlisting.out_since = None
    elif unlisting.out_since is None or any(service.lists(pod) for service in services):
        unlisting.out_since = now
    states = {state for group in around.ip_groups for state in callers.states_of(pod, group)}
    if states - {TargetHealth.INITIAL, TargetHealth.DRAINING}:
        unlisting.left_at = None


def _few_peers(pod: Pod, ways: Sequence[WayIn]) -> tuple[str, ...]:
    """The other endpoints of its smallest Service, if all might be lost between two looks."""
    others = min((way.nodes.keys() - {pod.uid} for way in ways), key=len, default=set())
    return tuple(sorted(others)) if len(others) <= _FEW else ()


def _latest(handover: Handover, unlisting: Unlisting) -> float:
    """The last seconds of a lag may run past the stop time, where there is overtime."""
    late = max(handover.stop_at, unlisting.seen_at) + _ALLOWANCE
    return min(late, handover.last_moment)


def _overruled_from(handover: Handover) -> float:
    context, pod = handover.context, handover.pod
    lag = callers.lag(pod, handover.around, context.settings)[1]
    if unlisting := context.drain.state_of(pod).unlisting:
        lag = max(lag, unlisting.lag)
    return context.order.overruled_at(pod) - max(0.0, lag - pod.pre_stop)


def _must_serve_again(handover: Handover) -> bool:
    """Whether the pod is needed again. It also records a gap, or a refusal that lasts."""
    context, pod, around = handover.context, handover.pod, handover.around
    drain, now = context.drain, context.now
    if handover.only_groups:
        return not means.groups_to_leave(handover) and bool(callers.groups(pod, around))
    if way := context.peers.last_in(pod, around):
        disruptions.record_gap(drain, pod, pod.workload_title, way.name, now)
        return True
    if successor_wait.will_replace(context, handover.judged) and detach.what_is_missing(handover):
        return True
    if is_overruled(handover):
        return False
    for budget in around.budgets:
        # The budget's status counts the pod again once its kubelet has reported it ready.
        is_short = (context.peers.spare_beside_unlisted(budget, around.workload) or 0) < 0
        if budget.healthy - (is_short and not pod.set_unready) < budget.needed:
            return True
    if (refusal := handover.state.refusal) and now >= refusal.since + _REFUSED_FOR:
        # Its dry run was allowed, so it would only be unlisted again and again.
        tracking.cannot_unlist(drain, pod, Means.ANY, refusal.cause, now)
        return True
    return False


def _patience_ends(handover: Handover, unlisting: Unlisting) -> float:
    return unlisting.seen_at + handover.context.settings.controller_wait


def _groups_quiet_at(handover: Handover, unlisting: Unlisting, listing: list[IpGroup]) -> float:
    """From when the pod can be told to stop, as far as its target groups go."""
    if listing:
        until = _patience_ends(handover, unlisting)
        return math.inf if handover.context.now < until else until
    if not unlisting.lag:
        return unlisting.seen_at
    return (unlisting.left_at or 0.0) + unlisting.lag - handover.pod.pre_stop


def _proxies_quiet_at(handover: Handover, unlisting: Unlisting, groups_quiet_at: float) -> float:
    """The same for kube-proxy."""
    pod, lag = handover.pod, handover.context.settings.endpoint_lag
    if not (means.needs_unreadiness(handover) or unlisting.out_since):
        return unlisting.seen_at
    is_out = pod.set_unready or not (_is_selected(handover) and means.needs_unreadiness(handover))
    quiet_at = unlisting.out_since + lag - pod.pre_stop if unlisting.out_since and is_out else None
    return min(quiet_at or math.inf, max(unlisting.seen_at, groups_quiet_at) + _KEEP_UNREADY_FOR)


def _is_selected(handover: Handover) -> bool:
    pod = handover.pod
    return not all(
        pod.has_left(service.selector) for service in callers.proxied(pod, handover.around)
    )


def _keep_out(
    handover: Handover, unlisting: Unlisting, listing: list[IpGroup], groups_quiet_at: float
) -> None:
    """Plans the writes that keep the pod out of its Services.

    Each change of readiness may have a controller register the pod again. So during a balancer's
    lag it is kept unready only if a budget would count it.
    """
    context, pod, around = handover.context, handover.pod, handover.around
    is_counted = any(not pod.has_left(budget.keys) for budget in around.budgets)
    is_counted &= not unlisting.in_place_of  # A successor is one pod more than its budget needs.
    is_for_proxies = means.needs_unreadiness(handover) and _is_selected(handover)
    last_seconds = groups_quiet_at - context.settings.endpoint_lag + pod.pre_stop
    if is_for_proxies and context.now < last_seconds < math.inf:
        context.plan.expect(last_seconds)
    is_now = context.now >= last_seconds or bool(connection_draining(pod))
    sets_unready = is_counted or (is_for_proxies and is_now)
    if sets_unready:
        context.plan.look_by(context.now + 1)
    is_late = context.now >= unlisting.seen_at + _CONTROLLER_REACTS_IN
    leaves = tuple(
        group
        for group in listing
        if means.may_deregister(handover, group)
        and (is_late or not means.leaves_by_label(handover, group))
    )
    for group in leaves:
        # Saved before the write, so that the pod can be put back.
        listed = (group.as_listed.get(address, ()) for address in pod.addresses)
        unlisting.taken_out[group.id] = [target for targets in listed for target in targets]
    change = means.make_change(handover, sets_unready=sets_unready, leaves=leaves)
    if change.sets_unready or change.to or change.leaves:
        handover.change(change)
