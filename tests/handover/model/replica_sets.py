"""The ReplicaSet controller."""

from collections import Counter

from tests.handover.model.controller import PodOwner
from tests.handover.model.objects import is_active, is_ready, name_of, ready_since
from tests.handover.model.selectors import selects

_DELETION_COST = "controller.kubernetes.io/pod-deletion-cost"


class ReplicaSets(PodOwner):
    kind, watches = "ReplicaSet", ("ReplicaSet", "Pod")

    def sync(self, replica_set):
        pods = [pod for pod in self.claim_pods(replica_set) if is_active(pod)]
        surplus = len(pods) - replica_set["spec"]["replicas"]
        for _ in range(-surplus):
            self.create_pod(replica_set, generateName=f"{name_of(replica_set)}-")
        if surplus > 0:
            for pod in self._least_wanted_first(replica_set, pods)[:surplus]:
                self.store.delete(pod)
        self.report(replica_set, pods)

    def _least_wanted_first(self, replica_set, pods):
        owners = replica_set["metadata"].get("ownerReferences")
        selectors = [
            each["spec"]["selector"]
            for each in self.beside(replica_set, "ReplicaSet")
            if each["metadata"].get("ownerReferences") == owners
        ]
        crowds = Counter(
            pod["spec"].get("nodeName")
            for pod in self.beside(replica_set, "Pod")
            if is_active(pod) and any(selects(selector, pod) for selector in selectors)
        )

        def worth(pod):
            return (
                "nodeName" in pod["spec"],
                pod["status"]["phase"] != "Pending",
                is_ready(pod),
                int(pod["metadata"].get("annotations", {}).get(_DELETION_COST, 0)),
                -crowds[pod["spec"].get("nodeName")],
                -ready_since(pod),
            )

        newest_first = pods[::-1]  # Of equals, the newest goes.
        return sorted(newest_first, key=worth)
