"""lastcall's ConfigMaps: the marker of a cluster's teardown, and its list of deleted objects."""

from collections.abc import Iterable

from lastcall.drain.model.teardown_marker import FORMAT, Marker
from lastcall.errors import LastcallError
from lastcall.kube.client import Kube, path
from lastcall.kube.objects import create_if_absent, create_or_patch, delete_if_there

NAMESPACE = "kube-public"  # It cannot be deleted.
NAME = "lastcall-teardown"
LOG_NAME = "lastcall-teardown-deleted"
CONFIG_MAPS = f"/api/v1/namespaces/{NAMESPACE}/configmaps"
MAX_LOG_SIZE = 900_000  # A ConfigMap holds 1 MiB.

_LATEST = 1e11  # In the year 5138. From the year 10000, a time cannot be written.
_RBAC_GROUP = "rbac.authorization.k8s.io"
_RBAC = f"/apis/{_RBAC_GROUP}/v1/namespaces/{NAMESPACE}"


class BadMarkerError(LastcallError):
    """The teardown's ConfigMap exists, but it is not a valid marker for this cluster."""


def read_marker(kube: Kube, cluster: str) -> Marker | None:
    """The marker that says this cluster is being torn down, or None if there is no marker."""
    found = kube.get(path(CONFIG_MAPS, NAME))
    if found is None:
        return None
    try:
        marker = Marker.from_data(found.get("data") or {})
        if marker.cluster != cluster:
            # As after restoring a backup that was made during another cluster's teardown.
            raise ValueError(f"it is about cluster {marker.cluster!r}")
        times = marker.started_at, marker.acknowledge_by, marker.deadline, marker.expires_at
        if not all(0 <= moment < _LATEST for moment in times):
            raise ValueError("one of its times is out of range")
    except ValueError as error:
        raise BadMarkerError(
            f"ConfigMap {NAMESPACE}/{NAME} cannot be used: {error}. "
            f"Remove it with `lastcall teardown {cluster} --abort`."
        ) from error
    return marker


def publish(kube: Kube, marker: Marker) -> None:
    """Writes the teardown's marker, and lets every user of the cluster read the marker."""
    metadata = {"name": NAME}
    rule = {
        "apiGroups": [""],
        "resources": ["configmaps"],
        "resourceNames": [NAME],
        "verbs": ["get", "list", "watch"],
    }
    create_if_absent(kube, f"{_RBAC}/roles", {"metadata": metadata, "rules": [rule]})
    binding = {
        "metadata": metadata,
        "roleRef": {"apiGroup": _RBAC_GROUP, "kind": "Role", "name": NAME},
        "subjects": [{"apiGroup": _RBAC_GROUP, "kind": "Group", "name": "system:authenticated"}],
    }
    create_if_absent(kube, f"{_RBAC}/rolebindings", binding)
    create_or_patch(kube, CONFIG_MAPS, {"metadata": metadata, "data": marker.to_data()})


def update(kube: Kube, marker: Marker) -> None:
    """Changes the teardown's marker.

    It is a patch, so a marker that was withdrawn never comes back.
    """
    kube.request("PATCH", path(CONFIG_MAPS, NAME), {"data": marker.to_data()})


def withdraw(kube: Kube) -> bool:
    """Deletes the teardown's marker and its RBAC. Returns whether there was a marker."""
    found = delete_if_there(kube, path(CONFIG_MAPS, NAME))
    delete_if_there(kube, f"{_RBAC}/rolebindings/{NAME}")
    delete_if_there(kube, f"{_RBAC}/roles/{NAME}")
    return found


def read_log(kube: Kube) -> list[str]:
    """The names of the objects that teardown has deleted so far."""
    found = kube.get(path(CONFIG_MAPS, LOG_NAME)) or {}
    return str((found.get("data") or {}).get("deleted", "")).splitlines()


def add_to_log(kube: Kube, titles: Iterable[str]) -> None:
    """Adds to the list of objects that teardown has deleted.

    Call this before deleting, so that a killed command loses no name.
    """
    known = read_log(kube)
    text = "\n".join(dict.fromkeys([*known, *titles]))
    if len(text) > MAX_LOG_SIZE:
        text = text[:MAX_LOG_SIZE].rpartition("\n")[0]
    if text != "\n".join(known):
        data = {"format": FORMAT, "deleted": text}
        create_or_patch(kube, CONFIG_MAPS, {"metadata": {"name": LOG_NAME}, "data": data})


def drop_log(kube: Kube) -> None:
    delete_if_there(kube, path(CONFIG_MAPS, LOG_NAME))
