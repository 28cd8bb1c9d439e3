"""For how long a node can be held, which depends on what the node belongs to."""

from contextlib import suppress
from dataclasses import dataclass

from lastcall.drain.model.marks import NODE_POOL_LABEL
from lastcall.drain.model.policy import Policy
from lastcall.durations import format_duration
from lastcall.errors import DeniedError
from lastcall.evictors import Evictor, profile_of
from lastcall.kube.client import Kube
from lastcall.kube.node_claims import claim_of
from lastcall.kube.nodes import get_node
from lastcall.settings import Settings
from lastcall_cli.check.pod_specs import MANAGED_LABELS, PodSpec

_EKS_WAITS = profile_of(Evictor.EKS).patience or 0.0


@dataclass(frozen=True)
class Limit:
    seconds: float
    remark: str = ""  # Where the limit comes from, or what else it may be.
    after_budget: str = "and then its pods are deleted"  # Empty: a budget is waited for for ever.

    def describe(self, at_most: float) -> str:
        """The shorter of the limit and `at_most`."""
        is_shorter = at_most <= min(self.seconds, _EKS_WAITS)
        return format_duration(min(at_most, self.seconds)) + self.remark * (not is_shorter)


_MANAGED = Limit(_EKS_WAITS, " (a managed node group's limit)", "and then an upgrade fails")


def of_unknown_node(spec: PodSpec, settings: Settings) -> Limit:
    """The limit as far as a pod's node selector or affinity tells."""
    if spec.needs_managed_group:
        return _MANAGED
    remark = f" ({format_duration(_EKS_WAITS)} on a managed node group)"
    return Limit(settings.max_hold, remark * (settings.max_hold > _EKS_WAITS))


def of_node(kube: Kube, name: str, settings: Settings) -> Limit | None:
    """None if the caller may not read the Node. A group's tags are known only to AWS."""
    with suppress(DeniedError):
        if node := get_node(kube, name):
            if not node.labels.keys().isdisjoint(MANAGED_LABELS):
                return _MANAGED
            if NODE_POOL_LABEL not in node.labels:
                return Limit(settings.max_hold)
            hold, claim = Policy.of(node, settings).max_hold, claim_of(kube, node)
            if claim and claim.grace is not None and claim.grace < hold:
                return Limit(claim.grace, " (its NodePool's terminationGracePeriod)")
            return Limit(hold, after_budget="")
    return None
