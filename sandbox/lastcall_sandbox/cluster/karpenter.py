"""Simulates Karpenter in a teardown: while its pod runs, it terminates deleted NodeClaims."""

from functools import partial

from lastcall_sandbox.aws.resources import Resources
from lastcall_sandbox.cluster.admin import Json, RefusedError, Watch, path_of, pod_path
from lastcall_sandbox.cluster.apps import App
from lastcall_sandbox.cluster.cluster import Cluster
from lastcall_sandbox.cluster.karpenter_nodes import API, FINALIZER, POOL_LABEL
from lastcall_sandbox.cluster.operators import Operator
from lastcall_sandbox.timing import Timers


class KarpenterController(Operator):
    """Drains each deleted NodeClaim's node by eviction, and then terminates its instance.

    A PodDisruptionBudget that cannot be met therefore holds the instance for ever.

    Kubernetes deletes a NodePool's claims after the pool, because the pool owns them. The garbage
    collector learns of a new kind only every 30s, so this class deletes them in its place.
    """

    def __init__(
        self, cluster: Cluster, timers: Timers, app: App, resources: Resources, name: str
    ) -> None:
        super().__init__(cluster.admin, timers, app)
        self.terminate_time = 0.0
        self._cluster = cluster
        self._resources = resources
        self._cluster_name = name
        self._claims: dict[str, Json] = {}  # By the instance's id.
        self._ending: set[str] = set()

    def follow(self, pools: Watch, claims: Watch) -> None:
        pools.listeners.append(self._on_pool)
        claims.listeners.append(self._on_claim)

    def launch(self, pool: str) -> str:
        """Launches a node in the NodePool.

        Returns the instance's id, which is also the Node's name.
        """
        tags = {
            f"kubernetes.io/cluster/{self._cluster_name}": "owned",
            "eks:eks-cluster-name": self._cluster_name,
            POOL_LABEL: pool,
        }
        instance_id = self._resources.instance(tags)
        self._admin.attempt("POST", f"/apis/{API}/nodepools", _manifest("NodePool", pool))
        claim = _manifest("NodeClaim", instance_id)
        claim["metadata"] |= {"labels": {POOL_LABEL: pool}, "finalizers": [FINALIZER]}
        claim["spec"] = {"nodeClassRef": {"group": "karpenter.k8s.aws"}}
        claim["status"] = {"nodeName": instance_id}
        self._claims[instance_id] = self._admin.create(claim)
        self._cluster.join(instance_id, instance_id, {POOL_LABEL: pool})
        return instance_id

    def _on_pool(self, pool: Json, deleted: bool) -> None:
        if not deleted:
            return
        for claim in list(self._claims.values()):
            if claim["metadata"]["labels"][POOL_LABEL] == pool["metadata"]["name"]:
                self._admin.attempt("DELETE", path_of(claim))

    def _on_claim(self, claim: Json, deleted: bool) -> None:
        name = claim["metadata"]["name"]
        is_ours = name in self._claims and name not in self._ending
        if is_ours and "deletionTimestamp" in claim["metadata"]:
            self._ending.add(name)
            self._queue(partial(self._drain, name))

    def _drain(self, node: str) -> bool:
        self._admin.attempt("PATCH", f"/api/v1/nodes/{node}", {"spec": {"unschedulable": True}})
        pods = [
            pod
            for pod in self._admin.items("/api/v1/pods", fieldSelector=f"spec.nodeName={node}")
            if all(
                owner["kind"] != "DaemonSet" for owner in pod["metadata"].get("ownerReferences", [])
            )
        ]
        for pod in pods:
            eviction = _manifest("Eviction", pod["metadata"]["name"]) | {"apiVersion": "policy/v1"}
            try:
                self._admin.attempt("POST", f"{pod_path(pod)}/eviction", eviction)
            except RefusedError as error:
                if error.status != 429:
                    raise
        if not pods:
            self._queue(partial(self._terminate, node), self.terminate_time)
        return not pods

    def _terminate(self, node: str) -> bool:
        self._resources.terminate(node)
        self._cluster.kubelet.power_off(node)
        self._cluster.forget(node, keep_node=False)
        claim = self._claims.pop(node)
        self._admin.attempt("PATCH", path_of(claim), {"metadata": {"finalizers": None}})
        return True


def _manifest(kind: str, name: str) -> Json:
    return {"apiVersion": API, "kind": kind, "metadata": {"name": name}}
