"""The ReplicaSet controller."""

from collections import Counter

from tests.fakes.kubernetes.controllers.base import PodOwner
from tests.fakes.kubernetes.objects import is_active, is_ready, name_of, ready_since
from tests.fakes.kubernetes.selectors import selects

_DELETION_COST = "controller.kubernetes.io/pod-deletion-cost"


class ReplicaSets(PodOwner):
    kind = "ReplicaSet"
    watches = ("ReplicaSet", "Pod")

    def sync(self, replica_set):
        pods = [pod for pod in self.claim_pods(replica_set) if is_active(pod)]
        surplus = len(pods) - replica_set["spec"]["replicas"]
        for _ in range(-surplus):
            self.create_pod(replica_set, generateName=f"{name_of(replica_set)}-")
        if surplus > 0:
            for pod in self._in_deletion_order(replica_set, pods)[:surplus]:
                self.store.delete(pod)
        self.report(replica_set, pods)

    def _in_deletion_order(self, replica_set, pods):
        owners = replica_set["metadata"].get("ownerReferences")
        selectors = [
            sibling["spec"]["selector"]
            for sibling in self.in_namespace_of(replica_set, "ReplicaSet")
            if sibling["metadata"].get("ownerReferences") == owners
        ]
        pods_by_node = Counter(
            pod["spec"].get("nodeName")
            for pod in self.in_namespace_of(replica_set, "Pod")
            if is_active(pod) and any(selects(selector, pod) for selector in selectors)
        )

        def rank(pod):
            return (
                "nodeName" in pod["spec"],
                pod["status"]["phase"] != "Pending",
                is_ready(pod),
                int(pod["metadata"].get("annotations", {}).get(_DELETION_COST, 0)),
                -pods_by_node[pod["spec"].get("nodeName")],
                -ready_since(pod),
            )

        newest_first = pods[::-1]  # Among pods of equal rank, the newest is deleted first.
        return sorted(newest_first, key=rank)
