"""Takes a successor out of its Services, so that the pod that it was to replace can stay.

A ReplicaSet that gets a pod back removes one at once, with no regard for the lag.
"""

from lastcall.drain.balancers import memberships
from lastcall.drain.context import Context
from lastcall.drain.handover import detach, means, unlist, unlistings
from lastcall.drain.handover.step import Handover
from lastcall.drain.handover.unlistings import Means
from lastcall.drain.model.observed import Pod
from lastcall.drain.model.plan import Change, PodStep
from lastcall.drain.model.words import BlockerKind
from lastcall.drain.pods.verdicts import Judged

_SOONER_THAN_HEALTH_CHECKS = 5.0


def give_back(handover: Handover) -> None:
    """Gives a detached pod back, once no traffic depends on its successor."""
    successor = _successor(handover)
    if successor is not None and _is_only_way_in(handover, successor):
        handover.wait(BlockerKind.POD, f"{handover.pod.title} to get requests again", None)
    elif successor is None or not _await_lag(handover, successor):
        detach.give_back(handover, successor)


def _is_only_way_in(handover: Handover, successor: Pod) -> bool:
    """Whether the pod, or its node, has yet to become a healthy target again."""
    context, drain = handover.context, handover.context.drain
    since = drain.reopening_since or drain.progress_at
    if successor.uid in drain.unlisted or context.now >= since + context.settings.replacement_wait:
        return False
    ports = _local_ports(handover)
    return context.peers.last_in(successor, handover.around) is not None or any(
        not membership.is_healthy and not ports.isdisjoint(membership.ports or ports)
        for membership in drain.balancers.values()
    )


def _local_ports(handover: Handover) -> set[int]:
    services = handover.context.seen.services
    return {port for each in services if each.selects(handover.pod) for port in each.node_ports}


def _await_lag(handover: Handover, successor: Pod) -> bool:
    """Takes the successor out of its Services. Says whether traffic may still reach it."""
    context = handover.context
    known = context.drain.unlisted.get(successor.uid)
    has_left = bool(known and known.node_taken_out)
    is_exposed = context.is_only_local_pod(successor) and not has_left
    leave = _leave_balancers(handover, successor) if is_exposed or has_left else None
    if context.peers.last_in(successor, handover.around) is not None or (is_exposed and not leave):
        return False  # Unready, it would lose more requests than in its preStop hook.
    step = Handover(context, Judged(successor, handover.judged.verdict), handover.stage)
    step.around = handover.around
    context.reviewed.add(successor.uid)
    unlisting = unlistings.begin(context.drain, successor, means.group_lag(step), context.now)
    unlistings.record_withdrawal(unlisting, successor, handover.pod)
    if is_exposed:
        step.wait(BlockerKind.LAG, f"traffic to stop reaching {successor.title}", None)
    elif not unlist.wait_out_lag(step, unlisting):
        return False
    if leave is not None:  # In each pass, as a controller registers the node when others change.
        context.plan.changes.append(leave)
        context.plan.look_by(context.now + _SOONER_THAN_HEALTH_CHECKS)
    return True


def _leave_balancers(handover: Handover, successor: Pod) -> Change | None:
    """The change that takes the successor's node out of its Local Services' target groups.

    They would otherwise send that node requests until its health checks had failed.
    """
    drain, settings = handover.context.drain, handover.context.settings
    ports = _local_ports(handover)
    groups = {
        key: membership
        for key, membership in drain.balancers.items()
        if membership.kind != "classic" and not ports.isdisjoint(membership.ports)
    }
    is_refused = unlistings.why_refused(drain, successor, Means.DEREGISTRATION)
    if not groups or settings.watch_only or is_refused:
        return None
    lag = max(memberships.lag_of(membership.kind, settings) for membership in groups.values())
    return Change(
        PodStep.DEREGISTER_NODE,
        successor,
        ports={key: membership.ports for key, membership in groups.items()},
        lag=lag + settings.endpoint_lag,  # Only then may the successor be unready.
    )


def put_back_others(context: Context) -> None:
    """Has each successor serve again whose withdrawal this pass did not go on with."""
    for uid, unlisting in context.drain.unlisted.items():
        if unlisting.in_place_of and uid not in context.reviewed:
            namespace, _, name = unlisting.pod.partition("/")
            context.plan.changes.append(Change(PodStep.RELIST, Pod(namespace, name, uid)))


def _successor(handover: Handover) -> Pod | None:
    """The newest ready pod of the ReplicaSet, if one would be too many."""
    pod, workload, unlisted = (
        handover.pod,
        handover.around.workload,
        handover.context.drain.unlisted,
    )
    if workload is None or not pod.ready:
        return None
    others = [
        other
        for other in workload.pods
        if other.is_serving and not other.detached
        if other.owner_uid == pod.owner_uid
    ]
    for other in others:
        if other.uid in unlisted and unlisted[other.uid].in_place_of == pod.uid:
            return other
    if not detach.would_displace_a_replica(handover):
        return None
    free = (other for other in others if other.uid not in unlisted)
    return max(free, key=lambda other: (other.created_at, other.name), default=None)
