"""Whether the cluster calls the gate. The function looks, or else the caller."""

from pydantic import BaseModel

from lastcall.kube import gate
from lastcall.kube.client import Kube


class GateState(BaseModel):
    is_configured: bool
    fault: str = ""  # Why a dry-run eviction did not come back from the gate.

    @property
    def works(self) -> bool:
        return self.is_configured and not self.fault


def look_at_gate(kube: Kube) -> GateState:
    if not gate.is_configured(kube):
        return GateState(is_configured=False)
    return GateState(is_configured=True, fault=gate.probe(kube))
