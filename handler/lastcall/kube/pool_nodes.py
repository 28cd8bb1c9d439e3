"""The nodes that Karpenter or Auto Mode launched, which are in no Auto Scaling group."""

from lastcall.drain.model.marks import NODE_POOL_LABEL
from lastcall.kube.client import Kube
from lastcall.kube.nodes import NODES


def has_pool_nodes(kube: Kube) -> bool:
    return next(kube.list(NODES, labelSelector=NODE_POOL_LABEL), None) is not None
