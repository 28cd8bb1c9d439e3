"""What the API server tells any caller: its version, and what it serves."""

from lastcall.kube.client import Kube


def server_version(kube: Kube) -> str:
    return str(kube.request("GET", "/version").get("gitVersion", ""))


def served_at(kube: Kube, resource: str) -> list[str]:
    """The roots that serve a resource, best first. Discovery proves absence; a 404 would not."""
    plural, _, group = resource.partition(".")
    if not group:
        return ["/api/v1"]
    roots = [
        f"/apis/{version['groupVersion']}"
        for api_group in kube.request("GET", "/apis")["groups"]
        if api_group["name"] == group
        for version in api_group["versions"]
    ]
    return [
        root
        for root in roots
        if any(resource["name"] == plural for resource in kube.request("GET", root)["resources"])
    ]


def rbac_version(kube: Kube) -> str | None:
    """The version on the function's ClusterRole. Empty if it has none, None if it is missing."""
    role = kube.get("/apis/rbac.authorization.k8s.io/v1/clusterroles/lastcall")
    if role is None:
        return None
    return str(role["metadata"].get("annotations", {}).get("lastcall/version", ""))
