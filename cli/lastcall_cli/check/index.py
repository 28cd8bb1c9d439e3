"""Finds the Services or budgets that select a pod, without asking each of thousands."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Generic, TypeVar

from lastcall.drain.model.observed import Budget, Pod, Service
from lastcall.label_selectors import Selector, from_manifest

T = TypeVar("T")
_Label = tuple[str, str]
_NONE: _Label = "", ""


class Index(Generic[T]):
    """Files each selector under the label of its own that the fewest others ask for."""

    def __init__(self, entries: Iterable[tuple[str, Selector, T]]) -> None:
        """Each entry begins with its namespace."""
        listed = [(*entry, _choices(entry[1])) for entry in entries]
        uses = Counter(label for *_, choices in listed for labels in choices for label in labels)
        self._filed = defaultdict[tuple[str, _Label], list[tuple[Selector, T]]](list)
        for namespace, selector, thing, choices in listed:
            rarest = min(
                choices, key=lambda some: sum(map(uses.__getitem__, some)), default=[_NONE]
            )
            for label in rarest:
                self._filed[namespace, label].append((selector, thing))

    def selecting(self, pod: Pod) -> list[T]:
        return [
            thing
            for label in (_NONE, *pod.labels.items())
            for selector, thing in self._filed.get((pod.namespace, label), ())
            if selector.matches(pod.labels)
        ]


def of_services(services: Iterable[Service]) -> Index[Service]:
    return Index(
        (service.namespace, from_manifest({"matchLabels": service.selector}), service)
        for service in services
        if service.selector
    )


def of_budgets(budgets: Iterable[Budget]) -> Index[Budget]:
    return Index((budget.namespace, budget.selector, budget) for budget in budgets)


def _choices(selector: Selector) -> list[list[_Label]]:
    """For each requirement that needs a label, the labels that meet it."""
    return [
        [(rule.key, value) for value in rule.values]
        for rule in selector.requirements
        if rule.values and not rule.negated
    ]
