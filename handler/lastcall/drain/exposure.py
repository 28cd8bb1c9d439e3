"""Works out what would be harmed if each pod of a node stopped now."""

from lastcall.drain import balancers, replacements, shinyproxy, twins
from lastcall.drain.context import Context
from lastcall.drain.observed import Pod, Source, Surroundings
from lastcall.drain.record import Exposure
from lastcall.drain.residents import Judged
from lastcall.drain.verdicts import Action

_HEALTH_CHECKS_TAKE = 20.0  # To notice that a node has no pod of a Local Service left.


def of_all(context: Context) -> dict[str, Exposure]:
    """By UID. A pod whose surroundings cannot be read keeps what was last known of it."""
    seen, plan, found = context.seen, context.plan, {}
    stopping = {pod.uid for pod in plan.evict + plan.delete}
    for judged in context.pods:
        pod = judged.pod
        known = context.drain.exposures.get(pod.uid)
        if not pod.is_live:
            continue
        if known is None or not (seen.around(pod).unread or Source.SERVICES in seen.unread):
            known = of_pod(context, judged, stopping)
        if known.model_dump(exclude_defaults=True, exclude={"pod", "stopping"}):
            found[pod.uid] = known.model_copy(update={"stopping": pod.uid in stopping})
    return found


def services_that_count(pod: Pod, around: Surroundings) -> list[str]:
    """Most Services of a per-node pod are for its metrics, or for its own node's clients."""
    bound = {group.service for group in around.ip_groups}
    return [
        service.title
        for service in around.services
        if service.title in bound
        or (service.forwards_from_outside if pod.is_daemon else not service.headless)
    ]


def of_pod(context: Context, judged: Judged, stopping: set[str]) -> Exposure:
    """What would be harmed if the pod stopped now, together with the pods `stopping`."""
    pod, around = judged.pod, context.seen.around(judged.pod)
    exposure = Exposure(pod=pod.title, work=judged.verdict.is_work and not pod.never_started)
    if context.teardown or not pod.ready:
        return exposure  # In a teardown, no Service is meant to last.
    if pod.is_serving:
        exposure.serves = next(iter(services_that_count(pod, around)), "")
    if judged.verdict.action is Action.SKIP:
        return exposure
    service, lag = _lag(context, pod, around)
    if lag > pod.pre_stop:
        exposure.lag_of, exposure.lag = service, lag
    if around.workload and _is_last(context, pod, around, stopping):
        exposure.last_of = around.workload.title
    if exposure.lag_of or exposure.last_of:
        exposure.no_twin = twins.reason_against_twin(pod, around, context.settings) or ""
    if judged.verdict.is_shinyproxy_server:
        exposure.shared_apps = sum(
            app.is_live and shinyproxy.is_shared(app) and shinyproxy.may_serve(pod, app)
            for app in context.seen.shinyproxy_apps
        )
    return exposure


def _lag(context: Context, pod: Pod, around: Surroundings) -> tuple[str, float]:
    """A Service that can still send it requests, and for how long."""
    drain, settings, now = context.drain, context.settings, context.now
    if pod.detached and pod.detached.lag is not None:
        is_quiet = now >= replacements.quiet_at(drain, pod)
        return twins.lag(pod, around, settings)[0], 0.0 if is_quiet else pod.detached.lag
    lags = [twins.lag(pod, around, settings)] if services_that_count(pod, around) else []
    gets_flows = any(
        now < balancers.new_flows_end(one, settings) for one in drain.balancers.values()
    )
    lags += [
        (service.title, _HEALTH_CHECKS_TAKE)
        for service in context.seen.services
        if gets_flows and service.selects(pod)
    ]
    return max(lags, key=lambda pair: pair[1], default=("", 0.0))


def _is_last(context: Context, pod: Pod, around: Surroundings, stopping: set[str]) -> bool:
    workload, leaving = around.workload, context.seen.leaving
    assert workload is not None
    if not pod.is_serving or not workload.replicas:
        return False
    if twins.ready_elsewhere(around, leaving):
        return twins.only_way_in(pod, around, leaving) is not None
    doomed = replacements.doomed(context)
    peers = [
        other
        for other in workload.pods
        if other.is_serving and other.uid != pod.uid and other.uid not in doomed
    ]
    if pod.uid in stopping and any(
        one.node == pod.node and one.uid not in stopping for one in peers
    ):
        return False
    # The others are on leaving nodes too. Only a budget, or their own turn, keeps one of them up.
    takes_turns = (
        (pod.detached is not None and twins.has_successor(pod, around, doomed))
        or pod.uid in context.drain.moving.values()
        or (any(budget.needed for budget in around.budgets) and pod not in context.plan.delete)
    )
    return not (peers and takes_turns)
