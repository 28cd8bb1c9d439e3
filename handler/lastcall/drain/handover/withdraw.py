"""Takes a successor out of its Services, so that the pod that it was to replace can stay.

A ReplicaSet that gets a pod back removes one at once, with no regard for the lag.
"""

from lastcall.drain.balancers import memberships
from lastcall.drain.context import Context
from lastcall.drain.handover import detach, means, successor_wait, unlist
from lastcall.drain.handover.step import Handover
from lastcall.drain.model.observed import Pod
from lastcall.drain.model.plan import Change, PodStep, Wait
from lastcall.drain.model.pod_state import Means
from lastcall.drain.model.words import BlockerKind
from lastcall.drain.outcome import tracking
from lastcall.drain.pods import callers
from lastcall.drain.pods.verdicts import Judged

_SOONER_THAN_HEALTH_CHECKS = 5.0


def undo(handover: Handover) -> Wait | None:
    """Takes back the last step of the handover of a pod that stays after all."""
    if handover.is_unlisted:
        return unlist.undo(handover)
    successor = _successor(handover)
    if successor is not None and _is_not_back_yet(handover, successor):
        return handover.wait(BlockerKind.POD, f"{handover.pod.title} to get requests again", None)
    wait = _await_lag(handover, successor) if successor else None
    if wait is None:
        detach.give_back(handover, successor)
        successor_wait.forget_waits(handover.context.drain, handover.pod)
    return wait


def _is_not_back_yet(handover: Handover, successor: Pod) -> bool:
    """Whether the pod, or its node, has yet to become a healthy target again."""
    context, drain = handover.context, handover.context.drain
    since = drain.progress.reopening_since or drain.timing.progress_at
    if (
        drain.state_of(successor).unlisting is not None
        or context.now >= since + context.settings.replacement_wait
    ):
        return False
    # Until then a readiness gate may shut, and its ReplicaSet would remove this pod instead.
    if handover.pod.is_gated or not callers.is_healthy_target(handover.pod, handover.around):
        return True
    ports = _local_ports(handover)
    return context.peers.last_in(successor, handover.around) is not None or any(
        not membership.is_healthy and not ports.isdisjoint(membership.ports or ports)
        for membership in drain.balancers.values()
    )


def _local_ports(handover: Handover) -> set[int]:
    services = handover.context.seen.services
    return {port for each in services if each.selects(handover.pod) for port in each.node_ports}


def _await_lag(handover: Handover, successor: Pod) -> Wait | None:
    """Takes the successor out of its Services, and waits until no traffic can reach it."""
    context = handover.context
    known = context.drain.state_of(successor).unlisting
    has_left = bool(known and known.node_taken_out)
    is_exposed = context.is_only_local_pod(successor) and not has_left
    leave = _leave_balancers(handover, successor) if is_exposed or has_left else None
    if context.peers.last_in(successor, handover.around) is not None or (is_exposed and not leave):
        return None  # Unready, it would lose more requests than in its preStop hook.
    step = Handover(context, Judged(successor, handover.judged.verdict), handover.stage)
    step.around = handover.around
    context.reviewed.add(successor.uid)
    unlisting = tracking.begin_unlisting(
        context.drain, successor, means.group_lag(step), context.now
    )
    unlisting.in_place_of = handover.pod.uid
    if is_exposed:
        wait: Wait | None = step.wait(
            BlockerKind.LAG, f"traffic to stop reaching {successor.title}", None
        )
    else:
        wait = unlist.wait_out_lag(step, unlisting)
    if wait and leave:  # In each pass, as a controller registers the node when others change.
        context.plan.changes.append(leave)
        context.plan.look_by(context.now + _SOONER_THAN_HEALTH_CHECKS)
    return wait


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
    is_refused = Means.DEREGISTRATION in drain.state_of(successor).refused_means
    if not groups or settings.watch_only or is_refused:
        return None
    lag = max(memberships.lag_of(membership.kind, settings) for membership in groups.values())
    return Change(
        PodStep.DEREGISTER_NODE,
        successor,
        ports={key: membership.ports for key, membership in groups.items()},
        lag=lag + settings.endpoint_lag,  # Only then may the successor be unready.
    )


def end_withdrawals(context: Context) -> None:
    """Ends each withdrawal that this pass did not go on with.

    If the old pod was given back, its ReplicaSet removes the successor. Otherwise the successor
    serves again.
    """
    given_back = {pod.uid for pod in context.seen.pods if pod.is_live and not pod.detached}
    for uid, state in context.drain.pods.items():
        in_place_of = state.unlisting.in_place_of if state.unlisting else ""
        if in_place_of in given_back:
            tracking.end_withdrawal(state)
        elif in_place_of and uid not in context.reviewed:
            namespace, _, name = state.pod.partition("/")
            context.plan.changes.append(Change(PodStep.RELIST, Pod(namespace, name, uid)))


def _successor(handover: Handover) -> Pod | None:
    """The newest ready pod of the ReplicaSet, if one would be too many."""
    pod, workload, drain = handover.pod, handover.around.workload, handover.context.drain
    if workload is None or not pod.ready:
        return None
    free = []
    for other in workload.pods:
        if other.is_serving and not other.detached and other.owner_uid == pod.owner_uid:
            unlisting = drain.state_of(other).unlisting
            if unlisting is None:
                free.append(other)
            elif unlisting.in_place_of == pod.uid:
                return other
    if not detach.would_displace_a_replica(handover):
        return None
    # Creation times are whole seconds, and no successor can be on the pod's own cordoned node.
    return max(free, key=lambda one: (one.created_at, one.node != pod.node, one.name), default=None)
