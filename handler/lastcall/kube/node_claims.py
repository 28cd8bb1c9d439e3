"""The NodeClaim of one Node, which says whether Karpenter must remove it, and by when."""

from contextlib import suppress

from lastcall.clock import parse_time
from lastcall.drain.model.marks import NODE_POOL_LABEL
from lastcall.drain.model.observed import Claim, Node
from lastcall.durations import parse_duration
from lastcall.errors import DeniedError
from lastcall.kube.client import Json, Kube, path

_CLAIMS = "/apis/karpenter.sh/v1/nodeclaims"
_KILLS_AT = "karpenter.sh/nodeclaim-termination-timestamp"


def claim_of(kube: Kube, node: Node) -> Claim | None:
    """None if it has none. A Node gets its claim as its owner only once that has registered it."""
    found: Json | None = None
    if node.claim:
        found = kube.get_if_installed(path(_CLAIMS, node.claim))
    elif NODE_POOL_LABEL in node.labels:
        listed = kube.list_if_installed(_CLAIMS)
        found = next((claim for claim in listed if _is_for(claim, node)), None)
    if found is None:
        return None
    metadata = found["metadata"]
    kills_at = parse_time(metadata.get("annotations", {}).get(_KILLS_AT))
    grace = None
    with suppress(ValueError):  # Only a forecast needs it.
        grace = parse_duration(found.get("spec", {}).get("terminationGracePeriod", ""))
    return Claim(
        "deletionTimestamp" in metadata,
        kills_at,
        grace,
        parse_time(metadata.get("deletionTimestamp")),
    )


def _is_for(claim: Json, node: Node) -> bool:
    status = claim.get("status") or {}
    instance_id = status.get("providerID", "").rpartition("/")[2]
    return instance_id == node.instance_id or status.get("nodeName") == node.name


def is_any_launching(kube: Kube) -> bool:
    """Whether a NodeClaim is still without its Node. Karpenter deletes one that stays so."""
    with suppress(DeniedError):  # RBAC denies the list even where Karpenter is not installed.
        return any(map(_is_launching, kube.list_if_installed(_CLAIMS)))
    return False


def _is_launching(claim: Json) -> bool:
    status = claim.get("status") or {}
    is_registered = any(
        (condition["type"], condition["status"]) == ("Registered", "True")
        for condition in status.get("conditions") or []
    )
    return not ("deletionTimestamp" in claim["metadata"] or is_registered or status.get("nodeName"))
