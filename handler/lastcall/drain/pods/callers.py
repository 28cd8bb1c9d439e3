"""Who sends a pod requests, and for how long they go on after it is told to stop."""

from collections.abc import Iterable

from lastcall.drain.balancers import memberships
from lastcall.drain.model.observed import IpGroup, Pod, Service, Surroundings, TargetHealth
from lastcall.settings import Settings

Lag = tuple[str, float]  # A Service's title, and its seconds.
NO_LAG: Lag = "", 0.0
HEALTH_CHECKS_TAKE = 20.0  # To notice that a node has no pod of a Local Service left.


def proxied(pod: Pod, around: Surroundings) -> list[Service]:
    """Those that kube-proxy serves. A headless one's clients keep DNS answers as they like."""
    return [service for service in around.services_calling(pod) if not service.headless]


def is_target(pod: Pod, group: IpGroup) -> bool:
    """Whether the group lists the pod, and has not begun to drain it."""
    return any(state is not TargetHealth.DRAINING for state in states_of(pod, group))


def states_of(pod: Pod, group: IpGroup) -> list[TargetHealth]:
    targets = group.targets or {}
    return [targets[address] for address in pod.addresses if address in targets]


def in_use(ip_groups: Iterable[IpGroup]) -> list[IpGroup]:
    """The target groups that have any healthy target."""
    return [group for group in ip_groups if TargetHealth.HEALTHY in (group.targets or {}).values()]


def is_healthy_target(pod: Pod, around: Surroundings) -> bool:
    """Whether the pod is healthy in each of its target groups that is in use."""
    return all(TargetHealth.HEALTHY in states_of(pod, group) for group in in_use(around.ip_groups))


def has_other_starting_target(pod: Pod, around: Surroundings) -> bool:
    """Whether one of the pod's target groups has another target that is still `initial`."""
    return any(
        state is TargetHealth.INITIAL and address not in pod.addresses
        for group in around.ip_groups
        for address, state in (group.targets or {}).items()
    )


def groups(pod: Pod, around: Surroundings) -> list[IpGroup]:
    """Those that may send to it. One that is draining it may have only just begun."""
    return [group for group in around.ip_groups if group.targets is None or states_of(pod, group)]


def group_lag(group: IpGroup, settings: Settings) -> float:
    return max(settings.endpoint_lag, memberships.lag_of(group.kind, settings))


def lag(pod: Pod, around: Surroundings, settings: Settings) -> Lag:
    """The longest."""
    return longest(
        [(service.title, settings.endpoint_lag) for service in proxied(pod, around)]
        + [(group.service, group_lag(group, settings)) for group in groups(pod, around)]
    )


def longest(lags: list[Lag]) -> Lag:
    return max(lags, key=lambda pair: pair[1], default=NO_LAG)


def service_of(group: IpGroup, around: Surroundings) -> Service:
    return next(service for service in around.services if service.title == group.service)


def is_in(pod: Pod, group: IpGroup, around: Surroundings) -> bool:
    """Whether the group has yet to drop the pod. One that we cannot see goes by the label."""
    if group.targets is None:
        return not pod.has_left(service_of(group, around).selector)
    return is_target(pod, group)
