"""Works out what would be harmed if a pod stopped now, or if its node left its load balancers.

That is recorded before each stop. While a node need not go yet, it also says what to leave alone.
"""

from collections.abc import Iterator
from dataclasses import replace

from lastcall.drain.balancers import memberships
from lastcall.drain.context import Context
from lastcall.drain.model.observed import TargetHealth
from lastcall.drain.model.pod_state import Exposure, Unlisting
from lastcall.drain.model.record import Membership
from lastcall.drain.model.words import MembershipState
from lastcall.drain.outcome import disruptions, tracking
from lastcall.drain.pods import shinyproxy
from lastcall.drain.pods.peers import HEALTH_CHECKS_TAKE, Peers, group_lag
from lastcall.drain.pods.verdicts import Judged, accepts_gap, is_work
from lastcall.drain.stops.pod_view import Lag, PodView, longest

_UNKNOWN = "lastcall cannot tell yet what that would harm"


def record_all(context: Context) -> None:
    """Records what each pod's stop would harm. If that cannot be read, the last answer stays."""
    drain = context.drain
    plan = context.plan
    afterwards = peers_afterwards(context)
    evicted = {pod.uid for pod in plan.evict}
    deleted = {pod.uid for pod in plan.delete}
    for judged in context.pods:
        pod = judged.pod
        state = drain.state_of(judged.pod)
        if not pod.is_live:
            continue
        if state.relies_on and _has_lost_its_peers(PodView(context, judged)):
            why = "the other pods of its Service were all replaced while it was out of the Service"
            disruptions.record_unverified(drain, f"the Service of {pod.title}", context.now, why)
        exposure = of_pod(context, judged, afterwards, is_deleted=pod.uid in deleted)
        if exposure.unknown and state.exposure:
            exposure = state.exposure.model_copy(update={"unknown": True})
        is_to_stop = pod.uid in deleted or (pod.uid in evicted and not state.refusal)
        # A pod that is no longer exposed must be saved as such before it stops.
        is_news = exposure != Exposure(pod=pod.title) or (is_to_stop and state.exposure)
        tracking.expect_harm(drain, pod, exposure if is_news else None, is_to_stop=is_to_stop)
    tracking.expect_unlisting(drain, plan.changes)


def _has_lost_its_peers(view: PodView) -> bool:
    """Whether all pods that served in place of this pod are gone, so requests may have failed."""
    if view.is_unread or not view.pod.ready:
        return False
    return not any(uid in way.nodes for way in view.ways_in for uid in view.state.relies_on)


def peers_afterwards(context: Context) -> Peers:
    """Counts what is left after the plan's stops. A pod whose budget has no room will stay."""
    peers = context.peers
    stopped = {pod.uid for pod in context.plan.delete}
    for pod in context.plan.evict:
        surroundings = context.seen.surroundings_of(pod)
        if not surroundings.has_spent_budget and all(
            peers.spare_beside_unlisted(budget, surroundings.workload) >= 1
            for budget in surroundings.budgets
        ):
            stopped.add(pod.uid)
    return replace(peers, going=peers.going | stopped) if stopped else peers


def of_pod(context: Context, judged: Judged, peers: Peers, *, is_deleted: bool = False) -> Exposure:
    """Works out what would be harmed if the pod stopped now, and only `peers` were left."""
    view = PodView(context, judged)
    pod = judged.pod
    view.peers = peers
    exposure = Exposure(
        pod=pod.title, work=judged.blocks and is_work(pod, context.settings, context.now)
    )
    if context.teardown or not pod.ready:
        return exposure  # In a teardown, no Service is meant to last.
    surroundings = view.surroundings
    exposure.unknown = (
        bool(surroundings.unread and surroundings.services) or context.seen.are_services_unread
    )
    if pod.is_serving and view.proxied:
        exposure.serves = view.proxied[0].title
    if judged.blocks and not surroundings.unread:
        lag = longest(_open_lags(view))
        if lag.seconds > pod.pre_stop:
            exposure.lag_of, exposure.lag = lag
            exposure.lists_unready = any(service.lists_unready for service in view.proxied)
            exposure.no_unlisting = _why_listed(view, lists_unready=exposure.lists_unready)
        exposure.last_in, exposure.last_service = _left_empty(view, is_deleted=is_deleted)
        if exposure.last_in:
            exposure.last_of = view.workload.title if view.workload else exposure.last_in
            exposure.no_twin = _why_no_successor(PodView(context, judged))
    if exposure.serves or exposure.last_of or exposure.lag_of:
        exposure.accepted = accepts_gap(pod)
    if judged.verdict.is_shinyproxy_server and judged.blocks:
        exposure.shared_apps = sum(
            app.is_live and shinyproxy.is_shared(app) and shinyproxy.may_serve(pod, app)
            for app in context.seen.shinyproxy_apps
        )
    return exposure


def _open_lags(view: PodView) -> Iterator[Lag]:
    """Yields each Service that could still send the pod requests after the pod has stopped."""
    pod = view.pod
    settings = view.settings
    now = view.now
    stops_at = now + pod.pre_stop
    unlisting = view.state.unlisting or Unlisting(seen_at=now)
    out_since = (
        min(unlisting.out_since or now, now) if pod.set_unready or pod.is_relabelled else now
    )
    for service in view.proxied:
        if stops_at < settings.endpoint_lag + (out_since if service.has_lost(pod) else now):
            yield Lag(service.title, settings.endpoint_lag)
    for group in view.surroundings.ip_groups:
        lag = group_lag(group, settings)
        states = group.states_of(pod)
        is_listed = view.is_in(group) and states != [TargetHealth.INITIAL]
        left_at = now if is_listed else unlisting.left_at or now
        if (is_listed or unlisting.lag or states) and stops_at < left_at + lag:
            yield Lag(group.service, lag)
    local = view.context.seen.local_services(pod)
    if local and any(
        stops_at < memberships.new_flows_end(membership, settings)
        for membership in view.drain.memberships
    ):
        served_here = {
            way.service for way in view.ways_in if not way.is_group and way.others_on_node(pod)
        }
        yield from (
            Lag(service.title, HEALTH_CHECKS_TAKE)
            for service in local
            if service.title not in served_here
        )


def _left_empty(view: PodView, *, is_deleted: bool) -> tuple[str, str]:
    """Names the Service, target group or host port that would have no pod left, and its Service."""
    pod = view.pod
    if view.workload and not view.workload.replicas:
        return "", ""
    # Its peers on other leaving nodes may be stopped in the same pass, unless they take turns.
    in_turn = not is_deleted and (
        pod.uid in view.context.plan.limits
        or view.drain.is_moving(pod)
        or view.surroundings.has_pacing_budget
    )
    way = (
        view.last_in
        if in_turn
        else next((way for way in view.stranded if not way.others_on_node(pod)), None)
    )
    if way:
        return way.name, way.service
    is_reached = (
        view.workload and pod.on_host_network and memberships.may_reach_host_ports(view.drain)
    )
    if is_reached and not (view.replicas.serving if in_turn else view.replicas.staying):
        return "its host port", ""
    return "", ""


def _why_no_successor(view: PodView) -> str:
    if view.has_successor:
        return "its successor has not taken its place there"
    return view.reason_against_successor or view.drain.why_no_successor(view.pod)


def _why_listed(view: PodView, *, lists_unready: bool) -> str:
    if refused := view.state.refused_means:
        return next(iter(refused.values()))
    if lists_unready:
        return "its Service publishes pods that are not ready"
    if any(group.targets is None for group in view.groups) and not view.pod.is_relabelled:
        return "lastcall cannot see its target group, and may change none of its labels"
    return ""


def notice_cut_offs(context: Context) -> None:
    """Records each `Local` Service whose only pods are on nodes that left its load balancers."""
    drain = context.drain
    seen = context.seen
    excluded_at = context.drain.closing.excluded_at
    if not drain.closing.labelled_at or context.teardown or context.departure.phase.opens_node:
        return
    ports = {
        target.get("Port") for membership in drain.memberships for target in membership.targets
    }
    if excluded_at and drain.balancers and not ports:
        ports = {None}  # The node had been deregistered before the first reading.
    left = [
        max(membership.began_after or 0.0, excluded_at or drain.closing.labelled_at)
        for membership in drain.memberships
        if membership.state != MembershipState.REGISTERED
    ]
    # With no balancer known, the node may have left one before the first reading.
    left_at = min(left, default=None if drain.balancers else excluded_at)
    for service in seen.services:
        way_in = f"the load balancers of Service {service.title}"
        elsewhere = {endpoint.pod_uid for endpoint in service.ready if endpoint.node != drain.node}
        for pod in filter(service.includes, seen.pods):
            surroundings = seen.surroundings_of(pod)
            if (
                left_at
                and elsewhere
                and surroundings.workload
                and elsewhere
                <= {
                    other.uid
                    for other in surroundings.workload.pods
                    if (other.ready_since or 0.0) > left_at
                }
            ):
                why = (
                    "no pod on another node has been ready for "
                    "the whole time since this node left them"
                )
                disruptions.record_unverified(drain, way_in, context.now, why)
            if not (pod.is_serving and seen.is_cut_off(service)):
                continue
            if not ports.isdisjoint({None, *service.node_ports}):
                disruptions.record_gap(drain, pod, way_in, context.now)
            elif excluded_at and drain.scan.done and not surroundings.ip_groups:
                disruptions.record_unverified(
                    drain,
                    way_in,
                    context.now,
                    "the node may have left its balancers unseen",
                )


def reason_to_leave(view: PodView, *, once_unlisted: bool = False) -> str | None:
    """Says why the pod is left running on a node that need not go yet.

    Returns None if the pod's stop would harm nothing, or if the node must go. With `once_unlisted`,
    the pod is assumed to have left its Services first.
    """
    context = view.context
    workload = view.workload
    if context.is_due or view.is_forced or view.is_budget_overruled:
        return None
    if view.is_unread:
        return _UNKNOWN
    if not view.pod.owner_kind:
        return "nothing would start it again"
    if view.pod.ready and not context.departure.phase.opens_node:
        if view.stranded:
            return f"it is the last ready pod of {view.stranded[0].name}"
        if workload and workload.replicas and not view.replicas.staying:
            return f"it is the last ready replica of {workload.title}"
    exposed = of_pod(context, view.judged, view.peers)
    if exposed.last_of:
        return f"it is the last ready pod of {exposed.last_in}"
    if exposed.lag_of and not once_unlisted:
        return f"Service {exposed.lag_of} could still send it requests"
    return "it has unfinished work or users" if exposed.work or exposed.shared_apps else None


def reasons_to_stay_in(
    context: Context, *, only_last_ways: bool = False
) -> Iterator[tuple[str, str]]:
    """Yields a subject and a text for each harm that leaving the load balancers now could do."""
    seen = context.seen
    if not context.drain.scan.done or seen.are_services_unread:
        yield "", f"leaving its load balancers: {_UNKNOWN}"
    for service in seen.services:
        if service.stranded_on(seen.leaving):
            yield (
                service.title,
                (
                    f"leaving its load balancers: Service {service.title} "
                    "has no ready pod on a node that stays"
                ),
            )
    for membership in context.drain.memberships:
        if why := _harm_of_leaving(membership, only_last_ways=only_last_ways):
            yield membership.name, f"leaving {membership.name}: {why}"


def _harm_of_leaving(membership: Membership, *, only_last_ways: bool) -> str | None:
    if membership.state != MembershipState.REGISTERED:
        return _UNKNOWN if membership.state == MembershipState.UNKNOWN else None
    if membership.last_healthy:
        return "all of its healthy targets are on leaving nodes"
    if only_last_ways:
        return None
    if membership.mostly_leaving:
        return "most of its healthy targets are on leaving nodes"
    return (
        "it may cut open connections"
        if membership.kind == "classic" and not membership.delay
        else None
    )
