"""A teardown's permissions, and its writes that are safe to repeat."""

from contextlib import suppress
from dataclasses import dataclass

from lastcall.errors import ApiError, ConflictError
from lastcall.kube.client import Json, Kube, path
from lastcall.kube.server import may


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
