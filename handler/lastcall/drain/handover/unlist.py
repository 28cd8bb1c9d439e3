"""Out of its Services first: a pod is stopped only once no traffic can reach it.

lastcall "unlists" a running pod by setting it unready, by changing a label that its Service
selects, or by deregistering its address from an `ip` target group. It then waits out the lag, and
longer if the pod's open connections are to get time.
"""

import math
from collections.abc import Collection, Iterable
from dataclasses import replace
from itertools import chain

from lastcall.drain.handover import successor, turns
from lastcall.drain.handover.step import Handover
from lastcall.drain.model import pacing
from lastcall.drain.model.observed import IpGroup, TargetHealth
from lastcall.drain.model.plan import Change, PodStep, Wait
from lastcall.drain.model.pod_state import Unlisting, UnlistMethod
from lastcall.drain.model.words import BlockerKind
from lastcall.drain.outcome import disruptions, tracking
from lastcall.drain.pods import detachment
from lastcall.drain.pods.peers import group_lag
from lastcall.drain.pods.verdicts import connection_draining
from lastcall.drain.pods.waves import Stop, stopping
from lastcall.drain.stops import exposure
from lastcall.drain.stops.moves import plan_stop

# Enough for many tries: a kubelet writes readiness back every 10 s, and a pass can crash.
_KEEP_UNREADY_FOR = 120.0
_CONTROLLER_REACTS_IN = 15.0
_REFUSED_FOR = 30.0
_FEW = 3
_ALLOWANCE = 20.0  # Past the stop time. It covers an ALB's lag.
_TO_BE_GONE = 3.0  # For the eviction, and for the look that finds the pod gone.


def would_help(handover: Handover) -> bool:
    """Whether taking the pod out of its Services before it stops would save requests.

    It would if traffic lags for longer than the pod's preStop hook, and lastcall has a way to do
    it.
    """
    refused = handover.state.refused_means
    if UnlistMethod.ANY in refused or (
        UnlistMethod.EARLY in refused and not handover.context.is_due
    ):
        return False
    return bool(
        _needs_unreadiness(handover) or _groups_to_leave(handover)
    ) or handover.now < _kept_until(handover)


def begin(handover: Handover) -> Wait:
    """Begins to take the pod out of its Services and target groups.

    Its PodDisruptionBudget is asked first, because the pod serves nobody from then on.
    """
    pod = handover.pod
    asks = not is_overruled(handover)
    if asks and (handover.surroundings.has_spent_budget or handover.must_ask_first):
        handover.write(
            Change(
                PodStep.ASK,
                pod,
                is_blocked=not pod.detached and handover.surroundings.has_blocking_budget,
            )
        )
    else:
        # If its smallest Service has few other pods, all might be lost between two looks.
        others = min(
            (way.nodes.keys() - {pod.uid} for way in handover.ways_in), key=len, default=set()
        )
        handover.write(
            replace(
                _make_change(handover, sets_unready=True),
                asks=asks,
                relies_on=tuple(sorted(others)) if len(others) <= _FEW else (),
                only_groups=handover.only_groups,
            )
        )
    if asks and handover.move.kind is BlockerKind.REFUSAL:
        return await_overruling(handover)
    return handover.wait(BlockerKind.LAG, f"{pod.title} to leave its Services", handover.stop_at)


def go_on(handover: Handover) -> Wait | None:
    """Keeps a pod out of its Services until traffic stops, or puts it back if it is needed."""
    pod = handover.pod
    now = handover.now
    known = handover.state.unlisting
    handover.only_groups = bool(known and known.only_groups)
    unlisting = record_start(handover)
    if not pod.ready:
        return None
    if handover.is_unread and not (handover.workload and handover.drain.why_no_successor(pod)):
        until = min(
            unlisting.seen_at + handover.settings.controller_wait + unlisting.lag, handover.stop_at
        )
        return handover.wait_for_answer(until) if now < until else None
    if _must_serve_again(handover):
        return undo(handover, BlockerKind.SUCCESSOR) if now < handover.stop_at else None
    if wait := wait_out_lag(handover, unlisting):
        return wait
    if reason := exposure.reason_to_leave(handover):  # Its stop would still do harm, and can wait.
        tracking.cannot_unlist(handover.drain, pod, UnlistMethod.EARLY, reason, now)
        return undo(handover)
    # An overruled pod is deleted: its eviction might pass, and hide that no budget was asked.
    forced = is_overruled(handover)
    is_stuck = (
        pod.set_unready
        and handover.surroundings.has_idle_budget
        and not pod.is_left_to_evictor
        and handover.move.stop
    )
    if not (forced or is_stuck):
        return None
    move = stopping(pod, Stop.DELETE, forced=forced)
    plan_stop(handover, move)
    return handover.wait(move.kind, move.text, since=now)


def record_start(handover: Handover) -> Unlisting:
    """The record of the wait for the pod's traffic to stop. It is created if there is none."""
    return tracking.begin_unlisting(
        handover.drain, handover.pod, _lag_of_groups(handover), handover.now
    )


def undo(handover: Handover, kind: BlockerKind = BlockerKind.POD) -> Wait:
    """Plans putting a pod back into the Services and target groups that it was taken out of."""
    pod = handover.pod
    turns.record_progress(handover.drain, pod, handover.now)
    handover.write(
        Change(
            PodStep.RELIST,
            pod,
            to=detachment.relisted(pod.detached) if pod.detached and pod.is_relabelled else None,
        )
    )
    return handover.wait(kind, f"{pod.title} to serve again")


def is_overruled(handover: Handover) -> bool:
    """Whether lastcall will delete the pod despite its budget by the time its traffic has ended."""
    return handover.move.stop is Stop.DELETE or handover.now >= _overruled_from(handover)


def await_overruling(handover: Handover) -> Wait:
    """Returns the wait for a pod whose eviction is refused.

    It also asks for a pass at the time when the pod must leave its Services despite the refusal.
    """
    handover.expect(_overruled_from(handover))
    return handover.wait_as_refused()


def _overruled_from(handover: Handover) -> float:
    unlisting = handover.state.unlisting
    lag = max(handover.lag.seconds, unlisting.lag if unlisting else 0.0)
    return handover.overruled_at - max(0.0, lag - handover.pod.pre_stop)


def _must_serve_again(handover: Handover) -> bool:
    """Whether a pod that was taken out of its Services is needed in them again.

    It also records an outage, or a refused eviction that lasts.
    """
    pod = handover.pod
    now = handover.now
    if handover.only_groups:
        return bool(handover.groups) and not _groups_to_leave(handover)
    if way := handover.last_in:
        disruptions.record_gap(handover.drain, pod, way.name, now)
        return True
    if successor.will_replace(handover) and successor.what_is_missing(handover):
        return True
    if is_overruled(handover):
        return False
    for budget in handover.surroundings.budgets:
        # The budget's status counts the pod again once its kubelet has reported it ready.
        is_miscounted = handover.spare_in(budget) < 0 and not pod.set_unready
        if budget.healthy - is_miscounted < budget.needed:
            return True
    if (refusal := handover.state.refusal) and now >= refusal.since + _REFUSED_FOR:
        # Its dry run was allowed, so the pod would only be unlisted again and again.
        tracking.cannot_unlist(handover.drain, pod, UnlistMethod.ANY, refusal.cause, now)
        return True
    return False


def wait_out_lag(handover: Handover, unlisting: Unlisting) -> Wait | None:
    """Keeps the pod out of its Services while traffic may still reach it, and then returns None."""
    pod = handover.pod
    now = handover.now
    _notice_return(handover, unlisting)
    listing = list(filter(handover.is_in, _groups_to_leave(handover)))
    if unlisting.lag and not listing:
        unlisting.left_at = unlisting.left_at or now
    # Each change of readiness has the pod registered again, as `initial`, which gets no requests.
    # Were that awaited, the pod would never stay ready to stop until its evictor's next try.
    is_awaited = bool(listing) and not (pod.is_left_to_evictor and unlisting.left_at)
    patience_ends = unlisting.seen_at + handover.settings.controller_wait
    if is_awaited:
        lag_ends = math.inf if now < patience_ends else patience_ends
    elif unlisting.lag:
        lag_ends = (unlisting.left_at or 0.0) + unlisting.lag - pod.pre_stop
    else:
        lag_ends = unlisting.seen_at
    kept_until = _kept_until(handover)
    unlisting.is_lingering = lag_ends <= now < kept_until
    groups_quiet_at = max(lag_ends, kept_until)
    # The last seconds of a lag may run past the stop time, where there is overtime.
    latest = min(max(handover.stop_at, unlisting.seen_at) + _ALLOWANCE, handover.unlist_deadline)
    until = min(
        max(groups_quiet_at, _proxies_quiet_at(handover, unlisting, groups_quiet_at)), latest
    )
    if now < until or (listing and not is_awaited):
        _keep_out(handover, unlisting, listing, groups_quiet_at)
    if now >= until:
        return None
    text = f"traffic to stop reaching {pod.title}"
    if is_awaited:
        text = f"{pod.title} to be deregistered from {', '.join(group.name for group in listing)}"
        until = min(patience_ends, latest)
    elif unlisting.is_lingering:
        text = f"the open connections of {pod.title} to end"
    return handover.wait(BlockerKind.LAG, text, until, unlisting.seen_at)


def _notice_return(handover: Handover, unlisting: Unlisting) -> None:
    """Restarts the wait for a pod's traffic to stop, if something put it back in its Services."""
    pod = handover.pod
    now = handover.now
    gate = handover.drain.gate
    if gate and now > gate.seen_at + pacing.TICK:
        unlisting.seen_at = now  # Passes had stopped, so nobody kept the pod out.
    services = [service for service in handover.proxied if service.has_lost(pod)]
    if not services:
        unlisting.out_since = None
    elif not unlisting.out_since or any(service.lists(pod) for service in services):
        unlisting.out_since = now
    if any(
        state not in (TargetHealth.INITIAL, TargetHealth.DRAINING)
        for group in handover.groups
        for state in group.states_of(pod)
    ):
        unlisting.left_at = None


def _proxies_quiet_at(handover: Handover, unlisting: Unlisting, groups_quiet_at: float) -> float:
    """From when kube-proxy sends the pod no more requests, so that it can be told to stop."""
    if not (_needs_unreadiness(handover) or unlisting.out_since):
        return unlisting.seen_at
    latest = max(unlisting.seen_at, groups_quiet_at) + _KEEP_UNREADY_FOR
    if unlisting.out_since and (handover.pod.set_unready or not _is_out_only_if_unready(handover)):
        return min(
            unlisting.out_since + handover.settings.endpoint_lag - handover.pod.pre_stop, latest
        )
    return latest


def _keep_out(
    handover: Handover, unlisting: Unlisting, listing: list[IpGroup], groups_quiet_at: float
) -> None:
    """Plans the writes that keep the pod out of its Services.

    Each change of readiness may have a controller register the pod again. So during a target
    group's lag, the pod is kept unready only if a PodDisruptionBudget would count it.
    """
    pod = handover.pod
    now = handover.now
    # A successor that is withdrawn is one pod more than its budget needs.
    sets_unready = not unlisting.in_place_of and any(
        not pod.has_left(budget.keys) for budget in handover.surroundings.budgets
    )
    if _is_out_only_if_unready(handover):
        last_seconds = groups_quiet_at - handover.settings.endpoint_lag + pod.pre_stop
        handover.expect(last_seconds)
        sets_unready |= now >= last_seconds or bool(connection_draining(pod))
    if sets_unready:
        handover.context.plan.look_by(now + 1)
    is_late = now >= unlisting.seen_at + _CONTROLLER_REACTS_IN
    leaves = tuple(
        group
        for group in listing
        if _may_deregister(handover, group) and (is_late or not _leaves_by_label(handover, group))
    )
    for group in leaves:  # Saved before the write, so that the pod can be put back.
        unlisting.taken_out[group.id] = [
            target for address in pod.addresses for target in group.as_listed.get(address, ())
        ]
    change = replace(_make_change(handover, sets_unready=sets_unready), leaves=leaves)
    if change.sets_unready or change.to or leaves:
        handover.write(change)


# The three methods: readiness, a label, and deregistration.


def _make_change(handover: Handover, *, sets_unready: bool) -> Change:
    pod = handover.pod
    lag = _lag_of_groups(handover)
    labels = (
        _labels(handover)
        if handover.now < _kept_until(handover) or _groups_to_leave(handover)
        else []
    )
    return Change(
        PodStep.UNLIST,
        pod,
        to=detachment.relabelled(pod, labels, lag) if labels else None,
        sets_unready=bool(sets_unready or labels)
        and _can_set_unready(handover)
        and not pod.set_unready,
        lag=lag,
    )


def _can_set_unready(handover: Handover) -> bool:
    return not (UnlistMethod.READINESS in handover.state.refused_means or handover.only_groups)


def _needs_unreadiness(handover: Handover) -> bool:
    """Whether to set the pod unready, because kube-proxy lags beyond the pod's preStop hook."""
    return (
        handover.settings.endpoint_lag + connection_draining(handover.pod) > handover.pod.pre_stop
        and _can_set_unready(handover)
        and any(not service.lists_unready for service in handover.proxied)
    )


def _is_out_only_if_unready(handover: Handover) -> bool:
    """Whether the pod must be kept unready, as no changed label keeps it out of its Services."""
    return _needs_unreadiness(handover) and not all(
        handover.pod.has_left(service.selector) for service in handover.proxied
    )


def _groups_to_leave(handover: Handover) -> list[IpGroup]:
    """The target groups to take the pod out of, as they send to it beyond its preStop hook."""
    needed = {way.service for way in handover.stranded} if handover.only_groups else set()
    return [
        group
        for group in handover.groups
        if group.service not in needed
        and group_lag(group, handover.settings) > handover.pod.pre_stop
        and (_leaves_by_label(handover, group) or _may_deregister(handover, group))
    ]


def _lag_of_groups(handover: Handover) -> float:
    """The longest time for which the target groups that the pod leaves still send it requests."""
    detached = handover.pod.detached
    stored = detached.lag if detached and handover.surroundings.ip_groups else None
    return max(
        [
            stored or 0.0,
            *(group_lag(group, handover.settings) for group in _groups_to_leave(handover)),
        ]
    )


def _may_deregister(handover: Handover, group: IpGroup) -> bool:
    return group.targets is not None and not (
        UnlistMethod.DEREGISTRATION in handover.state.refused_means or handover.settings.watch_only
    )


def _leaves_by_label(handover: Handover, group: IpGroup) -> bool:
    selector = handover.selector_of(group)
    return handover.pod.has_left(selector) or not selector.keys().isdisjoint(_labels(handover))


def _labels(handover: Handover) -> list[str]:
    """The labels to change, which no policy mentions, so that the pod leaves its target groups.

    Only a detached pod has any, because another pod's owner would disown it. Where it can, the pod
    leaves its other Services and its budgets too. A pod that is kept for its connections always
    does, because a label lasts longer than the kubelet leaves a pod unready.
    """
    surroundings = handover.surroundings
    if (
        not handover.pod.detached
        or handover.only_groups
        or UnlistMethod.LABEL in handover.state.refused_means
    ):
        return []
    counted = [budget.keys for budget in surroundings.budgets]
    # A budget is counted anew only when a pod's readiness changes.
    fixed = set() if _can_set_unready(handover) else set(chain(*counted))
    bound = {group.service for group in surroundings.ip_groups}
    chosen: list[str] = []

    def choose_from(selectors: Iterable[Collection[str]]) -> None:
        for keys in selectors:
            if not handover.pod.has_left(keys) and set(keys).isdisjoint(chosen):
                chosen.extend(surroundings.free_labels(set(keys) - fixed)[:1])

    choose_from(service.selector for service in handover.services if service.title in bound)
    if chosen or handover.now < _kept_until(handover):
        choose_from(service.selector for service in handover.services)
        choose_from(counted)
    return chosen


# Time for open connections.


def _kept_until(handover: Handover) -> float:
    """Until when a replaced pod keeps running for its open connections, or 0 if it does not.

    That is for as long as its annotation asks, or as load balancers hold its node anyway.
    """
    unlisting = handover.state.unlisting
    if (
        handover.is_forced
        or handover.context.departure.phase.opens_node
        or handover.only_groups
        or handover.state.is_withdrawn
        or not handover.services
    ):
        return 0.0
    asked = min(connection_draining(handover.pod), handover.context.longest_hold(handover.pod))
    left_at = (unlisting.left_at or unlisting.seen_at) if unlisting else handover.now
    until = max(asked and left_at + asked, _free_until(handover))
    return min(until, handover.stop_at - handover.settings.endpoint_lag)


def _free_until(handover: Handover) -> float:
    """Until when the pod can keep running without delaying the node's release.

    That allows for the pod taking its whole grace period to stop.
    """
    drain = handover.drain
    pod = handover.pod
    surroundings = handover.surroundings
    if (
        not (pod.detached and surroundings.workload and drain.closing.labelled_at)
        or handover.settings.max_parallel
    ):
        return 0.0
    can_stay_out = (
        UnlistMethod.LABEL not in handover.state.refused_means
        and all(surroundings.free_labels(service.selector) for service in handover.proxied)
        and all(surroundings.free_labels(budget.keys) for budget in surroundings.budgets)
    )
    # Another replica would need the room that this pod takes within maxSurge.
    is_in_the_way = any(
        other.is_live and not other.detached and other.node in handover.context.seen.leaving
        for other in surroundings.workload.pods
    )
    if is_in_the_way or not (can_stay_out and handover.has_successor):
        return 0.0
    retry = drain.gate.profile.retry if drain.gate and pod.is_left_to_evictor else 0.0
    return handover.context.held_until - pod.grace - retry - _TO_BE_GONE
