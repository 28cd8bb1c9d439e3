"""Nodes."""

from dataclasses import dataclass

from lastcall.clock import parse_time
from lastcall.drain.model.marks import (
    ANNOTATIONS_READ,
    EXCLUDE_LABEL,
    Patch,
    is_steered,
)
from lastcall.drain.model.observed import Member, Node
from lastcall.kube.client import Json, Kube, path

NODES = "/api/v1/nodes"
FEW_NODES = 100  # So many are cheap to list each minute.


@dataclass(frozen=True)
class Kubelet:
    node: str
    instance_id: str | None
    kubelet_version: str


def get_node(kube: Kube, name: str) -> Node | None:
    found = kube.get(path(NODES, name))
    return None if found is None else parse_node(found)


def list_identities(kube: Kube) -> tuple[Member, ...]:
    """Which instance each Node is. It reads them all, since providerID is no field selector."""
    return kube.collect(NODES, _identity)


def list_if_few(kube: Kube) -> list[Node] | None:
    """All Nodes in one call, or None if there are too many for that."""
    page = kube.request("GET", NODES, query={"limit": str(FEW_NODES)})
    if page.get("metadata", {}).get("continue"):
        return None
    return [parse_node(node) for node in page.get("items") or []]


def list_cordoned(kube: Kube) -> list[Node]:
    """The cordoned Nodes, from the API server's cache. No selector can ask for a taint."""
    query = {"fieldSelector": "spec.unschedulable=true", "resourceVersion": "0"}
    return [parse_node(node) for node in kube.request("GET", NODES, query=query).get("items") or []]


def list_labelled(kube: Kube, label: str) -> tuple[Node, ...]:
    return kube.collect(NODES, parse_node, labelSelector=label)


def names_by_instance(kube: Kube) -> dict[str, str]:
    return {node.instance_id: node.name for node in list_identities(kube) if node.instance_id}


def list_kubelets(kube: Kube) -> list[Kubelet]:
    return [
        Kubelet(
            node["metadata"]["name"],
            parse_node(node).instance_id,
            node.get("status", {}).get("nodeInfo", {}).get("kubeletVersion", ""),
        )
        for node in kube.list(NODES)
    ]


def patch_node(kube: Kube, name: str, patch: Patch) -> Node:
    return parse_node(kube.request("PATCH", path(NODES, name), patch))


def parse_node(node: Json) -> Node:
    metadata, spec = node["metadata"], node.get("spec", {})
    conditions = node.get("status", {}).get("conditions") or []
    ready: Json = next(
        (condition for condition in conditions if condition.get("type") == "Ready"), {}
    )
    silent_since = None
    if ready.get("status") == "Unknown":
        silent_since = parse_time(ready.get("lastTransitionTime") or ready.get("lastHeartbeatTime"))
    annotations = metadata.get("annotations", {})
    owners = metadata.get("ownerReferences") or []
    claims = (owner["name"] for owner in owners if owner["kind"] == "NodeClaim")
    return Node(
        name=metadata["name"],
        instance_id=_instance_id(node),
        resource_version=metadata["resourceVersion"],
        unschedulable=spec.get("unschedulable", False),
        taints=tuple(spec.get("taints") or ()),
        labels=metadata.get("labels", {}),
        annotations={key: annotations[key] for key in ANNOTATIONS_READ if key in annotations},
        label_written_at=_label_written_at(metadata),
        silent_since=silent_since,
        has_provider_id=bool(spec.get("providerID")),
        ready=ready.get("status") == "True",
        boot_id=node.get("status", {}).get("nodeInfo", {}).get("bootID", ""),
        is_deleted="deletionTimestamp" in metadata,
        claim=next(claims, ""),
    )


def _identity(node: Json) -> Member:
    name, host_names = node["metadata"]["name"], set()
    if not node.get("spec", {}).get("providerID"):
        host_names = {name.partition(".")[0]} | {
            "ip-" + address["address"].replace(".", "-")
            for address in node.get("status", {}).get("addresses") or []
            if address.get("type") == "InternalIP"
        }
    parsed = parse_node(node)
    takes_pods = parsed.ready and not parsed.unschedulable
    hosts = frozenset(host_names)
    return Member(name, parsed.instance_id, hosts, takes_pods, is_steered(parsed), parsed.repels)


def _instance_id(node: Json) -> str | None:
    provider_id: str = node.get("spec", {}).get("providerID", "")
    last = provider_id.rpartition("/")[2]  # On Fargate, that is the Node's name.
    return last if provider_id.startswith("aws://") and last.startswith("i-") else None


def _label_written_at(metadata: Json) -> float | None:
    """The last write of whoever set the label, rounded up, since it is cut to whole seconds."""
    times = [
        written + 1
        for entry in metadata.get("managedFields", [])
        if f"f:{EXCLUDE_LABEL}"
        in entry.get("fieldsV1", {}).get("f:metadata", {}).get("f:labels", {})
        and (written := parse_time(entry.get("time")))
    ]
    return min(times, default=None)
