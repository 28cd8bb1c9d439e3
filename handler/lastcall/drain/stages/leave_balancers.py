"""The leave-balancers stage: deregisters the instance, and waits until no traffic can come."""

import math

from lastcall.drain.balancers import memberships
from lastcall.drain.context import Context
from lastcall.drain.model import pacing
from lastcall.drain.model.marks import Mark
from lastcall.drain.model.plan import Wait
from lastcall.drain.model.record import Membership
from lastcall.drain.model.words import BlockerKind, Stage
from lastcall.drain.model.words import MembershipState as State
from lastcall.drain.stages import close_label
from lastcall.durations import format_duration


def run(context: Context) -> None:
    drain, now = context.drain, context.now
    if not drain.scan.done:
        text = _with_error("the search for its load balancers", drain.scan.error)
        context.wait(Stage.LEAVE_BALANCERS, Wait(BlockerKind.SCAN, "", text))
    for key, membership in drain.balancers.items():
        if until := _replacement_awaited_until(context, membership):
            text = f"a healthy target in {membership.name} on a node that stays"
            context.wait(
                Stage.LEAVE_BALANCERS, Wait(BlockerKind.REPLACEMENT, membership.name, text, until)
            )
            continue
        _deregister(context, key, membership)
        if _controller_is_late(context, membership):
            memberships.give_up(drain, membership, now)
        elif waiting := _waiting_for(context, membership):
            text, until = _with_error(waiting[0], membership.error), waiting[1]
            context.wait(
                Stage.LEAVE_BALANCERS, Wait(BlockerKind.TARGET, membership.name, text, until)
            )


def _deregister(context: Context, key: str, membership: Membership) -> None:
    """Plans the deregistration once the node has the label. Without it, controllers undo it."""
    drain, plan, now = context.drain, context.plan, context.now
    if not (
        drain.closing.labelled_at or drain.instance.node_absent or context.has_given_up(Mark.LABEL)
    ):
        return
    due = memberships.next_deregistration(drain, membership, context.settings)
    if now >= due:
        plan.deregister.append(key)
        if membership.error:
            plan.look_by(pacing.retry(now, drain.started_at))
    elif due < math.inf:
        plan.look_by(due)


def _replacement_awaited_until(context: Context, membership: Membership) -> float | None:
    """Until when a last healthy target stays, if the close stage did not know of it."""
    is_last = membership.state == State.REGISTERED and membership.last_healthy
    if not (is_last and membership.found_late and close_label.expects_replacement(context.drain)):
        return None
    until = close_label.replacement_wait_ends(context)
    return until if context.now < until else None


def _controller_wait_ends(context: Context, membership: Membership) -> float | None:
    """Until when a controller is waited for. None if we can deregister the instance ourselves."""
    drain, settings = context.drain, context.settings
    if membership.state != State.REGISTERED or not (settings.watch_only or membership.denied):
        return None
    if context.plan.waits_in(Stage.CLOSE):
        return context.wait_ends(context.now, settings.controller_wait)  # It has not been told yet.
    return context.wait_ends(
        drain.closing.labelled_at or drain.started_at, settings.controller_wait
    )


def _controller_is_late(context: Context, membership: Membership) -> bool:
    until = _controller_wait_ends(context, membership)
    return until is not None and context.now >= until and not membership.recheck


def _waiting_for(context: Context, membership: Membership) -> tuple[str, float | None] | None:
    name = membership.name
    if membership.recheck:
        return f"a last look at {name}", None
    if membership.state == State.LEFT:
        if context.now >= membership.quiet_at:
            return None
        return f"the NLB of {name} to stop opening new flows", membership.quiet_at
    if membership.state == State.DRAINING:
        if membership.delay is None:
            return f"the deregistration delay of {name}", None
        text = f"the {format_duration(membership.delay)} deregistration delay of {name}"
        return text, memberships.expected_end(membership, context.settings, context.now)
    if membership.state != State.REGISTERED:
        return f"a reading of {name}", None
    if until := _controller_wait_ends(context, membership):
        return f"a controller to deregister it from {name}", until
    return f"deregistration from {name}", None


def _with_error(text: str, error: str) -> str:
    return f"{text} ({error})" if error else text
