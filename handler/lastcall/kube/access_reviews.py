"""Asks the API server who the caller is, and what RBAC allows the caller to do.

These are the requests behind `kubectl auth whoami` and `kubectl auth can-i`.
"""

from dataclasses import asdict, dataclass

from lastcall.errors import suppress_codes
from lastcall.kube.client import Kube


@dataclass(frozen=True)
class Permission:
    """One Kubernetes RBAC verb on one resource, optionally limited to a namespace or a name."""

    verb: str
    resource: str  # As kubectl writes it: `pods`, `pods/eviction`, `ingresses.networking.k8s.io`.
    namespace: str = ""
    name: str = ""

    def __str__(self) -> str:
        where = f" in {self.namespace}" if self.namespace else ""
        return f"{self.verb} {self.resource}{self.name and '/' + self.name}{where}"


def is_allowed(kube: Kube, permission: Permission) -> bool:
    """Whether Kubernetes RBAC grants the permission to the caller."""
    resource, _, group = permission.resource.partition(".")
    resource, _, subresource = resource.partition("/")
    attributes = asdict(permission) | {
        "group": group,
        "resource": resource,
        "subresource": subresource,
    }
    review = kube.request(
        "POST",
        "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews",
        {"spec": {"resourceAttributes": attributes}},
    )
    return bool(review["status"]["allowed"])


def own_groups(kube: Kube) -> list[str] | None:
    """Returns the caller's Kubernetes groups, or None if the API server does not tell them.

    An API server before 1.28 does not. Raises DeniedError if it does not recognise the caller.
    """
    with suppress_codes("NotFound", "Forbidden"):
        review = kube.request(
            "POST",
            "/apis/authentication.k8s.io/v1/selfsubjectreviews",
            {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"},
        )
        return list(review["status"]["userInfo"].get("groups", []))
    return None
