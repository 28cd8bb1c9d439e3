"""Plays lastcall's own drain of a removal, once for all the workloads that are alike."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

from lastcall.check.removal import Removal, first_of_each_sort
from lastcall.drain.forecast.forecast import forecast
from lastcall.drain.model.observed import HASH, ROLLOUT_HASH, Pod, Service, Surroundings, Workload
from lastcall.drain.model.words import DisruptionKind
from lastcall.drain.pods.verdicts import Judged

# Of a node's alike pods. By the third, the rules have done all that they do.
_PLAYED = 3
# The fields that differ between workloads that are alike. Any other field tells them apart.
_NAMES = {"namespace", "name", "uid", "resource_version", "selector", "labels", "template_labels"}
_OF_ONE_POD = {
    *("owner_name", "owner_uid", "owners", "node", "addresses", "claims", "conditions"),
    *("created_at", "started_at", "container_starts", "ready_since", "unready_since"),
    *("programs", "tolerations"),  # Its verdict says what follows from these.
}


@dataclass(frozen=True)
class Played:
    """It has no names, so it holds for each workload that is alike."""

    harms: dict[DisruptionKind, bool]  # With whether the owner accepts each.
    remedies: dict[DisruptionKind, str]  # In the drain's words.


class Forecasts:
    def __init__(self) -> None:
        self._played: dict[Hashable, Played] = {}

    def of(self, removal: Removal) -> Played:
        own = first_of_each_sort(removal.app, removal.own, _PLAYED)
        others = removal.pods[len(removal.own) :]
        shape = _shape(removal, [*own, *others]), len(own)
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
    return Played(harms, remedies)


def _shape(removal: Removal, pods: Sequence[Judged]) -> Hashable:
    """All that the rules read, with each name replaced by the order in which it came up."""
    numbers: dict[str, int] = {}
    shapes: dict[int, Hashable] = {}

    def number(name: str) -> int:
        return numbers.setdefault(name, len(numbers))

    def of_service(service: Service, pod: Pod, around: Surroundings) -> Hashable:
        if id(service) not in shapes:
            here = sum(endpoint.node == removal.node for endpoint in service.ready)
            shapes[id(service)] = _traits(service, {"ready"}), here, len(service.ready)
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
            traits = _traits(workload, {"pods", "reference"}), workload.reference is None
            shapes[id(workload)] = number(workload.title), traits, frozenset(states.items())
        return shapes[id(workload)]

    def of_pod(judged: Judged) -> Hashable:
        pod, verdict, around = judged.pod, judged.verdict, removal.seen.around(judged.pod)
        return (
            _traits(pod, _OF_ONE_POD),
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
                (number(f"budget {budget.name}"), _traits(budget, set()), tuple(budget.keys))
                for budget in removal.budgets
                if budget.covers(pod)
            ),
        )

    return tuple(map(of_pod, pods)), removal.app.key if removal.app.shared_apps else None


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
