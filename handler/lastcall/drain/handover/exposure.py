"""Works out what would be harmed if each pod of a node stopped now."""

from lastcall.clock import parse_time
from lastcall.drain.balancers import memberships
from lastcall.drain.context import Context
from lastcall.drain.handover import successor_wait, unlistings
from lastcall.drain.model.observed import Pod, Source, Surroundings
from lastcall.drain.model.record import Exposure
from lastcall.drain.model.words import MembershipState
from lastcall.drain.outcome import disruptions, unverified
from lastcall.drain.pods import callers, shinyproxy, successors, wanted
from lastcall.drain.pods.peers import Peers
from lastcall.drain.pods.verdicts import STOP_AT, Action, Judged, accepts_gap, spared_until
from lastcall.drain.pods.waves import is_cut_off


def of_all(context: Context) -> dict[str, Exposure]:
    """Each pod's exposure, by UID. One that cannot be read keeps what was last known of it."""
    plan, found = context.plan, {}
    stopping = {pod.uid for pod in plan.evict + plan.delete}
    deleted = {pod.uid for pod in plan.delete}
    # A pod whose budget has no room will be refused, and goes on serving.
    refused = {pod.uid for pod in plan.evict if _has_spent_budget(context, pod)}
    afterwards = context.peers.without(stopping - refused)
    for judged in context.pods:
        pod = judged.pod
        if not pod.is_live:
            continue
        exposure = of_pod(context, judged, afterwards, is_deleted=pod.uid in deleted)
        known = context.drain.exposures.get(pod.uid)
        if exposure.unknown and known:
            exposure = known.model_copy(update={"unknown": True})
        # One that is no longer exposed must be saved as such before it stops.
        if exposure != Exposure(pod=pod.title) or (pod.uid in stopping and known):
            is_refused = pod.uid in context.drain.refusals and pod.uid not in deleted
            exposure.stopping = pod.uid in stopping and not is_refused
            found[pod.uid] = exposure
    return found


def notice_cut_offs(context: Context) -> None:
    """Records each Local Service whose only pods are on nodes that have left its balancers."""
    drain, seen = context.drain, context.seen
    if drain.labelled_at is None or context.teardown or context.departure.phase.opens_node:
        return
    ports = {
        target.get("Port")
        for membership in drain.balancers.values()
        for target in membership.targets
    }
    if drain.excluded_at is not None and drain.balancers and not ports:
        ports = {None}  # It had been deregistered before the first reading.
    _notice_new_ways_in(context)
    for service in [service for service in seen.services if is_cut_off(service, seen)]:
        way_in = f"the load balancers of Service {service.title}"
        for pod in [pod for pod in seen.pods if pod.is_serving and service.selects(pod)]:
            if not ports.isdisjoint({None, *service.node_ports}):
                disruptions.record_gap(drain, pod, pod.workload_title, way_in, context.now)
            elif (
                drain.excluded_at is not None and drain.scan.done and not seen.around(pod).ip_groups
            ):
                unverified.record(drain, way_in, context.now, "the node may have left them unseen")


def _notice_new_ways_in(context: Context) -> None:
    """Records each Local Service whose other pods all became ready after the node had left."""
    drain, seen = context.drain, context.seen
    left = [
        membership.began_after or drain.excluded_at or drain.labelled_at or context.now
        for membership in drain.balancers.values()
        if membership.state != MembershipState.REGISTERED
    ]
    if drain.excluded_at and not drain.balancers:
        left = [drain.excluded_at]  # It may have left them before the first reading.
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
    is_job = pod.runs_to_completion and pod.owner_kind is not None and not pod.only_sidecars_run
    exposure = Exposure(pod=pod.title, work=is_job and judged.blocks and not pod.never_started)
    if (gate := context.departure.gate) and gate.profile.deletes_node:
        until = parse_time(pod.annotations.get(STOP_AT)) if pod.is_spared_by_us else None
        exposure.spared_until = min(until or spared_until(pod), gate.since + wanted.NEVER)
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
        if name := _last_in(context, pod, around, peers, is_deleted=is_deleted):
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
    lags = [unlistings.open_lag(context, pod, around)]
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
) -> str:
    """What would have nothing left. A workload that nobody calls is not missed."""
    workload = around.workload
    if workload is not None and not workload.replicas:
        return ""
    # Its peers on other leaving nodes may be stopped in the same pass, unless they take turns.
    in_turn = not is_deleted and (
        pod.uid in context.plan.limits
        or pod.uid in context.drain.unlisted
        or pod.uid in context.drain.moving.values()
        or any(budget.needed for budget in around.budgets)
    )
    if way := peers.last_in(pod, around, in_turn=in_turn):
        return way.name
    if workload and pod.on_host_network and memberships.may_reach_host_ports(context.drain):
        replicas = peers.replicas(pod, around)
        if not (replicas.serving if in_turn else replicas.staying):
            return "its host port"
    return ""


def _why_no_successor(context: Context, pod: Pod, around: Surroundings) -> str:
    if pod.detached and around.workload and context.peers.has_successor(pod, around):
        return "its successor has not taken its place there"
    against = successors.reason_against_successor(pod, around, context.settings)
    return against or successor_wait.why_given_up(context.drain, pod)


def _why_listed(context: Context, pod: Pod, around: Surroundings) -> str:
    if refused := context.drain.refused_means.get(pod.uid):
        return next(iter(refused.values()))
    if any(service.lists_unready for service in callers.proxied(pod, around)):
        return "its Service publishes pods that are not ready"
    if any(group.targets is None for group in around.ip_groups) and not pod.is_relabelled:
        return "lastcall cannot see its target group, and may change none of its labels"
    return ""
