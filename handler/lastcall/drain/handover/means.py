"""The means by which a pod can be taken out of its Services and its target groups."""

from lastcall.drain.handover import connections
from lastcall.drain.handover.step import Handover
from lastcall.drain.model.observed import IpGroup, Pod, Surroundings
from lastcall.drain.model.plan import Change, PodStep
from lastcall.drain.model.pod_state import Means
from lastcall.drain.pods import callers, detachment, successors
from lastcall.drain.pods.verdicts import connection_draining


def can_set_unready(handover: Handover) -> bool:
    return not (Means.READINESS in handover.state.refused_means or handover.only_groups)


def needs_unreadiness(handover: Handover) -> bool:
    services = callers.proxied(handover.pod, handover.around)
    return (
        handover.context.settings.endpoint_lag + connection_draining(handover.pod)
        > handover.pod.pre_stop
        and can_set_unready(handover)
        and any(not service.lists_unready for service in services)
    )


def _labels(handover: Handover) -> list[str]:
    """The labels to change. A budget's only if the pod is set unready, or it is not recounted."""
    if handover.only_groups or Means.LABEL in handover.state.refused_means:
        return []
    with_budgets = can_set_unready(handover)
    lingers = connections.is_kept(handover)
    return _labels_to_leave(
        handover.pod, handover.around, with_budgets=with_budgets, lingers=lingers
    )


def groups_to_leave(handover: Handover) -> list[IpGroup]:
    """Those whose lag its preStop hook does not cover, and that it can be taken out of."""
    context, pod, around = handover.context, handover.pod, handover.around
    stranded = context.peers.stranded(pod, around) if handover.only_groups else []
    return [
        group
        for group in callers.groups(pod, around)
        if all(way.service != group.service for way in stranded)
        and callers.group_lag(group, context.settings) > pod.pre_stop
        and (leaves_by_label(handover, group) or may_deregister(handover, group))
    ]


def leaves_by_label(handover: Handover, group: IpGroup) -> bool:
    selector = callers.service_of(group, handover.around).selector
    return handover.pod.has_left(selector) or not selector.keys().isdisjoint(_labels(handover))


def group_lag(handover: Handover) -> float:
    settings, pod = handover.context.settings, handover.pod
    lags = [callers.group_lag(group, settings) for group in groups_to_leave(handover)]
    stored = pod.detached.lag if pod.detached and handover.around.ip_groups else None
    return max([stored or 0.0, *lags])


def make_change(
    handover: Handover, *, sets_unready: bool, asks: bool = False, leaves: tuple[IpGroup, ...] = ()
) -> Change:
    pod, lag = handover.pod, group_lag(handover)
    lingers = connections.is_kept(handover)
    labels = _labels(handover) if lingers or groups_to_leave(handover) else []
    to = detachment.relabelled(pod, labels, lag) if labels else None
    sets_unready = (sets_unready or bool(labels)) and can_set_unready(handover)
    return Change(
        PodStep.UNLIST,
        pod,
        to=to,
        asks=asks,
        sets_unready=sets_unready and not pod.set_unready,
        leaves=leaves,
        lag=lag,
    )


def _labels_to_leave(
    pod: Pod, around: Surroundings, *, with_budgets: bool, lingers: bool
) -> list[str]:
    """Labels that no policy mentions, whose change takes the pod out of its target groups.

    Only a detached pod has any: another's owner would disown it. Where it can, the pod leaves its
    other Services and its budgets too. One that `lingers` always does, as a label keeps it out of
    a Service for longer than its kubelet leaves it unready.
    """
    if pod.detached is None:
        return []
    counted = [budget.keys for budget in around.budgets]
    fixed = set[str]().union(*([] if with_budgets else counted))
    bound = {group.service for group in around.ip_groups}
    services = around.services_calling(pod)
    chosen: list[str] = []

    def choose_from(keys: list[str]) -> None:
        free = [key for key in successors.free_labels(keys, around) if key not in fixed]
        if not (pod.has_left(keys) or set(keys).intersection(chosen)):
            chosen.extend(free[:1])

    for service in services:
        if service.title in bound:
            choose_from(list(service.selector))
    if chosen or lingers:
        for keys in [*(list(service.selector) for service in services), *counted]:
            choose_from(keys)
    return chosen


def may_deregister(handover: Handover, group: IpGroup) -> bool:
    is_refused = Means.DEREGISTRATION in handover.state.refused_means
    return group.targets is not None and not (is_refused or handover.context.settings.watch_only)
