"""Writes to any kind of object that are safe to repeat."""

from contextlib import suppress

from lastcall.errors import ApiError, ConflictError
from lastcall.kube.client import Json, Kube, path


def create_if_absent(kube: Kube, collection: str, thing: Json) -> None:
    with suppress(ConflictError):
        kube.request("POST", collection, thing)


def create_or_patch(kube: Kube, collection: str, thing: Json) -> None:
    try:
        kube.request("POST", collection, thing)
    except ConflictError:
        kube.request("PATCH", path(collection, thing["metadata"]["name"]), thing)


def patch_if_there(kube: Kube, url: str, patch: Json) -> bool:
    """Patches an object, and returns whether it was there."""
    return _if_there(kube, "PATCH", url, patch)


def delete_if_there(kube: Kube, url: str, options: Json | None = None) -> bool:
    """Deletes an object, and returns whether it was there. Finalizers stay for their owners."""
    return _if_there(kube, "DELETE", url, options)


def _if_there(kube: Kube, method: str, url: str, body: Json | None) -> bool:
    try:
        kube.request(method, url, body)
    except ApiError as error:
        if error.code != "NotFound":
            raise
        return False
    return True
