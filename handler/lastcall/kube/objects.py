"""Writes to any kind of Kubernetes object that are safe to repeat."""

from contextlib import suppress

from lastcall.errors import ConflictError
from lastcall.kube.client import Kube, path
from lastcall.type_aliases import Json


def create_if_absent(kube: Kube, collection: str, thing: Json) -> None:
    with suppress(ConflictError):
        kube.request("POST", collection, thing)


def create_or_patch(kube: Kube, collection: str, thing: Json) -> None:
    try:
        kube.request("POST", collection, thing)
    except ConflictError:
        kube.request("PATCH", path(collection, thing["metadata"]["name"]), thing)


def patch_if_there(kube: Kube, url: str, patch: Json) -> bool:
    """Patches an object, and returns whether the object exists."""
    return kube.request_if_there("PATCH", url, patch) is not None


def delete_if_there(kube: Kube, url: str) -> bool:
    """Deletes an object, and returns whether the object existed. Its finalizers are left alone."""
    return kube.request_if_there("DELETE", url) is not None
