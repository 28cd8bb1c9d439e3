"""What a teardown needs to know of the API server: what it serves, and what the caller may do."""

from contextlib import suppress
from dataclasses import dataclass

from lastcall.errors import ApiError, ConflictError
from lastcall.kube.client import Json, Kube, path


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
    attributes = {**vars(permission), "resource": resource, "group": group}
    review = kube.request(
        "POST",
        "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews",
        {"spec": {"resourceAttributes": attributes}},
    )
    return bool(review["status"]["allowed"])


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


def server_version(kube: Kube) -> str:
    return str(kube.request("GET", "/version").get("gitVersion", "unknown"))


def create_if_absent(kube: Kube, collection: str, thing: Json) -> None:
    with suppress(ConflictError):
        kube.request("POST", collection, thing)


def create_or_patch(kube: Kube, collection: str, thing: Json) -> None:
    try:
        kube.request("POST", collection, thing)
    except ConflictError:
        kube.request("PATCH", path(collection, thing["metadata"]["name"]), thing)


def delete_if_there(kube: Kube, url: str) -> bool:
    """Returns whether it was there. Finalizers are left to their controllers."""
    try:
        kube.request("DELETE", url)
    except ApiError as error:
        if error.code != "NotFound":
            raise
        return False
    return True
