"""The disruption controller, which writes the status of each PodDisruptionBudget."""

from lastcall.clock import parse_time
from tests.fakes.kubernetes.controllers.base import REACTION, Controller
from tests.fakes.kubernetes.eviction import budgets_of
from tests.fakes.kubernetes.objects import (
    controller_of,
    is_ready,
    is_terminating,
    name_of,
    scaled,
    uid_of,
)
from tests.fakes.kubernetes.selectors import selects

_DELETION_TIMEOUT = 120.0  # How long an evicted pod that is not deleted counts as disrupted.
_SCALABLE = ("Deployment", "ReplicaSet", "StatefulSet", "Rollout")


class Budgets(Controller):
    """Counts a budget again only when it changes, or when a pod that it still selects does."""

    kind = "PodDisruptionBudget"

    def __init__(self, store):
        super().__init__(store)
        self._stale = set()
        store[self.kind].listeners.append(lambda budget, _: self._count_soon(budget))
        store["Pod"].listeners.append(self._on_pod)

    def sync(self, budget):
        if uid_of(budget) not in self._stale:
            return
        self._stale.discard(uid_of(budget))
        spec = budget["spec"]
        pods = [
            pod for pod in self.in_namespace_of(budget, "Pod") if selects(spec["selector"], pod)
        ]
        is_a_number = isinstance(spec.get("minAvailable"), int)
        expected = len(pods) if is_a_number else self._scale_of_owners(pods)
        if expected is None:
            self._report(budget, "SyncFailed", disruptionsAllowed=0)
            return
        if "minAvailable" in spec:
            desired = scaled(spec["minAvailable"], expected)
        else:
            desired = max(0, expected - scaled(spec["maxUnavailable"], expected))
        staying = [pod for pod in pods if not is_terminating(pod)]
        disrupted = self._disrupted_pods(budget, staying)
        healthy = sum(is_ready(pod) and not disrupted.get(name_of(pod)) for pod in staying)
        allowed = max(0, healthy - desired) if expected else 0
        self._report(
            budget,
            "SufficientPods" if allowed else "InsufficientPods",
            disruptionsAllowed=allowed,
            currentHealthy=healthy,
            desiredHealthy=desired,
            expectedPods=expected,
            disruptedPods=disrupted,
        )

    def _on_pod(self, pod, deleted):
        for budget in budgets_of(self.store, pod):
            self._count_soon(budget)

    def _count_soon(self, budget):
        self._stale.add(uid_of(budget))
        self.run_at(self.clock.now() + REACTION)

    def _scale_of_owners(self, pods):
        """Returns the sum of the owners' replicas, or None if an owner has no scale.

        A ReplicaSet counts as its Deployment, but not as its Rollout.
        """
        served = filter(None, map(self.store.by_kind.get, _SCALABLE))
        owners = {uid_of(owner): owner for resource in served for owner in resource.all()}
        scales = {}
        for reference in filter(None, map(controller_of, pods)):
            if reference["uid"] not in owners:
                return None
            owner = owners[reference["uid"]]
            if controller_of(owner).get("kind") == "Deployment":
                owner = owners[controller_of(owner)["uid"]]
            scales[uid_of(owner)] = owner["spec"]["replicas"]
        return sum(scales.values())

    def _disrupted_pods(self, budget, staying):
        """Returns a patch of disruptedPods that drops the pods that are deleted or timed out."""
        names = set(map(name_of, staying))
        patch = {}
        for name, since in budget["status"].get("disruptedPods", {}).items():
            left = parse_time(since) + _DELETION_TIMEOUT - self.clock.now()
            patch[name] = since if name in names and left > 0 else None
            if patch[name]:
                self.after(left, lambda: self._count_soon(budget))
        return patch

    def _report(self, budget, reason, **status):
        allows = str(status["disruptionsAllowed"] > 0)
        condition = {"type": "DisruptionAllowed", "status": allows, "reason": reason, "message": ""}
        status |= {
            "conditions": [condition],
            "observedGeneration": budget["metadata"]["generation"],
        }
        self.store.patch(budget, {"status": status})
