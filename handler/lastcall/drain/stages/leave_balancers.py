"""The leave-balancers stage: deregisters the instance, and waits until no traffic can come.

If lastcall may not deregister targets, it waits for the cluster's controller to do that.
"""

from lastcall.drain.balancers import memberships
from lastcall.drain.context import Context
from lastcall.drain.model import pacing
from lastcall.drain.model.marks import Mark
from lastcall.drain.model.plan import Wait
from lastcall.drain.model.record import Membership
from lastcall.drain.model.words import BlockerKind, MembershipState, Stage
from lastcall.drain.stages import close_label
from lastcall.durations import format_duration


def run(context: Context) -> None:
    drain = context.drain
    if not drain.scan.done:
        context.wait(
            Wait(
                BlockerKind.SCAN,
                "",
                _with_error("the search for its load balancers", drain.scan.error),
            ),
            Stage.LEAVE_BALANCERS,
        )
    for key, membership in drain.balancers.items():
        # The close stage could not wait for a last healthy target that was found after the label.
        is_last = (
            membership.is_last_target
            and membership.found_late
            and close_label.expects_replacement(drain)
        )
        if is_last and context.now < (until := close_label.replacement_wait_ends(context)):
            context.wait(close_label.wait_for_target(membership, until), Stage.LEAVE_BALANCERS)
            continue
        _deregister(context, key, membership)
        if waiting := _waiting_for(context, membership):
            text, ends_at = waiting
            context.wait(
                Wait(
                    BlockerKind.TARGET,
                    membership.name,
                    _with_error(text, membership.error),
                    ends_at,
                ),
                Stage.LEAVE_BALANCERS,
            )


def _deregister(context: Context, key: str, membership: Membership) -> None:
    """Plans the instance's deregistration, once the node has the exclusion label.

    Without that label, a controller would register the instance again.
    """
    drain = context.drain
    plan = context.plan
    if drain.closing.labelled_at or drain.instance.node_absent or context.has_given_up(Mark.LABEL):
        due = memberships.next_deregistration(drain, membership, context.settings)
        if context.now < due:
            plan.look_by(due)
        else:
            plan.deregister.append(key)
            if membership.error:
                plan.look_by(pacing.retry(context.now, drain.started_at))


def _waiting_for(context: Context, membership: Membership) -> tuple[str, float | None] | None:
    """Says what the drain waits for from one load balancer, and until when.

    It gives up on a controller that has not deregistered the instance in time.
    """
    drain = context.drain
    settings = context.settings
    now = context.now
    name = membership.name
    if membership.recheck:
        return f"a last look at {name}", None
    if membership.state == MembershipState.LEFT:
        if now >= membership.quiet_at:
            return None
        return f"the NLB of {name} to stop opening new flows", membership.quiet_at
    if membership.state == MembershipState.DRAINING:
        if membership.delay is None:
            return f"the deregistration delay of {name}", None
        return (
            f"the {format_duration(membership.delay)} deregistration delay of {name}",
            memberships.expected_end(membership, settings, now),
        )
    if membership.state != MembershipState.REGISTERED:
        return f"a reading of {name}", None
    if not (settings.watch_only or membership.denied):
        return f"deregistration from {name}", None
    # While the close stage waits, no label has told the controller yet.
    told_at = (
        now if context.plan.waits_in(Stage.CLOSE) else drain.closing.labelled_at or drain.started_at
    )
    if now < (until := context.wait_ends(told_at, settings.controller_wait)):
        return f"a controller to deregister the instance from {name}", until
    memberships.give_up(drain, membership, now)
    return None


def _with_error(text: str, error: str) -> str:
    return f"{text} ({error})" if error else text
