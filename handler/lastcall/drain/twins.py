"""Whether a pod needs a successor before it stops, and whether it may have one."""

from collections.abc import Iterable, Mapping, Set
from itertools import combinations

from lastcall.drain import balancers
from lastcall.drain.detachment import HASH
from lastcall.drain.observed import Budget, IpGroup, Pod, Service, Surroundings, TargetHealth
from lastcall.drain.verdicts import REPLACE
from lastcall.settings import Settings

_LEFT = (None, TargetHealth.DRAINING)
_MOST_LABELS = 3  # That are taken off one pod.


def may_be_a_deployments(pod: Pod) -> bool:
    return pod.owner_kind == "ReplicaSet" and HASH in pod.labels


def reason_to_replace(
    pod: Pod, around: Surroundings, leaving: Set[str], settings: Settings
) -> str | None:
    """What a plain eviction would do wrong."""
    workload = around.workload
    if workload is None or not workload.replicas or not pod.is_serving:
        return None
    if not ready_elsewhere(around, leaving) or only_way_in(pod, around, leaving):
        return "it is among the last ready replicas"
    service, seconds = lag(pod, around, settings)
    if seconds > pod.pre_stop:
        return f"it has no preStop sleep that covers the lag of Service {service}"
    if budget := next(filter(_wants_a_successor, around.budgets), None):
        return f"budget {budget.title} holds it until it has a successor"
    return None


def reason_against_twin(pod: Pod, around: Surroundings, settings: Settings) -> str | None:
    """Why it must not, or cannot, run beside a successor."""
    workload, asked = around.workload, pod.annotations.get(REPLACE, "true").strip().lower()
    if not may_be_a_deployments(pod):
        return "only a Deployment's pod can have a twin"
    if not settings.replace_pods:
        return "LASTCALL_REPLACE_PODS is false"
    if asked != "true":
        return f"it is annotated {REPLACE}: {asked[:20]}"
    if around.denied:
        return "lastcall lacks the rights to replace pods"
    if workload is None or workload.kind != "Deployment":
        return around.unread or "only a Deployment's pod can have a twin"
    if workload.no_twin:
        return workload.no_twin
    if around.sole_claim:
        return f"only one node can mount its claim {around.sole_claim}"
    if not _is_unchanged_without(pod, around, {HASH}, with_services=True):
        return f"a Service, budget or network policy selects it by {HASH}"
    if budget := blocking_budget(around):
        return f"budget {budget.title} would not let it go even then"
    return None


def blocking_budget(around: Surroundings) -> Budget | None:
    """One that a successor would not satisfy. It must not be got round by a pod's detachment."""
    for budget in around.budgets:
        forbids = budget.max_unavailable in (0, "0%") or budget.min_available == "100%"
        is_unmeetable = budget.expected_pods < budget.needed
        if forbids or is_unmeetable or budget.sync_failure or len(around.budgets) > 1:
            return budget
    return None


def ready_elsewhere(around: Surroundings, leaving: Set[str]) -> list[Pod]:
    """The ready replicas on nodes that stay."""
    pods = around.workload.pods if around.workload else ()
    return [pod for pod in pods if pod.is_serving and not pod.detached and pod.node not in leaving]


def only_way_in(pod: Pod, around: Surroundings, leaving: Set[str]) -> IpGroup | None:
    """A group in which the pod is healthy, and no pod that stays is."""
    pods = around.workload.pods if around.workload else ()
    going = {
        address
        for other in (pod, *pods)
        if other.node in leaving or not other.is_live
        for address in other.addresses
    }
    for group in around.ip_groups:
        states = group.targets or {}
        healthy = {address for address in states if states[address] == TargetHealth.HEALTHY}
        if healthy.intersection(pod.addresses) and healthy <= going:
            return group
    return None


def lag(pod: Pod, around: Surroundings, settings: Settings) -> tuple[str, float]:
    """The Service that is slowest to stop sending to the pod, and for how long it goes on."""
    lags = {one.title: settings.endpoint_lag for one in around.services if not one.headless}
    for group in around.ip_groups:
        if group.targets is None or is_target(pod, group):
            seconds = max(settings.endpoint_lag, balancers.lag_of(group.kind, settings))
            lags[group.service] = max(lags.get(group.service, 0.0), seconds)
    return max(lags.items(), key=lambda item: item[1], default=("", 0.0))


def is_target(pod: Pod, group: IpGroup) -> bool:
    return any((group.targets or {}).get(address) not in _LEFT for address in pod.addresses)


def labels_to_unlist(pod: Pod, around: Surroundings) -> Mapping[str, str] | None:
    """The fewest that take it out of all its Services, and change no policy's mind about it."""
    services = _sending(around)
    keys = sorted({key for service in services for key in service.selector})
    for size in range(1, _MOST_LABELS + 1):
        for chosen in map(set, combinations(keys, size)):
            leaves_all = all(chosen & service.selector.keys() for service in services)
            if leaves_all and _is_unchanged_without(pod, around, chosen, with_services=False):
                return {key: pod.labels[key] for key in sorted(chosen)}
    return None


def budgets_left(pod: Pod, around: Surroundings, taken: Iterable[str]) -> list[Budget]:
    """Those that no longer select the pod once these labels are off."""
    labels = _without(pod, set(taken))
    return [budget for budget in around.budgets if not budget.selector.matches(labels)]


def room_to_surge(around: Surroundings) -> int:
    """How many more pods the Deployment may have. Successors count before they are made."""
    workload = around.workload
    if workload is None:
        return 0
    live = [pod for pod in workload.pods if pod.is_live]
    detached = sum(pod.detached is not None for pod in live)
    return workload.max_surge - detached - max(0, len(live) - detached - workload.replicas)


def has_successor(pod: Pod, around: Surroundings, doomed: Set[str]) -> bool:
    """Whether as many replicas are ready without it as were with it. `doomed` ones do not count."""
    workload, detached = around.workload, pod.detached
    assert workload is not None
    assert detached is not None

    def counts(other: Pod) -> bool:
        goes_later = not other.detached or (other.detached.at, other.uid) > (detached.at, pod.uid)
        return other.is_serving and other.uid not in doomed and goes_later

    return sum(map(counts, workload.pods)) >= min(detached.ready, workload.replicas)


def _wants_a_successor(budget: Budget) -> bool:
    return budget.min_available is not None and budget.allowed < 1 <= budget.healthy


def _sending(around: Surroundings) -> list[Service]:
    bound = {group.service for group in around.ip_groups}
    return [one for one in around.services if not one.headless or one.title in bound]


def _without(pod: Pod, keys: Set[str]) -> dict[str, str]:
    return {key: value for key, value in pod.labels.items() if key not in keys}


def _is_unchanged_without(
    pod: Pod, around: Surroundings, keys: Set[str], *, with_services: bool
) -> bool:
    """Whether its policies still select it, and with `with_services` its Services and budgets."""
    labels = _without(pod, keys)
    if any(policy.matches(labels) != policy.matches(pod.labels) for policy in around.policies):
        return False
    return not with_services or (
        all(service.selects(labels) for service in around.services)
        and not budgets_left(pod, around, keys)
    )
