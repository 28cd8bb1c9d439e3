"""What a reading of a load balancer's targets means for a drain, and when the next reading is due.

A membership is the drain's record of its instance in one target group or Classic load balancer.
"""

import math
from collections.abc import Collection, Set

from lastcall.clock import format_time
from lastcall.drain.balancers import search
from lastcall.drain.model import pacing
from lastcall.drain.model.observed import Balancer, Reading, TargetHealth, TargetState
from lastcall.drain.model.record import MAX_TEXT, Drain, Membership
from lastcall.drain.model.words import MembershipState as State
from lastcall.settings import Settings

FRESH_FOR = 30.0
_FIRST_LOOK = 15.0  # At a draining target whose delay is not known.
_STATE_LAG = 0.2
_PROXY_LAG = 10.0  # Of an ALB or a Classic balancer. An assumption: AWS gives no figure.
_CONTROLLER_LAG = 2.0  # From the label to a controller's deregistration, as a guess.
_USUAL_DELAY = 300.0
_NODE_PORTS = range(30000, 32768)
_RETRY_DENIED_AFTER = 10.0


def balancer_of(balancer_id: str, membership: Membership) -> Balancer:
    return Balancer(balancer_id, membership.name, membership.kind)


def take_reading(
    drain: Drain, reading: Reading, leaving: Collection[str], settings: Settings
) -> None:
    """Updates what the drain knows of one load balancer, from a new reading of its targets."""
    balancer, now = reading.balancer, reading.at
    mine = reading.by_instance.get(drain.instance_id, [])
    membership = drain.balancers.get(balancer.id)
    if not mine and (membership is None or membership.state == State.UNKNOWN):
        if is_first_reading(drain, balancer):
            drain.balancers.pop(balancer.id, None)
            search.rule_out(drain, balancer)
            _presume(drain, reading, settings)
        return

    if membership is None:
        membership = _add_membership(drain, balancer, now)
    membership.seen_at = now
    membership.recheck = False
    membership.error = ""
    membership.presumed &= not mine
    if not mine and reading.delay is not None:
        membership.delay = reading.delay
    registered = [target for target in mine if not _is_leaving(target, membership)]
    membership.is_healthy = any(target.state == TargetHealth.HEALTHY for target in registered)
    may_be_our_doing = drain.closing.labelled_at and not (settings.watch_only or membership.denied)
    if membership.state == State.REGISTERED and not registered and may_be_our_doing:
        _remember_targets(drain, membership)  # A crash may have hidden our call.
    if registered:
        _registered(membership, reading, registered, frozenset(leaving))
    elif mine:
        _draining(drain, membership, now)
    elif membership.state != State.LEFT:
        _left(drain, membership, settings, now)
    if reading.delay is not None:
        take_delay(membership, reading.delay)


def take_failure(drain: Drain, balancer: Balancer, error: str, now: float) -> None:
    """Records a failed reading of a load balancer.

    If the balancer may hold the instance, the drain waits for it.
    """
    if balancer.id not in drain.balancers and not search.is_ruled_out(drain, balancer):
        _add_membership(drain, balancer, now)
    if membership := drain.balancers.get(balancer.id):
        membership.seen_at, membership.error = now, error[:MAX_TEXT]


def take_delay(membership: Membership, delay: float) -> None:
    """Records a balancer's deregistration delay, and infers when the deregistration began."""
    if membership.delay is None and membership.state == State.DRAINING:
        # It was still draining when it was last seen.
        earliest = min(membership.seen_at - delay, membership.began_before or math.inf)
        membership.began_after = max(membership.began_after or 0.0, earliest)
    membership.delay = delay


def guess_delay(membership: Membership, delay: float) -> None:
    """Guesses a balancer's deregistration delay from the short delay of another target group.

    A cluster's target groups mostly have the same delay.
    """
    if delay < _FIRST_LOOK and membership.state != State.LEFT:
        membership.likely_delay = delay


def deregistered(drain: Drain, membership: Membership, now: float) -> None:
    """Records that lastcall has just deregistered the instance from the balancer."""
    membership.state, membership.error = State.DRAINING, ""
    membership.denied = membership.given_up = membership.is_healthy = False
    _remember_targets(drain, membership)
    membership.seen_at = membership.began_before = now
    drain.note(now, f"Deregistered from {membership.name}")


def put_back(membership: Membership) -> None:
    """Records that the instance is a target of the balancer again, or that lastcall gave up."""
    membership.taken_out, membership.error, membership.recheck = [], "", True


def record_failed_write(membership: Membership, cause: str, *, is_invalid: bool = False) -> None:
    membership.error, membership.is_invalid = cause[:MAX_TEXT], is_invalid


def deregistration_denied(drain: Drain, membership: Membership, cause: str, now: float) -> None:
    """Records that IAM denies the deregistration, so that the balancer's controller must do it."""
    if not membership.denied:
        text = (
            f"lastcall may not deregister the instance from {membership.name}, "
            "so the controller must. The role is "
            f"denied a balancer that has another cluster's tag, or lacks BalancerTag. {cause}"
        )
        drain.note(now, text, "DeregistrationDenied", warning=True)
    membership.denied, membership.denied_at = True, now


def give_up(drain: Drain, membership: Membership, now: float) -> None:
    """Records that no controller deregistered the instance in time, and warns on the Node."""
    if not membership.given_up:
        membership.given_up = True
        text = f"No controller deregistered the instance from {membership.name}."
        drain.note(now, f"{text} Requests to it will fail", "StillRegistered", warning=True)


def read_all_again(drain: Drain, now: float) -> None:
    """Starts the search for the instance's balancers anew.

    While the Node had no exclusion label, a controller may have registered the instance anywhere.
    """
    search.restart(drain, now)
    for membership in drain.balancers.values():
        membership.recheck = True


def begin_last_look(drain: Drain, now: float, rate: float) -> bool:
    """Has old readings of the balancers repeated before the release. Returns whether any is due.

    The instance may have been registered again. A reading's age counts from the start of this final
    check, or a slow check would never end.
    """
    if drain.progress.last_look_at is None:
        drain.progress.last_look_at = now
    too_old = drain.progress.last_look_at - FRESH_FOR
    search.look_for_new(drain, max(too_old, drain.started_at))
    too_old -= len(drain.balancers) / rate  # One round of readings takes that long.
    for membership in drain.balancers.values():
        if membership.state == State.LEFT and not membership.presumed:
            membership.recheck |= membership.seen_at < too_old
    return not drain.scan.done or any(membership.recheck for membership in drain.balancers.values())


def cancel_last_look(drain: Drain) -> None:
    drain.progress.last_look_at = None


def is_first_reading(drain: Drain, balancer: Balancer) -> bool:
    """Whether the drain has yet to learn if its instance is in this balancer."""
    if membership := drain.balancers.get(balancer.id):
        return membership.state == State.UNKNOWN
    return not search.is_ruled_out(drain, balancer)


def may_have_left_unseen(drain: Drain, balancer: Balancer, settings: Settings, now: float) -> bool:
    """Whether a controller may have removed the instance from an NLB's group only recently.

    The NLB would then still send new flows to the instance, although it no longer lists it.
    """
    since = drain.closing.excluded_at or drain.closing.labelled_at
    return (
        balancer.kind == "nlb"
        and since is not None
        and not drain.closing.is_label_deferred
        and now < since + settings.nlb_min_drain
        and balancer.id not in drain.instance.attached_balancers
    )


def next_deregistration(drain: Drain, membership: Membership, settings: Settings) -> float:
    """From when lastcall may try to deregister the instance.

    A denied call is retried less and less often.
    """
    if membership.state != State.REGISTERED or settings.watch_only:
        return math.inf
    if not membership.denied:
        return 0.0
    denied_at = membership.denied_at or drain.started_at
    return denied_at + min(pacing.TICK, max(_RETRY_DENIED_AFTER, denied_at - drain.started_at))


def wants_reading(drain: Drain, membership: Membership, now: float, *, watch_only: bool) -> bool:
    """Whether to read the balancer's targets now.

    That is when a reading is due, and now and then during a long delay, to catch a new
    registration.
    """
    due = next_reading(drain, membership, watch_only=watch_only)
    if now >= due:
        return True
    waited = membership.seen_at - (membership.began_before or membership.seen_at)
    pause = max(_FIRST_LOOK, min(3 * waited, 2 * pacing.TICK))
    return (
        membership.state == State.DRAINING
        and membership.seen_at + pause <= now < due - 2 * _FIRST_LOOK
    )


def next_reading(drain: Drain, membership: Membership, *, watch_only: bool) -> float:
    """When the balancer's targets must be read next for this drain."""
    seen = membership.seen_at
    if membership.error:
        return min(seen + pacing.TICK, pacing.retry(seen, drain.started_at))
    if membership.recheck:
        return seen
    slack = max(3.0, 0.04 * (seen - drain.started_at))
    is_open = drain.departure.phase.opens_node or not (
        drain.closing.labelled_at or drain.closing.excluded_at
    )
    if (is_open or drain.closing.is_label_deferred) and membership.state != State.REGISTERED:
        return seen + slack  # A controller may register the instance again at any moment.
    if membership.state == State.LEFT or membership.given_up:
        return math.inf
    if membership.state == State.DRAINING:
        end = _likely_end(drain, membership)
        return end + _STATE_LAG if seen < end else seen + min(slack, max(1.0, (seen - end) / 2))
    awaits_controller = drain.closing.labelled_at is not None and (watch_only or membership.denied)
    awaits_controller |= seen < (drain.closing.excluded_at or 0.0) + _FIRST_LOOK
    if membership.state == State.REGISTERED and not (awaits_controller or membership.last_healthy):
        return seen + max(FRESH_FOR, slack)  # The next change is ours to make.
    return seen + min(slack, max(1.0, (seen - drain.started_at) / 4))


def needs_delay(drain: Drain, membership: Membership) -> bool:
    """Whether reading the deregistration delay is worth a call.

    A short delay is over by the first reading anyway.
    """
    return drain.departure.has_fixed_end or membership.seen_at >= _likely_end(drain, membership)


def needs_delay_ahead(drain: Drain, membership: Membership) -> bool:
    """Whether the balancer's deregistration delay must be known before any deregistration.

    The delay says when a node that stays in its balancers must leave them. Also, a Classic balancer
    with no delay cuts connections, which is a disruption.
    """
    stays_in = drain.closing.kept_open or not drain.departure.is_urgent
    is_wanted = membership.kind == "classic" or (stays_in and membership.state == State.REGISTERED)
    return is_wanted and membership.delay is None


def expected_end(membership: Membership, settings: Settings, now: float) -> float:
    """When the balancer should have stopped sending the instance any traffic."""
    if membership.state == State.LEFT:
        return membership.quiet_at
    lag = settings.nlb_min_drain if membership.kind == "nlb" else 0.0
    return (membership.began_before or now) + max(membership.delay or 0.0, lag)


def new_flows_end(membership: Membership, settings: Settings) -> float:
    """When the balancer stops sending the instance new connections."""
    if membership.state == State.LEFT:
        return membership.quiet_at
    if membership.state != State.DRAINING:
        return math.inf
    return (membership.began_before or membership.seen_at) + lag_of(membership.kind, settings)


def has_left_all(drain: Drain, now: float) -> bool:
    """Whether none of the balancers that were found can still send the instance traffic."""
    known = drain.balancers.values()
    return all(place.state == State.LEFT and now >= place.quiet_at for place in known)


def may_reach_host_ports(drain: Drain) -> bool:
    """Whether a balancer may send to a port of the instance that is no Service's NodePort."""
    return any(
        target.get("Port") not in _NODE_PORTS
        for membership in drain.balancers.values()
        for target in membership.targets
    )


def time_to_leave(drain: Drain, settings: Settings) -> float:
    """How many seconds the instance's slowest load balancer takes to deregister it."""
    delays = (
        max(
            _USUAL_DELAY if membership.delay is None else membership.delay,
            lag_of(membership.kind, settings),
        )
        for membership in drain.balancers.values()
    )
    return max(delays, default=0.0)


def lag_of(kind: str, settings: Settings) -> float:
    """For how many seconds this kind of balancer still sends to a target that is `draining`."""
    return settings.nlb_min_drain if kind == "nlb" else _PROXY_LAG


def _likely_end(drain: Drain, membership: Membership) -> float:
    """When a draining target should have left.

    A target group keeps a target for the whole delay, even if it is idle. A Classic balancer may
    drop it at any time.
    """
    before = membership.began_before or membership.seen_at
    began = membership.began_after or before
    if drain.closing.excluded_at is None and drain.closing.labelled_at is not None:
        # The rate limit can put our own call well behind the controller's.
        began = min(before, max(began, drain.closing.labelled_at + _CONTROLLER_LAG))
    if membership.kind == "classic":
        return began
    guess = _FIRST_LOOK if membership.likely_delay is None else membership.likely_delay
    delay = guess if membership.delay is None else membership.delay
    if drain.closing.excluded_at is None and membership.seen_at >= began + delay:
        began = before  # It is still there, so no controller was quicker than we.
    return began + delay


def _is_leaving(target: TargetState, membership: Membership) -> bool:
    if target.state == TargetHealth.UNHEALTHY_DRAINING:
        return membership.state == State.DRAINING  # One that is put back starts as `initial`.
    return target.state == TargetHealth.DRAINING


def _remember_targets(drain: Drain, membership: Membership) -> None:
    if drain.departure.can_be_called_off or drain.departure.comes_back:
        membership.taken_out = membership.targets


def _add_membership(drain: Drain, balancer: Balancer, now: float) -> Membership:
    membership = drain.balancers[balancer.id] = Membership(
        name=balancer.name,
        kind=balancer.kind,
        state=State.UNKNOWN,
        seen_at=now,
        found_late=drain.closing.labelled_at is not None,
    )
    return membership


def _registered(
    membership: Membership, reading: Reading, targets: list[TargetState], leaving: Set[str]
) -> None:
    membership.state = State.REGISTERED
    membership.targets = [target.target for target in targets]
    membership.began_after, membership.began_before = reading.at, None
    membership.ports = [int(target["Port"]) for target in membership.targets if "Port" in target]
    membership.last_healthy = membership.is_healthy and not reading.has_outside(
        leaving, TargetHealth.HEALTHY
    )
    membership.mostly_leaving = reading.is_mostly_on(leaving)
    if membership.last_healthy and reading.has_outside(leaving, TargetHealth.INITIAL):
        membership.replacement_starting, membership.starting_seen_at = True, reading.at


def _draining(drain: Drain, membership: Membership, now: float) -> None:
    if membership.state != State.DRAINING:
        membership.state, membership.began_before, membership.given_up = State.DRAINING, now, False
    if membership.began_after is None:
        membership.began_after = drain.closing.excluded_at or drain.closing.labelled_at


def _left(drain: Drain, membership: Membership, settings: Settings, now: float) -> None:
    membership.state, membership.targets, membership.given_up = State.LEFT, [], False
    if membership.kind == "nlb":
        # The latest time at which deregistration can have begun, given that it is over.
        began = min(membership.began_before or now, now - (membership.delay or 0.0))
        membership.quiet_at = max(began, membership.began_after or 0.0) + settings.nlb_min_drain
    drain.note(now, f"Left {membership.name}")
    # The release needs a recent list of the balancers. Asking for it now can save a pass.
    search.look_for_new(drain, now - FRESH_FOR)


def _presume(drain: Drain, reading: Reading, settings: Settings) -> None:
    """Has the drain wait for an NLB that may have dropped the instance before the first reading."""
    balancer, now = reading.balancer, reading.at
    if not reading.serves_cluster or not may_have_left_unseen(drain, balancer, settings, now):
        return
    since = drain.closing.excluded_at or drain.closing.labelled_at or now
    if drain.closing.excluded_at is None and now < since + (reading.delay or 0.0):
        return  # Had our own label removed it, it would still be listed as draining.
    membership = _add_membership(drain, balancer, now)
    membership.state, membership.presumed = State.LEFT, True
    membership.quiet_at = since + _CONTROLLER_LAG + settings.nlb_min_drain
    drain.note(
        now,
        f"A controller may have removed the instance from {balancer.name} already, "
        f"whose NLB can open new flows until {format_time(membership.quiet_at)}",
    )


def news(drain: Drain) -> tuple[object, object]:
    """Two snapshots of a drain's balancers, which the caller compares with earlier snapshots.

    The first has what the stages act on, and the second has any progress. Leaving one of thirty
    target groups is progress, but changes nothing for the pods.
    """
    scan, known = drain.scan, drain.balancers.values()
    states = {
        (
            membership.state,
            membership.recheck,
            membership.last_healthy,
            membership.denied,
            membership.error,
        )
        for membership in known
    }
    for_stages = scan.done, scan.likely_done, scan.error, len(known), states
    delays = [membership.delay for membership in known]
    progress = (
        scan.searched,
        delays,
        [(membership.state, membership.seen_at) for membership in known],
    )
    return (for_stages, delays if drain.departure.has_fixed_end else None), progress
