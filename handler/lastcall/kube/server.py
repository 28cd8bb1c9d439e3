"""What the API server tells any caller: its version, what it serves, and what they may do."""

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
        for each in kube.request("GET", "/apis")["groups"]
        if each["name"] == group
        for version in each["versions"]
    ]
    return [
        root
        for root in roots
        if any(each["name"] == plural for each in kube.request("GET", root)["resources"])
    ]


def may(kube: Kube, verb: str, resource: str, group: str, namespace: str, name: str) -> bool:
    resource, _, subresource = resource.partition("/")
    attributes = {
        "verb": verb,
        "group": group,
        "resource": resource,
        "subresource": subresource,
        "namespace": namespace,
        "name": name,
    }
    url = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
    review = kube.request("POST", url, {"spec": {"resourceAttributes": attributes}})
    return bool(review["status"]["allowed"])
