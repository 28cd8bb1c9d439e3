"""PodDisruptionBudgets."""

from lastcall.drain.model.observed import Budget
from lastcall.kube.client import Json, Kube, path
from lastcall.label_selectors import from_manifest


def list_budgets(kube: Kube, namespace: str | None = None) -> list[Budget]:
    """The budgets that have a selector. Without one they cover no pod; an empty one covers all."""
    within = () if namespace is None else ("namespaces", namespace)
    found = kube.list(path("/apis/policy/v1", *within, "poddisruptionbudgets"))
    return [budget for budget in map(parse_budget, found) if budget]


def parse_budget(budget: Json) -> Budget | None:
    spec, status = budget["spec"], budget.get("status", {})
    if spec.get("selector") is None:
        return None
    failures = (
        condition
        for condition in status.get("conditions") or []
        if condition["reason"] == "SyncFailed"
    )
    return Budget(
        namespace=budget["metadata"]["namespace"],
        name=budget["metadata"]["name"],
        selector=from_manifest(spec["selector"]),
        min_available=spec.get("minAvailable"),
        max_unavailable=spec.get("maxUnavailable"),
        allowed=status.get("disruptionsAllowed", 0),
        healthy=status.get("currentHealthy", 0),
        needed=status.get("desiredHealthy", 0),
        expected_pods=status.get("expectedPods", 0),
        evicts_unready=spec.get("unhealthyPodEvictionPolicy") == "AlwaysAllow",
        sync_failure=next((failure["message"] for failure in failures), None),
    )
