"""Nodes, and Karpenter's NodeClaims."""

from contextlib import suppress

from lastcall.clock import parse_time
from lastcall.drain.model.marks import ANNOTATIONS_READ, EXCLUDE_LABEL, NODE_POOL_LABEL
from lastcall.drain.model.observed import Claim, Node
from lastcall.durations import parse_duration
from lastcall.errors import DeniedError
from lastcall.kube.client import Kube, conditions_of, is_true, path
from lastcall.type_aliases import Json

NODES = "/api/v1/nodes"
FEW_NODES = 100  # So many are cheap to list each minute.
_CLAIMS = "/apis/karpenter.sh/v1/nodeclaims"
_KILLS_AT = "karpenter.sh/nodeclaim-termination-timestamp"


def get_node(kube: Kube, name: str) -> Node | None:
    found = kube.get(path(NODES, name))
    return None if found is None else parse_node(found)


def list_nodes(kube: Kube, label_selector: str = "") -> tuple[Node, ...]:
    """The Nodes that match a label selector. By default, all Nodes."""
    return kube.collect(NODES, parse_node, labelSelector=label_selector)


def list_if_few(kube: Kube) -> list[Node] | None:
    """All Nodes from a single call, or None if there are too many for one page."""
    page = kube.request("GET", NODES, query={"limit": str(FEW_NODES)})
    if page.get("metadata", {}).get("continue"):
        return None
    return list(map(parse_node, page.get("items") or ()))


def list_cordoned(kube: Kube) -> list[Node]:
    """The cordoned Nodes, from the API server's cache. No field selector can ask for a taint."""
    query = {"fieldSelector": "spec.unschedulable=true", "resourceVersion": "0"}
    return list(map(parse_node, kube.request("GET", NODES, query=query).get("items") or ()))


def patch_node(kube: Kube, name: str, patch: Json) -> Node:
    return parse_node(kube.request("PATCH", path(NODES, name), patch))


def parse_node(node: Json) -> Node:
    metadata, spec, status = node["metadata"], node.get("spec", {}), node.get("status", {})
    facts = status.get("nodeInfo", {})
    ready = conditions_of(node)["Ready"]
    silent_since = None
    if ready.get("status") == "Unknown":
        silent_since = parse_time(ready.get("lastTransitionTime") or ready.get("lastHeartbeatTime"))
    annotations = metadata.get("annotations", {})
    owners = metadata.get("ownerReferences") or []
    claims = (owner["name"] for owner in owners if owner["kind"] == "NodeClaim")
    return Node(
        name=metadata["name"],
        instance_id=_instance_id(spec.get("providerID", "")),
        resource_version=metadata["resourceVersion"],
        unschedulable=spec.get("unschedulable", False),
        taints=tuple(spec.get("taints") or ()),
        labels=metadata.get("labels", {}),
        annotations={key: annotations[key] for key in ANNOTATIONS_READ if key in annotations},
        label_written_at=_label_written_at(metadata),
        silent_since=silent_since,
        has_provider_id=bool(spec.get("providerID")),
        ready=ready.get("status") == "True",
        boot_id=facts.get("bootID", ""),
        kubelet_version=facts.get("kubeletVersion", ""),
        internal_ips=tuple(
            address["address"]
            for address in status.get("addresses") or ()
            if address.get("type") == "InternalIP"
        ),
        is_deleted="deletionTimestamp" in metadata,
        claim=next(claims, ""),
    )


def _instance_id(provider_id: str) -> str | None:
    last = provider_id.rpartition("/")[2]  # On Fargate, that is the Node's name.
    return last if provider_id.startswith("aws://") and last.startswith("i-") else None


def _label_written_at(metadata: Json) -> float | None:
    """When the manager of the exclusion label last wrote to the Node, by managedFields.

    The time is rounded up, because Kubernetes cuts it to whole seconds.
    """
    times = [
        written + 1
        for entry in metadata.get("managedFields", [])
        if f"f:{EXCLUDE_LABEL}"
        in entry.get("fieldsV1", {}).get("f:metadata", {}).get("f:labels", {})
        and (written := parse_time(entry.get("time")))
    ]
    return min(times, default=None)


def claim_of(kube: Kube, node: Node) -> Claim | None:
    """The Node's NodeClaim, or None if the Node has none.

    A Node names its NodeClaim as its owner only after Karpenter has registered it. Until then, the
    NodeClaims are searched.
    """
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
    """Whether any NodeClaim is still waiting for its Node, which means that a node is coming."""
    with suppress(DeniedError):  # RBAC denies the list even where Karpenter is not installed.
        return any(map(_is_launching, kube.list_if_installed(_CLAIMS)))
    return False


def _is_launching(claim: Json) -> bool:
    has_node = is_true(claim, "Registered") or (claim.get("status") or {}).get("nodeName")
    return not (has_node or "deletionTimestamp" in claim["metadata"])
