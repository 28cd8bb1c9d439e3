"""PodDisruptionBudgets. Only commands read them: a drain learns of one from its refusal."""

from lastcall.drain.observed import Budget
from lastcall.kube.client import Json, Kube
from lastcall.label_selectors import Requirement, Selector


def list_budgets(kube: Kube) -> list[Budget]:
    """Leaves out those without a selector, which cover nothing. An empty one covers all."""
    found = kube.list("/apis/policy/v1/poddisruptionbudgets")
    return [_budget(each) for each in found if each["spec"].get("selector") is not None]


def _budget(budget: Json) -> Budget:
    spec, status = budget["spec"], budget.get("status", {})
    failures = (each for each in status.get("conditions") or [] if each["reason"] == "SyncFailed")
    return Budget(
        namespace=budget["metadata"]["namespace"],
        name=budget["metadata"]["name"],
        selector=_selector(spec["selector"]),
        min_available=spec.get("minAvailable"),
        max_unavailable=spec.get("maxUnavailable"),
        allowed=status.get("disruptionsAllowed", 0),
        expected_pods=status.get("expectedPods", 0),
        sync_failure=next((each["message"] for each in failures), None),
    )


def _selector(selector: Json) -> Selector:
    labels = [
        Requirement(key, frozenset([value]), negated=False)
        for key, value in selector.get("matchLabels", {}).items()
    ]
    expressions = [
        Requirement(
            each["key"],
            frozenset(each["values"]) if each.get("values") else None,
            negated=each["operator"] in ("NotIn", "DoesNotExist"),
        )
        for each in selector.get("matchExpressions", [])
    ]
    return Selector("", (*labels, *expressions))
