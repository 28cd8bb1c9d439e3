"""Undoes the handover of a pod that stays after all.

A ReplicaSet that gets a pod back removes another pod at once, with no regard for the lag. So the
successor is first "withdrawn": taken out of its Services, as any pod is before it stops.
"""

from lastcall.drain.balancers import memberships
from lastcall.drain.context import Context
from lastcall.drain.handover import successor, turns, unlist
from lastcall.drain.handover.step import Handover
from lastcall.drain.model.observed import Pod
from lastcall.drain.model.plan import Change, PodStep, Wait
from lastcall.drain.model.pod_state import UnlistMethod
from lastcall.drain.model.words import BlockerKind
from lastcall.drain.outcome import tracking

_SOONER_THAN_HEALTH_CHECKS = 5.0


def undo(handover: Handover) -> Wait | None:
    """Undoes the last step of the pod's handover. Returns None once its ReplicaSet has it back."""
    if handover.is_unlisted:
        return unlist.undo(handover)
    surplus = _surplus_replica(handover)
    extra = handover.of_replica(surplus) if surplus else None
    ports = {
        port
        for service in handover.context.seen.local_services(handover.pod)
        for port in service.node_ports
    }
    if extra and _is_not_back_yet(handover, extra, ports):
        return handover.wait(BlockerKind.POD, f"{handover.pod.title} to get requests again")
    wait = _withdraw(extra, handover.pod, ports) if extra else None
    if not wait:
        successor.give_back(handover, extra)
        turns.forget_waits(handover.drain, handover.pod)
    return wait


def _surplus_replica(handover: Handover) -> Pod | None:
    """The ReplicaSet's newest ready pod, if giving this pod back would leave it one too many."""
    pod = handover.pod
    if not (handover.workload and pod.ready):
        return None
    free = []
    for other in handover.workload.pods:
        if other.is_serving and not other.detached and other.owner_uid == pod.owner_uid:
            unlisting = handover.drain.state_of(other).unlisting
            if not unlisting:
                free.append(other)
            elif unlisting.in_place_of == pod.uid:
                return other
    if not successor.would_displace_a_replica(handover):
        return None
    # Creation times are whole seconds, and no successor can be on the pod's own cordoned node.
    return max(
        free, key=lambda other: (other.created_at, other.node != pod.node, other.name), default=None
    )


def _is_not_back_yet(handover: Handover, extra: Handover, ports: set[int]) -> bool:
    """Whether the pod that stays, or its node, has yet to become a healthy target again."""
    drain = handover.drain
    since = drain.progress.reopening_since or drain.timing.progress_at
    if extra.state.unlisting or handover.now >= since + handover.settings.replacement_wait:
        return False
    # Until then a readiness gate may shut, and the ReplicaSet would remove this pod instead.
    if handover.pod.is_gated or any(
        group.is_in_use and not group.is_healthy(handover.pod)
        for group in handover.surroundings.ip_groups
    ):
        return True
    return bool(extra.last_in) or any(
        not membership.is_healthy and not ports.isdisjoint(membership.ports or ports)
        for membership in drain.memberships
    )


def _withdraw(extra: Handover, in_place_of: Pod, ports: set[int]) -> Wait | None:
    """Takes the successor out of its Services, and waits until no traffic can reach it."""
    context = extra.context
    known = extra.state.unlisting
    has_left = known and known.node_taken_out
    is_exposed = extra.is_only_local_pod and not has_left
    leave = _deregister_node(extra, ports) if is_exposed or has_left else None
    if extra.last_in or (is_exposed and not leave):
        return None  # Unready, the successor would lose more requests than in its preStop hook.
    context.reviewed.add(extra.pod.uid)
    unlisting = unlist.record_start(extra)
    unlisting.in_place_of = in_place_of.uid
    wait = (
        extra.wait(BlockerKind.LAG, f"traffic to stop reaching {extra.pod.title}")
        if is_exposed
        else unlist.wait_out_lag(extra, unlisting)
    )
    if wait and leave:  # In each pass, as a controller registers the node when others change.
        context.plan.changes.append(leave)
        context.plan.look_by(context.now + _SOONER_THAN_HEALTH_CHECKS)
    return wait


def _deregister_node(extra: Handover, ports: set[int]) -> Change | None:
    """The change that takes the successor's node out of its Local Services' target groups.

    They would otherwise send that node requests until its health checks had failed.
    """
    settings = extra.settings
    groups = {
        key: membership
        for key, membership in extra.drain.balancers.items()
        if membership.kind != "classic" and not ports.isdisjoint(membership.ports)
    }
    if (
        not groups
        or settings.watch_only
        or UnlistMethod.DEREGISTRATION in extra.state.refused_means
    ):
        return None
    lag = max(memberships.lag_of(membership.kind, settings) for membership in groups.values())
    return Change(
        PodStep.DEREGISTER_NODE,
        extra.pod,
        ports={key: membership.ports for key, membership in groups.items()},
        lag=lag + settings.endpoint_lag,  # Only then may the successor be unready.
    )


def end_withdrawals(context: Context) -> None:
    """Ends each successor's withdrawal that this pass did not go on with.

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
