"""Those who empty a node by themselves, and whose evictions the gate holds."""

from enum import StrEnum


class Evictor(StrEnum):
    KUBECTL = "kubectl"  # Or anyone else who evicts under a plain cordon, such as kured.
    EKS = "eks"  # For a managed node group.
    AUTOSCALER = "cluster-autoscaler"
    KARPENTER = "karpenter"  # Or Auto Mode.

    @property
    def only_cordons(self) -> bool:
        """Whether a cordon is all that shows that it wants the node."""
        return self in (Evictor.KUBECTL, Evictor.EKS)
