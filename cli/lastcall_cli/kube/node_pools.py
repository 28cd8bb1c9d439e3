"""NodePools and NodeClaims, which Karpenter and EKS Auto Mode share.

The nodes that Karpenter or Auto Mode launched, which are in no Auto Scaling group.
"""

from dataclasses import dataclass
from functools import cached_property

from lastcall.drain.model.marks import NODE_POOL_LABEL
from lastcall.kube.client import Json, Kube
from lastcall.kube.nodes import NODES
from lastcall.kube.server import served_at
from lastcall_cli.kube.balancer_owners import Owner, parse_owner

GROUP = "karpenter.sh"


@dataclass(frozen=True)
class NodeClaim:
    owner: Owner
    node: str
    of_auto_mode: bool  # Its controller runs in EKS's control plane, and has no pod.


class NodePools:
    def __init__(self, kube: Kube) -> None:
        self._kube = kube

    @cached_property
    def _root(self) -> str:
        return next(iter(served_at(self._kube, f"nodepools.{GROUP}")), "")

    def find(self) -> list[Owner]:
        listed = self._list("nodepools")
        return [parse_owner("NodePool", self._root, "nodepools", pool) for pool in listed]

    def claims(self) -> list[NodeClaim]:
        return [
            NodeClaim(
                parse_owner("NodeClaim", self._root, "nodeclaims", claim),
                claim.get("status", {}).get("nodeName", ""),
                claim.get("spec", {}).get("nodeClassRef", {}).get("group") == "eks.amazonaws.com",
            )
            for claim in self._list("nodeclaims")
        ]

    def _list(self, resource: str) -> list[Json]:
        return list(self._kube.list(f"{self._root}/{resource}")) if self._root else []


def has_pool_nodes(kube: Kube) -> bool:
    return next(kube.list(NODES, labelSelector=NODE_POOL_LABEL), None) is not None
