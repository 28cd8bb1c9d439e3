"""Disruption budgets that would hold every drain until its deadline."""

import math
from collections import defaultdict
from collections.abc import Sequence

from lastcall.doctor.facts import ClusterFacts
from lastcall.doctor.findings import CheckOutput, sentence, some, warning
from lastcall.drain.model.observed import Budget, Pod
from lastcall.drain.pods.verdicts import Action, judge
from lastcall.kube.budgets import list_budgets
from lastcall.kube.owners import share_of

_BY_COUNT = "Use minAvailable with a whole number that is below the number of pods."


def budgets(seen: ClusterFacts) -> CheckOutput:
    covering: dict[str, list[str]] = defaultdict(list)
    now = seen.clock.now()
    for budget in list_budgets(seen.kube):
        near = (member.pod for member in seen.workload_pods_in(budget.namespace))
        pods = [pod for pod in near if budget.covers(pod)]
        # A budget matters only for the pods that a drain would evict.
        evicted = [pod for pod in pods if judge(pod, seen.settings, now).action is Action.EVICT]
        for pod in evicted:
            covering[pod.title].append(budget.title)
        is_met_by_successors = budget.min_available is not None and all(
            seen.can_get_successor(pod) for pod in evicted
        )
        if evicted and not is_met_by_successors and (found := _why_never(budget, pods)):
            why, fix = found
            problem = f"Budget {budget.title} can never allow an eviction: {sentence(why)}"
            yield warning(budget.title, f"{problem} Drains wait for their deadline.", fix)

    overlaps = defaultdict(list)
    for pod_title, titles in covering.items():
        if len(titles) > 1:
            overlaps[", ".join(sorted(titles))].append(pod_title)
    for listed, pod_titles in sorted(overlaps.items()):
        yield warning(
            listed,
            f"Budgets {listed} overlap on {some(pod_titles)}. Kubernetes refuses to evict a pod "
            "that has more than one.",
            "Narrow the selectors, or delete all but one of the budgets.",
        )


def _why_never(budget: Budget, pods: Sequence[Pod]) -> tuple[str, str] | None:
    """The reason and the fix, if even with every pod healthy none may go."""
    least, most = budget.min_available, budget.max_unavailable
    total = budget.expected_pods or len(pods)
    if budget.sync_failure:
        return f"Kubernetes cannot work it out ({budget.sync_failure})", _BY_COUNT
    if not isinstance(least, int) and not any(pod.owner_kind for pod in pods):
        return "its pods have no controller to say how many there should be", _BY_COUNT
    if most is not None:
        if _pods(most, total) > 0:
            return None
        return f"maxUnavailable is {most}", "Set maxUnavailable to 1 or more."
    if least is None:
        return "it has neither minAvailable nor maxUnavailable", "Set maxUnavailable to 1."
    if _pods(least, total) < total:
        return None
    return (
        f"minAvailable is {least}, of {total} pod{'s' * (total > 1)}",
        "Add a replica, lower minAvailable, or use maxUnavailable: 1.",
    )


def _pods(amount: int | str, total: int) -> int:
    """How many pods a budget's amount stands for. Kubernetes rounds a percentage up."""
    return math.ceil(share_of(amount, total))
