"""The Eviction API, with the API server's own arithmetic."""

from lastcall.clock import format_time
from tests.fakes.kubernetes.objects import condition_of, is_active, is_ready, name_of
from tests.fakes.kubernetes.patches import merge
from tests.fakes.kubernetes.selectors import selects
from tests.fakes.kubernetes.store import StatusError, check_preconditions

_REFUSAL = "Cannot evict pod as it would violate the pod's disruption budget."


def evict(store, pod, eviction, *, dry_run):
    """Deletes the pod if its PodDisruptionBudget allows that, and raises StatusError if not.

    The budget is debited before the preconditions are checked, so a conflict uses up a disruption.
    """
    if eviction["metadata"]["name"] != name_of(pod):
        raise StatusError(400, "BadRequest", "name in URL does not match name in Eviction object")
    options = eviction.get("deleteOptions") or {}
    dry_run = dry_run or bool(options.get("dryRun"))
    if is_active(pod) and pod["status"]["phase"] != "Pending":
        _ask_budget(store, pod, dry_run)
    check_preconditions(pod, options)
    if not dry_run:
        mark = {"type": "DisruptionTarget", "status": "True", "reason": "EvictionByEvictionAPI"}
        mark["lastTransitionTime"] = format_time(store.clock.now())
        if condition_of(pod, "DisruptionTarget"):
            mark = condition_of(pod, "DisruptionTarget")
        marked = store.update(merge(pod, {"status": {"conditions": [mark]}}, strategic=True))
        store.delete(marked, options | {"preconditions": {}})


def budgets_of(store, pod):
    """Returns the PodDisruptionBudgets that select the pod."""
    return [
        budget
        for budget in store["PodDisruptionBudget"].all()
        if budget["metadata"]["namespace"] == pod["metadata"]["namespace"]
        and selects(budget["spec"]["selector"], pod)
    ]


def _ask_budget(store, pod, dry_run):
    budgets = budgets_of(store, pod)
    if len(budgets) > 1:
        raise StatusError(500, "InternalError", "This pod has more than one PodDisruptionBudget")
    for budget in budgets:
        status = budget["status"]
        if status.get("observedGeneration", 0) < budget["metadata"]["generation"]:
            _refuse(budget, "is still being processed by the server.")
        healthy = status["currentHealthy"]
        desired = status["desiredHealthy"]
        always = budget["spec"].get("unhealthyPodEvictionPolicy") == "AlwaysAllow"
        if not is_ready(pod) and (always or healthy >= desired > 0):
            return
        if status["disruptionsAllowed"] == 0:
            _refuse(budget, f"needs {desired} healthy pods and has {healthy} currently")
        if not dry_run:
            debit = {
                "disruptionsAllowed": status["disruptionsAllowed"] - 1,
                "disruptedPods": {name_of(pod): format_time(store.clock.now())},
            }
            store.patch(budget, {"status": debit})


def _refuse(budget, why):
    message = f"The disruption budget {name_of(budget)} {why}"
    cause = {"reason": "DisruptionBudget", "message": message}
    raise StatusError(429, "TooManyRequests", _REFUSAL, causes=[cause])
