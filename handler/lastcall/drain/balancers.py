"""The leave-balancers stage: what a reading of a balancer means, and what is left to wait for."""

import math
from collections.abc import Collection

from lastcall.clock import format_time
from lastcall.drain import pacing
from lastcall.drain.observed import Balancer, Reading
from lastcall.drain.plan import Plan
from lastcall.drain.record import MAX_TEXT, Drain, Membership, Stage
from lastcall.durations import format_duration
from lastcall.settings import Settings

_FRESH_FOR = 30.0
_FIRST_LOOK = 15.0
_STATE_LAG = 0.2


def take_reading(
    drain: Drain, reading: Reading, leaving: Collection[str], settings: Settings
) -> None:
    balancer, now = reading.balancer, reading.at
    mine = [each for each in reading.targets if each.instance_id == drain.instance_id]
    membership = drain.balancers.get(balancer.id)
    if not mine and (membership is None or membership.state == "unknown"):
        first = is_first_reading(drain, balancer)
        drain.balancers.pop(balancer.id, None)
        if first:
            _presume(drain, reading, settings)
        return

    if membership is None:
        membership = drain.balancers[balancer.id] = _new_membership(balancer, now)
    membership.seen_at, membership.recheck, membership.error = now, False, ""
    registered = [each for each in mine if each.state != "draining"]
    membership.presumed &= not mine
    if reading.delay is not None:
        membership.delay = reading.delay
    if registered:
        staying = {each.state for each in reading.targets if each.instance_id not in leaving}
        membership.state = "registered"
        membership.targets = [each.target for each in registered]
        membership.began_after, membership.began_before = now, None
        membership.last_healthy = "healthy" not in staying and any(
            each.state == "healthy" for each in registered
        )
        drain.replacement_coming |= membership.last_healthy and "initial" in staying
    elif mine:
        if membership.state != "draining":
            membership.state, membership.began_before, membership.given_up = "draining", now, False
        if membership.began_after is None:
            earliest = drain.excluded_at or drain.labelled_at or 0.0
            membership.began_after = max(earliest, now - (membership.delay or 0.0))
    elif membership.state != "left":
        _left(drain, membership, settings, now)


def take_failure(drain: Drain, balancer: Balancer, error: str, now: float) -> None:
    """A balancer that cannot be read may hold the instance, so it is waited for."""
    if balancer.id not in drain.balancers and not drain.scan.done:
        drain.balancers[balancer.id] = _new_membership(balancer, now)
    if membership := drain.balancers.get(balancer.id):
        membership.seen_at, membership.error = now, error[:MAX_TEXT]


def is_first_reading(drain: Drain, balancer: Balancer) -> bool:
    membership = drain.balancers.get(balancer.id)
    return membership.state == "unknown" if membership else not drain.scan.done


def may_have_left_unseen(drain: Drain, balancer: Balancer, settings: Settings, now: float) -> bool:
    """Whether a controller could have removed the instance before the first reading."""
    since = drain.excluded_at or drain.labelled_at
    return (
        balancer.kind == "nlb"
        and since is not None
        and now < since + settings.nlb_min_drain
        and balancer.id not in drain.attached_balancers
    )


def wants_deregistering(drain: Drain, membership: Membership, settings: Settings) -> bool:
    """Controllers register a node again unless it has the label, so the label comes first."""
    return (
        membership.state == "registered"
        and (drain.labelled_at is not None or drain.node_absent)
        and not (settings.watch_only or membership.denied)
    )


def deregistered(drain: Drain, membership: Membership, now: float) -> None:
    membership.state, membership.error = "draining", ""
    membership.seen_at = membership.began_after = membership.began_before = now
    drain.note(now, f"Deregistered from {membership.name}")


def deregistration_denied(drain: Drain, membership: Membership, cause: str, now: float) -> None:
    membership.denied = True
    text = f"May not deregister from {membership.name}, so its controller must do it. {cause}"
    drain.note(now, text, "DeregistrationDenied", warning=True)


def wants_reading(drain: Drain, membership: Membership, now: float) -> bool:
    """Besides the readings that are needed, a few on the way catch a new registration."""
    needed = _next_reading(drain, membership)
    if now >= needed:
        return True
    waited = membership.seen_at - (membership.began_before or membership.seen_at)
    pause = max(_FIRST_LOOK, min(3 * waited, 2 * pacing.TICK))
    return (
        membership.state == "draining"
        and membership.seen_at + pause <= now < needed - 2 * _FIRST_LOOK
    )


def _next_reading(drain: Drain, membership: Membership) -> float:
    seen = membership.seen_at
    if membership.error:
        return min(seen + pacing.TICK, pacing.retry(seen, drain.started_at))
    if membership.recheck:
        return seen
    if membership.state == "left" or membership.given_up:
        return math.inf
    slack = max(3.0, 0.04 * (seen - drain.started_at))
    if membership.state != "draining":
        return seen + min(slack, max(1.0, (seen - drain.started_at) / 4))
    # A target drains for its whole delay, even when idle. A Classic one may end at any time.
    delay = _FIRST_LOOK if membership.delay is None else membership.delay
    end = (membership.began_after or seen) + (0.0 if membership.kind == "classic" else delay)
    if seen < end:
        return end + _STATE_LAG
    return seen + min(slack, max(1.0, (seen - end) / 2))


def expected_end(membership: Membership, settings: Settings, now: float) -> float:
    if membership.state == "left":
        return membership.quiet_at
    lag = settings.nlb_min_drain if membership.kind == "nlb" else 0.0
    return (membership.began_before or now) + max(membership.delay or 0.0, lag)


def leave(drain: Drain, settings: Settings, plan: Plan, now: float) -> None:
    """Adds a blocker for each balancer that may still send traffic."""
    if not drain.scan.done:
        plan.wait(Stage.LEAVE_BALANCERS, "scan", "", "the search for its load balancers")
        plan.look_by(pacing.poll(now, drain.started_at))
    for membership in drain.balancers.values():
        plan.look_by(max(now + 0.5, _next_reading(drain, membership)))
        if wants_deregistering(drain, membership, settings) and not membership.error:
            plan.look_by(now + 0.5)
        if membership.state == "draining" and membership.delay is None:
            plan.look_by(pacing.retry(now, drain.started_at))
        if waiting := _waiting_for(drain, membership, settings, now):
            text, until = waiting
            if membership.error:
                text += f" ({membership.error})"
            plan.wait(Stage.LEAVE_BALANCERS, "target", membership.name, text, until)
            if until is not None and until > now and membership.state != "draining":
                plan.look_by(until)


def ask_for_last_look(drain: Drain, now: float) -> bool:
    """Before a release, old readings are taken again: the instance may have been put back."""
    for membership in drain.balancers.values():
        if membership.state == "left" and not membership.presumed:
            membership.recheck |= now - membership.seen_at > _FRESH_FOR
    return any(membership.recheck for membership in drain.balancers.values())


def _waiting_for(
    drain: Drain, membership: Membership, settings: Settings, now: float
) -> tuple[str, float | None] | None:
    name = membership.name
    if membership.recheck:
        return f"a last look at {name}", None
    if membership.state == "unknown":
        return f"a reading of {name}", None
    if membership.state == "left":
        if now >= membership.quiet_at:
            return None
        return f"the NLB of {name} to stop opening new flows", membership.quiet_at
    if membership.state == "draining":
        if membership.delay is None:
            return f"the deregistration delay of {name}", None
        text = f"the {format_duration(membership.delay)} deregistration delay of {name}"
        return text, expected_end(membership, settings, now)
    if not (settings.watch_only or membership.denied):
        return f"deregistration from {name}", None
    until = (drain.labelled_at or drain.started_at) + settings.controller_wait
    if now < until:
        return f"a controller to deregister it from {name}", until
    if not membership.given_up:
        membership.given_up = True
        text = f"No controller deregistered the instance from {name}. Requests to it will fail"
        drain.note(now, text, "StillRegistered", warning=True)
    return None


def _new_membership(balancer: Balancer, now: float) -> Membership:
    return Membership(name=balancer.name, kind=balancer.kind, state="unknown", seen_at=now)


def _left(drain: Drain, membership: Membership, settings: Settings, now: float) -> None:
    membership.state, membership.targets, membership.given_up = "left", [], False
    if membership.kind == "nlb":
        # The latest time at which deregistration can have begun, given that it is over.
        began = min(membership.began_before or now, now - (membership.delay or 0.0))
        membership.quiet_at = max(began, membership.began_after or 0.0) + settings.nlb_min_drain
    drain.note(now, f"Left {membership.name}")


def _presume(drain: Drain, reading: Reading, settings: Settings) -> None:
    balancer, now = reading.balancer, reading.at
    if not reading.serves_cluster or not may_have_left_unseen(drain, balancer, settings, now):
        return
    since = drain.excluded_at or drain.labelled_at or now
    if drain.excluded_at is None and now < since + (reading.delay or 0.0):
        return  # Had our own label removed it, it would still be listed as draining.
    membership = drain.balancers[balancer.id] = _new_membership(balancer, now)
    membership.state, membership.presumed = "left", True
    membership.quiet_at = since + settings.nlb_min_drain
    drain.note(
        now,
        f"A controller may have removed it from {balancer.name} already, "
        f"whose NLB can open new flows until {format_time(membership.quiet_at)}",
    )
