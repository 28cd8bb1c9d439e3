"""Plays lastcall's own drain of a removal, once for all the workloads that are alike."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

from lastcall.drain.forecast.forecast import forecast
from lastcall.drain.model.observed import (
    HASH,
    ROLLOUT_HASH,
    Budget,
    Pod,
    Service,
    Surroundings,
    Workload,
)
from lastcall.drain.model.words import DisruptionKind
from lastcall.drain.pods import callers
from lastcall.drain.pods.verdicts import Judged
from lastcall_cli.check.removal import Removal, first_of_each_sort

_PLAYED = 2  # Of a node's alike pods: one that has another beside it, and the last one.
_MOST_PLAYED = 12
# The fields that differ between workloads that are alike. Any other field tells them apart.
_NAMES = {"namespace", "name", "uid", "resource_version", "selector", "labels", "template_labels"}
_OF_ONE_POD = {
    *("owner_name", "owner_uid", "owners", "node", "addresses", "claims", "conditions"),
    *("created_at", "started_at", "container_starts", "ready_since", "unready_since"),
    *("programs", "tolerations"),  # Its verdict says what follows from these.
    *("grace", "pre_stop"),  # These count only by the limits that they reach.
}
_OF_A_WORKLOAD = {"pods", "reference", "replicas", "max_surge", "max_unavailable"}
_OF_A_BUDGET = {"min_available", "max_unavailable", "expected_pods", "healthy", "needed", "allowed"}


@dataclass(frozen=True)
class Played:
    """A forecast's result with no names in it, so that workloads which are alike can share it."""

    harms: dict[DisruptionKind, bool]  # With whether the owner accepts each.
    remedies: dict[DisruptionKind, str]  # In the drain's words.
    starts_successor: bool


class Forecasts:
    def __init__(self) -> None:
        self._played: dict[Hashable, Played] = {}
        self._last: tuple[Removal, Played] | None = None

    def of(self, removal: Removal) -> Played:
        if self._last is None or self._last[0] is not removal:
            self._last = removal, self._shared(removal)
        return self._last[1]

    def _shared(self, removal: Removal) -> Played:
        most = _MOST_PLAYED if _each_pod_counts(removal) else _PLAYED
        own = first_of_each_sort(removal.app, removal.own, most)
        others = removal.pods[len(removal.own) :]
        shape = _shape(removal, [*own, *others], most), len(own)
        if any(budget.allowed == 0 for budget in removal.budgets):
            # At the deadline all go at once, and a pod that was left out would still serve.
            own = first_of_each_sort(removal.app, removal.own, _MOST_PLAYED)
        if shape not in self._played:
            self._played[shape] = _play(removal, own, others)
        return self._played[shape]


def _play(removal: Removal, own: Sequence[Judged], others: Sequence[Judged]) -> Played:
    """Its own pods come last, as any of those that share a Service could be its last."""
    seen = replace(removal.seen, pods=tuple(judged.pod for judged in (*others, *own)))
    found = forecast(removal.drain(), seen, removal.budgets, removal.settings, removal.now)
    theirs = {name for it in others for name in (it.pod.title, it.pod.workload_title)}
    harms, remedies = dict[DisruptionKind, bool](), dict[DisruptionKind, str]()
    for disruption in found.disruptions:
        if disruption.subject not in theirs:
            harms[disruption.kind] = harms.get(disruption.kind, True) and disruption.accepted
            remedies[disruption.kind] = disruption.remedy
    is_replaced = any(one.replaced and one.pod.title not in theirs for one in found.pods)
    return Played(dict(sorted(harms.items())), remedies, is_replaced)


def _shape(removal: Removal, pods: Sequence[Judged], most: int) -> Hashable:
    """All that the rules read, with each name replaced by the order in which it came up.

    Numbers are cut down to what can change a harm. A test compares that with playing each drain.
    """
    settings = removal.settings
    numbers: dict[str, int] = {}
    shapes: dict[int, Hashable] = {}

    def few(count: int) -> int:
        return min(count, most)

    def number(name: str) -> int:
        return numbers.setdefault(name, len(numbers))

    def of_service(service: Service, pod: Pod, around: Surroundings) -> Hashable:
        if id(service) not in shapes:
            here = sum(endpoint.node == removal.node for endpoint in service.ready)
            shapes[id(service)] = (
                _traits(service, {"ready"}),
                few(here),
                few(len(service.ready) - here),
                sum(endpoint.lacks_port for endpoint in service.ready),
            )
        template = around.workload and around.workload.template_labels
        return (
            number(service.title),
            shapes[id(service)],
            tuple(sorted(service.selector)),
            service.lists(pod),
            service.selects(template or pod.labels),
            any(local.title == service.title for local in removal.seen.services),
        )

    def of_workload(workload: Workload) -> Hashable:
        if id(workload) not in shapes:
            states = Counter(_state(pod, removal.node) for pod in workload.pods)
            shapes[id(workload)] = (
                number(workload.title),
                _traits(workload, _OF_A_WORKLOAD),
                (workload.reference is None, few(workload.replicas)),
                len(workload.pods) - workload.replicas,
                (workload.max_surge > 0, workload.max_unavailable >= workload.replicas),
                frozenset((state, few(count)) for state, count in states.items()),
            )
        return shapes[id(workload)]

    def of_pod(judged: Judged) -> Hashable:
        pod, verdict, around = judged.pod, judged.verdict, removal.seen.around(judged.pod)
        lags = [
            settings.endpoint_lag,
            *(callers.group_lag(it, settings) for it in around.ip_groups),
        ]
        if removal.seen.services:
            lags += [callers.HEALTH_CHECKS_TAKE, settings.nlb_min_drain]
        return (
            _traits(pod, _OF_ONE_POD),
            tuple(pod.pre_stop >= lag for lag in lags),
            max(pod.grace, _usual_grace(removal)),
            (verdict.action, verdict.wave, verdict.is_work, verdict.follows),
            (HASH in pod.labels, ROLLOUT_HASH in pod.labels, bool(around.sole_claim)),
            around.policy_words is not None and around.policy_words.intersection(pod.labels),
            tuple(of_service(service, pod, around) for service in around.services),
            tuple(
                (number(group.service), group.kind, group.targets is None)
                for group in around.ip_groups
            ),
            around.workload and of_workload(around.workload),
            tuple(
                (number(f"budget {budget.name}"), _of_budget(budget, most))
                for budget in removal.budgets
                if budget.covers(pod)
            ),
        )

    return tuple(map(of_pod, pods)), removal.app.key if removal.app.shared_apps else None


def _of_budget(budget: Budget, most: int) -> Hashable:
    counts = budget.allowed, budget.needed, budget.healthy - budget.needed
    amounts = budget.min_available, budget.max_unavailable
    return (
        _traits(budget, _OF_A_BUDGET),
        tuple(budget.keys),
        tuple((type(amount).__name__, amount in (0, "0%", "100%")) for amount in amounts),
        tuple(min(count, most) for count in counts),
        (budget.expected_pods > 0, budget.expected_pods < budget.needed),
    )


def _each_pod_counts(removal: Removal) -> bool:
    """Whether the number of pods can change a harm, by using up the hold or a budget."""
    is_spread = len(removal.own) < len(removal.app.pods)
    return any(one.pod.grace > _usual_grace(removal) for one in removal.own) or any(
        budget.allowed != 1 and is_spread for budget in removal.budgets
    )


def _usual_grace(removal: Removal) -> float:
    """Up to this length, a grace period changes no harm."""
    return removal.settings.max_hold / (_MOST_PLAYED + 1)


def _state(pod: Pod, leaving: str) -> Hashable:
    is_hopeless = pod.is_crashing or pod.cannot_start
    changes = pod.set_unready, pod.detached and pod.uid
    return pod.node == leaving, bool(pod.node), pod.ready, is_hopeless, pod.unschedulable, changes


def _traits(thing: object, without: set[str]) -> str:
    return repr(
        [
            value
            for field, value in vars(thing).items()
            if field not in _NAMES and field not in without and field[0] != "_"
        ]
    )
