"""Runs lastcall's own drain on a node's removal, once for all workloads that are alike.

A forecast takes some 15 ms, and most workloads of a cluster differ only in their names. So each
removal is reduced to a *shape* that has no names, and removals of one shape share a forecast.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import partial
from itertools import count
from typing import NamedTuple

from lastcall.drain.forecast.forecast import forecast
from lastcall.drain.model.observed import HASH, ROLLOUT_HASH, Budget, Pod, Service, Workload
from lastcall.drain.model.words import DisruptionKind
from lastcall.drain.pods import peers
from lastcall.drain.pods.verdicts import Judged
from lastcall_cli.check.app import NodeRemoval

# How many of a node's alike pods are put in a forecast.
_PLAYED = 2  # Usually: a pod that has another beside it, and the last pod.
_MOST_PLAYED = 12  # Where their number can change the result.

# The fields that a shape leaves out, or has in a coarser form. Any other field is part of it.
_NAMES = {"namespace", "name", "uid", "resource_version", "selector", "labels", "template_labels"}
_OF_A_POD = {
    *("owner_name", "owner_uid", "owners", "node", "addresses", "claims", "conditions"),
    *("created_at", "started_at", "container_starts", "ready_since", "unready_since"),
    *("programs", "tolerations"),  # The pod's verdict says what follows from these.
    *("grace", "pre_stop"),  # These count only by the limits that they reach.
}
_OF_A_WORKLOAD = {"pods", "reference", "replicas", "max_surge", "max_unavailable"}
_OF_A_BUDGET = {"min_available", "max_unavailable", "expected_pods", "healthy", "needed", "allowed"}


class SharedForecast(NamedTuple):
    """What a drain would do to a workload. It has no names, so workloads can share it."""

    harms: dict[DisruptionKind, bool]  # With whether the pods' annotations accept each.
    remedies: dict[DisruptionKind, str]  # As the drain's record would word them.
    starts_successor: bool


def shared_forecast(removal: NodeRemoval, cache: dict[Hashable, SharedForecast]) -> SharedForecast:
    """Forecasts the removal, unless the cache has the forecast of a removal of the same shape."""
    # Up to this length, a grace period changes no harm.
    short_grace = removal.settings.max_hold / (_MOST_PLAYED + 1)
    is_spread = len(removal.own) < len(removal.app.pods)
    allowed = {budget.allowed for budget in removal.budgets}
    may_use_up_hold = any(judged.pod.grace > short_grace for judged in removal.own)
    most = _MOST_PLAYED if may_use_up_hold or (is_spread and allowed - {1}) else _PLAYED
    shape = _shape(removal, most, short_grace)
    if shape not in cache:
        # At the deadline all refused pods go at once, and one that was left out would still serve.
        cache[shape] = _play(removal, removal.sample(_MOST_PLAYED if 0 in allowed else most))
    return cache[shape]


def _play(removal: NodeRemoval, own: Sequence[Judged]) -> SharedForecast:
    """Forecasts the drain of a node that has these pods of the workload, and their neighbours.

    The workload's pods come last, because any pod that shares a Service could be its last pod.
    """
    others = [judged.pod for judged in removal.neighbours]
    seen = replace(removal.seen, pods=(*others, *(judged.pod for judged in own)))
    played = forecast(removal.new_drain(), seen, removal.budgets, removal.settings, removal.now)
    theirs = {title for pod in others for title in (pod.title, pod.workload_title)}
    ours = [harm for harm in played.disruptions if harm.subject not in theirs]
    unaccepted = {harm.kind for harm in ours if not harm.accepted}
    remedies = {harm.kind: harm.remedy for harm in ours}
    return SharedForecast(
        {kind: kind not in unaccepted for kind in sorted(remedies)},
        remedies,
        any(entry.replaced and entry.pod.title not in theirs for entry in played.pods),
    )


def _shape(removal: NodeRemoval, most: int, short_grace: float) -> Hashable:
    """All that the drain's rules read of a removal, with each name replaced by a serial number.

    Counts are capped at `most`, since more pods change no harm. A test compares the results with
    those of forecasting each removal by itself.
    """
    app = removal.app
    capped = partial(min, most)
    serial = defaultdict[str, int](count().__next__)
    lags = app.lags
    if removal.seen.services:
        lags |= {peers.HEALTH_CHECKS_TAKE, app.settings.nlb_min_drain}

    def of_service(service: Service, pod: Pod, workload: Workload | None) -> Hashable:
        here = sum(endpoint.node == removal.node for endpoint in service.ready)
        return (
            serial[service.title],
            _other_fields(service, {"ready", "node_ports"}),
            capped(here),
            capped(len(service.ready) - here),
            sum(endpoint.lacks_port for endpoint in service.ready),
            frozenset(service.selector),
            service.lists(pod),
            service.selects((workload and workload.template_labels) or pod.labels),
        )

    def of_replica(pod: Pod) -> Hashable:
        return (
            pod.node == removal.node,
            not pod.node,
            pod.ready,
            pod.is_crashing or pod.cannot_start,
            pod.unschedulable,
            pod.set_unready,
            pod.detached and pod.uid,
        )

    def of_workload(workload: Workload) -> Hashable:
        states = Counter(map(of_replica, workload.pods))
        return (
            serial[workload.title],
            _other_fields(workload, _OF_A_WORKLOAD),
            workload.reference is None,
            capped(workload.replicas),
            len(workload.pods) - workload.replicas,
            workload.max_surge > 0,
            workload.max_unavailable >= workload.replicas,
            frozenset((state, capped(pods)) for state, pods in states.items()),
        )

    def of_budget(budget: Budget) -> Hashable:
        amounts = budget.min_available, budget.max_unavailable
        return (
            serial[budget.name],
            _other_fields(budget, _OF_A_BUDGET),
            tuple(budget.keys),
            tuple((type(amount).__name__, amount in (0, "0%", "100%")) for amount in amounts),
            capped(budget.allowed),
            capped(budget.needed),
            capped(budget.healthy - budget.needed),
            budget.expected_pods > 0,
            budget.expected_pods < budget.needed,
        )

    def of_pod(judged: Judged) -> Hashable:
        pod = judged.pod
        near = removal.seen.surroundings_of(pod)
        return (
            _other_fields(pod, _OF_A_POD),
            _other_fields(judged.verdict, {"reason", "warning", "until"}),
            frozenset(lag for lag in lags if lag <= pod.pre_stop),
            max(pod.grace, short_grace),
            HASH in pod.labels,
            ROLLOUT_HASH in pod.labels,
            not near.sole_claim,
            near.policy_words and near.policy_words.intersection(pod.labels),
            tuple(of_service(service, pod, near.workload) for service in near.services),
            tuple(
                (serial[group.service], group.kind, group.targets is None)
                for group in near.ip_groups
            ),
            near.workload and of_workload(near.workload),
            tuple(of_budget(budget) for budget in removal.budgets if budget.covers(pod)),
        )

    return (
        tuple(map(of_pod, removal.sample(most))),
        tuple(map(of_pod, removal.neighbours)),
        app.shared_apps and app.key,
    )


def _other_fields(thing: object, left_out: set[str]) -> str:
    """A dataclass's field values as text, except for Kubernetes names and the `left_out` fields."""
    return repr(
        [
            value
            for field, value in vars(thing).items()
            if field not in _NAMES and field not in left_out and field[0] != "_"
        ]
    )
