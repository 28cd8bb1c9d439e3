"""NodePools and NodeClaims, by which Karpenter and EKS Auto Mode launch nodes.

Their instances are in no Auto Scaling group.
"""

from dataclasses import dataclass

from lastcall.drain.model.marks import NODE_POOL_LABEL
from lastcall.kube.client import Kube
from lastcall.kube.nodes import NODES
from lastcall_cli.kube.balancer_owners import KubeObject, list_objects

GROUP = "karpenter.sh"


@dataclass
class NodePools:
    """Lists the objects of Karpenter and EKS Auto Mode. The lists are empty if neither is there."""

    kube: Kube

    def find(self) -> list[KubeObject]:
        """The cluster's NodePools."""
        return list(list_objects(self.kube, f"nodepools.{GROUP}", "NodePool"))

    def claims(self) -> list[KubeObject]:
        """The cluster's NodeClaims, each of which stands for one instance."""
        return list(list_objects(self.kube, f"nodeclaims.{GROUP}", "NodeClaim"))


def has_pool_nodes(kube: Kube) -> bool:
    """Whether any Node was launched for a NodePool."""
    return any(kube.list(NODES, labelSelector=NODE_POOL_LABEL))
