"""Works out what would be harmed if each pod of a node stopped now."""

from collections.abc import Sequence

from lastcall.drain.balancers import memberships
from lastcall.drain.context import Context
from lastcall.drain.model.observed import Pod, Source, Surroundings, TargetHealth
from lastcall.drain.model.pod_state import Exposure, Unlisting
from lastcall.drain.model.words import MembershipState
from lastcall.drain.outcome import disruptions, tracking, unverified
from lastcall.drain.pods import callers, shinyproxy, successors
from lastcall.drain.pods.peers import Peers
from lastcall.drain.pods.verdicts import Action, Judged, accepts_gap, is_work
from lastcall.drain.pods.waves import is_cut_off


def record_all(context: Context) -> None:
    """Records each pod's exposure. One that cannot be read keeps what was last known of it."""
    drain, plan, afterwards = context.drain, context.plan, peers_afterwards(context)
    evicted, deleted = {pod.uid for pod in plan.evict}, {pod.uid for pod in plan.delete}
    for judged in context.pods:
        pod, state = judged.pod, drain.state_of(judged.pod)
        if not pod.is_live:
            continue
        if state.relies_on and not _has_kept_a_peer(context, pod, state.relies_on):
            unverified.notice_change_of_peers(drain, pod, context.now)
        exposure = of_pod(context, judged, afterwards, is_deleted=pod.uid in deleted)
        if exposure.unknown and state.exposure:
            exposure = state.exposure.model_copy(update={"unknown": True})
        is_to_stop = pod.uid in deleted or (pod.uid in evicted and state.refusal is None)
        # One that is no longer exposed must be saved as such before it stops.
        is_news = exposure != Exposure(pod=pod.title) or (is_to_stop and state.exposure)
        tracking.expect_harm(drain, pod, exposure if is_news else None, is_to_stop=is_to_stop)
    for change in plan.changes:
        tracking.expect_unlisting(drain, change)


def _has_kept_a_peer(context: Context, pod: Pod, relied_on: Sequence[str]) -> bool:
    """Whether a pod that stood in for this one still serves. If not, there may have been a gap."""
    around = context.seen.around(pod)
    ways = context.peers.ways_in(pod, around)
    is_unread = bool(around.unread) or Source.SERVICES in context.seen.unread
    return is_unread or not pod.ready or any(uid in way.nodes for way in ways for uid in relied_on)


def peers_afterwards(context: Context) -> Peers:
    """What is left after the plan's stops. A pod whose budget has no room will be refused."""
    plan = context.plan
    evicted = (pod for pod in plan.evict if not _has_spent_budget(context, pod))
    return context.peers.without({pod.uid for pod in (*evicted, *plan.delete)})


def notice_cut_offs(context: Context) -> None:
    """Records each Local Service whose only pods are on nodes that have left its balancers."""
    drain, seen = context.drain, context.seen
    if drain.closing.labelled_at is None or context.teardown or context.departure.phase.opens_node:
        return
    ports = {
        target.get("Port")
        for membership in drain.balancers.values()
        for target in membership.targets
    }
    if drain.closing.excluded_at is not None and drain.balancers and not ports:
        ports = {None}  # It had been deregistered before the first reading.
    _notice_new_ways_in(context)
    for service in [service for service in seen.services if is_cut_off(service, seen)]:
        way_in = f"the load balancers of Service {service.title}"
        for pod in [pod for pod in seen.pods if pod.is_serving and service.selects(pod)]:
            if not ports.isdisjoint({None, *service.node_ports}):
                disruptions.record_gap(drain, pod, pod.workload_title, way_in, context.now)
            elif (
                drain.closing.excluded_at is not None
                and drain.scan.done
                and not seen.around(pod).ip_groups
            ):
                unverified.record(drain, way_in, context.now, "the node may have left them unseen")


def _notice_new_ways_in(context: Context) -> None:
    """Records each Local Service whose other pods all became ready after the node had left."""
    drain, seen = context.drain, context.seen
    closed_at = drain.closing.excluded_at or drain.closing.labelled_at or context.now
    left = [
        max(membership.began_after or 0.0, closed_at)
        for membership in drain.balancers.values()
        if membership.state != MembershipState.REGISTERED
    ]
    if drain.closing.excluded_at and not drain.balancers:
        left = [drain.closing.excluded_at]  # It may have left them before the first reading.
    for service in seen.services if left else ():
        elsewhere = {endpoint.pod_uid for endpoint in service.ready if endpoint.node != drain.node}
        for pod in filter(service.selects, seen.pods):
            workload = seen.around(pod).workload
            replicas = workload.pods if workload else ()
            new = {other.uid for other in replicas if (other.ready_since or 0.0) > min(left)}
            if elsewhere and elsewhere <= new:
                way_in = f"the load balancers of Service {service.title}"
                why = "no pod on another node has been ready ever since this node left them"
                unverified.record(drain, way_in, context.now, why)


def of_pod(context: Context, judged: Judged, peers: Peers, *, is_deleted: bool = False) -> Exposure:
    """What would be harmed if the pod stopped now, and only `peers` were left."""
    pod, around = judged.pod, context.seen.around(judged.pod)
    work = judged.blocks and is_work(pod, context.settings, context.now)
    exposure = Exposure(pod=pod.title, work=work)
    if context.teardown or not pod.ready:
        return exposure  # In a teardown, no Service is meant to last.
    exposure.unknown = (
        bool(around.unread and around.services) or Source.SERVICES in context.seen.unread
    )
    if pod.is_serving:
        exposure.serves = next((service.title for service in callers.proxied(pod, around)), "")
    if judged.verdict.action is not Action.SKIP and not around.unread:
        service, lag = _lag(context, pod, around, peers)
        if lag > pod.pre_stop:
            exposure.lag_of, exposure.lag = service, lag
            exposure.no_unlisting = _why_listed(context, pod, around)
            exposure.lists_unready = any(one.lists_unready for one in callers.proxied(pod, around))
        name, exposure.last_service = _last_in(context, pod, around, peers, is_deleted=is_deleted)
        if name:
            exposure.last_in = name
            exposure.last_of = around.workload.title if around.workload else name
            exposure.no_twin = _why_no_successor(context, pod, around)
    if exposure.serves or exposure.last_of or exposure.lag_of:
        exposure.accepted = accepts_gap(pod)
    if judged.verdict.is_shinyproxy_server and judged.blocks:
        exposure.shared_apps = sum(
            app.is_live and shinyproxy.is_shared(app) and shinyproxy.may_serve(pod, app)
            for app in context.seen.shinyproxy_apps
        )
    return exposure


def _has_spent_budget(context: Context, pod: Pod) -> bool:
    around = context.seen.around(pod)
    return any(context.peers.room_in(budget, around.workload) < 1 for budget in around.budgets)


def _lag(context: Context, pod: Pod, around: Surroundings, peers: Peers) -> callers.Lag:
    drain, settings, now = context.drain, context.settings, context.now
    lags = [_open_lag(context, pod, around)]
    local = [service.title for service in context.seen.services if service.selects(pod)]
    if local and any(
        now + pod.pre_stop < memberships.new_flows_end(membership, settings)
        for membership in drain.balancers.values()
    ):
        served_here = {
            way.service
            for way in peers.ways_in(pod, around)
            if not way.is_group and way.left_without(pod, context.seen.leaving)[1]
        }
        lags += [(title, callers.HEALTH_CHECKS_TAKE) for title in local if title not in served_here]
    return callers.longest(lags)


def _last_in(
    context: Context, pod: Pod, around: Surroundings, peers: Peers, *, is_deleted: bool
) -> tuple[str, str]:
    """What would have nothing left, and its Service. A workload that nobody calls is not missed."""
    workload = around.workload
    if workload is not None and not workload.replicas:
        return "", ""
    # Its peers on other leaving nodes may be stopped in the same pass, unless they take turns.
    in_turn = not is_deleted and (
        pod.uid in context.plan.limits
        or context.drain.state_of(pod).unlisting is not None
        or pod.uid in context.drain.closing.moving.values()
        or any(budget.needed for budget in around.budgets)
    )
    if way := peers.last_in(pod, around, in_turn=in_turn):
        return way.name, way.service
    if workload and pod.on_host_network and memberships.may_reach_host_ports(context.drain):
        replicas = peers.replicas(pod, around)
        if not (replicas.serving if in_turn else replicas.staying):
            return "its host port", ""
    return "", ""


def _why_no_successor(context: Context, pod: Pod, around: Surroundings) -> str:
    if pod.detached and around.workload and context.peers.has_successor(pod, around):
        return "its successor has not taken its place there"
    against = successors.reason_against_successor(pod, around, context.settings)
    return against or context.drain.why_no_successor(pod)


def _why_listed(context: Context, pod: Pod, around: Surroundings) -> str:
    if refused := context.drain.state_of(pod).refused_means:
        return next(iter(refused.values()))
    if any(service.lists_unready for service in callers.proxied(pod, around)):
        return "its Service publishes pods that are not ready"
    if any(group.targets is None for group in around.ip_groups) and not pod.is_relabelled:
        return "lastcall cannot see its target group, and may change none of its labels"
    return ""


def _open_lag(context: Context, pod: Pod, around: Surroundings) -> callers.Lag:
    """A Service that could still send the pod requests after it has stopped, and its lag."""
    settings, stops_at = context.settings, context.now + pod.pre_stop
    unlisting = context.drain.state_of(pod).unlisting or Unlisting(seen_at=context.now)
    is_out = pod.set_unready or pod.is_relabelled
    out_since = min(unlisting.out_since or context.now, context.now) if is_out else context.now
    lags = [
        (service.title, settings.endpoint_lag)
        for service in callers.proxied(pod, around)
        if stops_at < settings.endpoint_lag + (out_since if service.has_lost(pod) else context.now)
    ]
    for group in around.ip_groups:
        lag = callers.group_lag(group, settings)
        if callers.is_in(pod, group, around) and callers.states_of(pod, group) != [
            TargetHealth.INITIAL
        ]:
            left_at = context.now
        elif unlisting.lag or callers.states_of(pod, group):
            left_at = unlisting.left_at or context.now
        else:
            continue
        if stops_at < left_at + lag:
            lags.append((group.service, lag))
    return callers.longest(lags)
