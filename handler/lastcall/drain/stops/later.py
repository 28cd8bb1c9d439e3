"""What is left alone while a node need not go yet, as moving it could do harm."""

from collections.abc import Iterator

from lastcall.drain.context import Context
from lastcall.drain.model.observed import Source
from lastcall.drain.model.words import MembershipState
from lastcall.drain.pods.verdicts import Judged
from lastcall.drain.stops import exposure

_UNKNOWN = "lastcall cannot tell yet what that would harm"


def reason_to_leave(context: Context, judged: Judged, *, once_unlisted: bool = False) -> str | None:
    """Why the pod is not stopped yet. None if that would harm nothing, or if the node must go."""
    drain, seen, pod = context.drain, context.seen, judged.pod
    is_forced = drain.is_forcing(pod.title) or (
        drain.orders.forcing_budgets and drain.state_of(pod).refusal is not None
    )
    if context.is_due or is_forced:
        return None
    around, peers = seen.around(pod), context.peers
    if around.unread or Source.SERVICES in seen.unread:
        return _UNKNOWN
    if pod.owner_kind is None:
        return "nothing would start it again"
    may_be_missed = pod.ready and not context.departure.phase.opens_node
    if may_be_missed and (ways := peers.stranded(pod, around)):
        return f"it is the last ready pod of {ways[0].name}"
    workload = around.workload if may_be_missed else None
    if workload and workload.replicas and not peers.replicas(pod, around).staying:
        return f"it is the last ready replica of {workload.title}"
    exposed = exposure.of_pod(context, judged, peers)
    if exposed.last_of:
        return f"it is the last ready pod of {exposed.last_in}"
    if exposed.lag_of and not once_unlisted:
        return f"Service {exposed.lag_of} could still send it requests"
    if exposed.work or exposed.shared_apps:
        return "it has work or users"
    return None


def reasons_to_stay_in(
    context: Context, *, only_last_ways: bool = False
) -> Iterator[tuple[str, str]]:
    """Why the node does not leave its balancers yet, each reason with its subject."""
    drain, seen = context.drain, context.seen
    if not drain.scan.done or Source.SERVICES in seen.unread:
        yield "", f"leaving its load balancers: {_UNKNOWN}"
    for service in seen.services:
        if service.stranded_on(seen.leaving):
            why = f"Service {service.title} has no ready pod on a node that stays"
            yield service.title, f"leaving its load balancers: {why}"
    for membership in drain.balancers.values():
        name = membership.name
        if membership.state == MembershipState.UNKNOWN:
            yield name, f"leaving {name}: {_UNKNOWN}"
        elif membership.state == MembershipState.REGISTERED:
            if membership.last_healthy:
                yield name, f"leaving {name}: all of its healthy targets are on leaving nodes"
            elif only_last_ways:
                continue
            elif membership.mostly_leaving:
                yield name, f"leaving {name}: most of its healthy targets are on leaving nodes"
            elif membership.kind == "classic" and not membership.delay:
                yield name, f"leaving {name}: it may cut open connections"
