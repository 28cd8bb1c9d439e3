"""Self reviews: who the caller is, and what they may do."""

from dataclasses import dataclass

from lastcall.errors import ApiError
from lastcall.kube.client import Kube


@dataclass(frozen=True)
class Permission:
    verb: str
    resource: str  # As kubectl writes it: `pods`, `ingresses.networking.k8s.io`.
    namespace: str = ""
    name: str = ""

    def __str__(self) -> str:
        where = f" in {self.namespace}" if self.namespace else ""
        return f"{self.verb} {self.resource}{self.name and '/' + self.name}{where}"


def is_allowed(kube: Kube, permission: Permission) -> bool:
    resource, _, group = permission.resource.partition(".")
    return may(kube, permission.verb, resource, group, permission.namespace, permission.name)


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


def own_groups(kube: Kube) -> list[str] | None:
    """The caller's groups. None if the server does not tell, as before Kubernetes 1.28."""
    body = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}
    try:
        review = kube.request("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", body)
    except ApiError as error:
        if error.code in ("NotFound", "Forbidden"):
            return None
        raise
    return list(review["status"]["userInfo"].get("groups", []))
