"""Custom resources with no schema, which the control plane serves while one sandbox lasts."""

from collections.abc import Iterator
from contextlib import contextmanager

from lastcall_sandbox.cluster.admin import Admin, Json, RefusedError, collection, path_of
from lastcall_sandbox.timing import wait_until

_SCHEMA = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}


def definition(api_version: str, kind: str, scope: str = "Namespaced") -> Json:
    """Returns a CustomResourceDefinition that accepts any fields."""
    (group, version) = api_version.split("/")
    plural = collection("v1", kind).rpartition("/")[2]
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {
            "name": f"{plural}.{group}",
            "annotations": {"api-approved.kubernetes.io": "unapproved, for a sandbox"},
        },
        "spec": {
            "group": group,
            "scope": scope,
            "names": {"plural": plural, "kind": kind},
            "versions": [{"name": version, "served": True, "storage": True, "schema": _SCHEMA}],
        },
    }


@contextmanager
def defined(admin: Admin, api_version: str, kind: str, scope: str = "Namespaced") -> Iterator[None]:
    """Has the API server serve a custom resource for the length of the block."""
    manifest = definition(api_version, kind, scope)

    def is_served() -> bool:
        try:
            admin.items(collection(api_version, kind))
            listed = admin.request("GET", f"/apis/{api_version}")["resources"]
        except RefusedError:
            return False
        groups = {group["name"] for group in admin.request("GET", "/apis")["groups"]}
        return manifest["spec"]["group"] in groups and any(
            resource["kind"] == kind for resource in listed
        )

    admin.create(manifest)
    try:
        wait_until(is_served, f"{kind} to be served")
        yield
    finally:
        for resource in admin.items(collection(api_version, kind)):
            admin.attempt("PATCH", path_of(resource), {"metadata": {"finalizers": None}})
        path = path_of(manifest)
        admin.request("DELETE", path)
        wait_until(lambda: not (admin.attempt("GET", path) or is_served()), f"{kind} to be removed")
