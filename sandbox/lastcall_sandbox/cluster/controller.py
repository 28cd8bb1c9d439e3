"""Simulates the AWS Load Balancer Controller, for target groups of instances."""

import threading

from lastcall_sandbox.aws.balancers import Pool
from lastcall_sandbox.cluster.admin import Json, Watch
from lastcall_sandbox.timing import Timers

EXCLUDE_LABEL = "node.kubernetes.io/exclude-from-external-load-balancers"
AUTOSCALER_TAINT = "ToBeDeletedByClusterAutoscaler"
KARPENTER_TAINT = "karpenter.sh/disrupted"
_LEAVING = (AUTOSCALER_TAINT, KARPENTER_TAINT)


class BalancerController:
    """Makes each target group match the eligible nodes, `lag` seconds after those change.

    Like the real controller, it counts a draining target as missing, and registers it again. It
    keeps a security group's rule for the load balancers only while that group has an eligible node.
    """

    def __init__(self, timers: Timers, nodes: Watch) -> None:
        self.lag = 1.0
        self.honours_label = True
        self.security_groups: dict[str, str] = {}  # By instance id.
        self._revoked: set[str] = set()
        self._timers = timers
        self._pools: list[Pool] = []
        self._eligible: set[str] = set()
        self._pending = False
        self._lock = threading.Lock()
        nodes.listeners.append(self._on_node)

    def manage(self, pool: Pool, *, healthy: bool = True) -> None:
        """Registers the eligible nodes in the pool, and keeps the pool up to date from now on."""
        with self._lock:
            self._pools.append(pool)
            for instance_id in self._eligible:
                pool.register(instance_id, pool.port, healthy=healthy)

    def is_blocked(self, instance_id: str) -> bool:
        """Whether the instance's security group has lost its rule."""
        return self.security_groups.get(instance_id) in self._revoked

    def _on_node(self, node: Json, deleted: bool) -> None:
        instance_id = node["spec"].get("providerID", "").rpartition("/")[2]
        eligible = not (
            deleted
            or (self.honours_label and EXCLUDE_LABEL in node["metadata"].get("labels", {}))
            or not _is_ready(node)
            or any(taint["key"] in _LEAVING for taint in node["spec"].get("taints", []))
        )
        with self._lock:
            if instance_id and eligible != (instance_id in self._eligible):
                self._eligible ^= {instance_id}
                if self._pools and not self._pending:
                    self._pending = True
                    self._timers.after(self.lag, self._reconcile)

    def _reconcile(self) -> None:
        with self._lock:
            self._pending = False
            needed = {self.security_groups.get(instance_id) for instance_id in self._eligible}
            self._revoked = set(self.security_groups.values()) - needed
            for pool in self._pools:
                registered = {target.instance_id for target in pool.listed() if not target.leaving}
                for instance_id in registered - self._eligible:
                    pool.deregister(instance_id, pool.port, by="controller")
                for instance_id in self._eligible - registered:
                    pool.register(instance_id, pool.port)


def _is_ready(node: Json) -> bool:
    conditions = node.get("status", {}).get("conditions", [])
    return any(
        condition["type"] == "Ready" and condition["status"] == "True" for condition in conditions
    )
