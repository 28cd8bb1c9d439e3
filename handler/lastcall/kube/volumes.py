"""VolumeAttachments, and the PersistentVolumeClaims behind them."""

from collections import defaultdict
from collections.abc import Callable
from operator import itemgetter

from lastcall.drain.model.observed import Pod
from lastcall.kube.client import Kube, path
from lastcall.type_aliases import Json


def attached_volumes(kube: Kube) -> dict[str, set[str]]:
    """The names of the attached PersistentVolumes, by node.

    The server cannot select them by node.
    """
    volumes: dict[str, set[str]] = defaultdict(set)
    for spec in kube.collect("/apis/storage.k8s.io/v1/volumeattachments", itemgetter("spec")):
        if name := spec["source"].get("persistentVolumeName"):
            volumes[spec["nodeName"]].add(name)
    return dict(volumes)


def get_claim(kube: Kube, namespace: str, name: str) -> Json | None:
    return kube.get(path("/api/v1/namespaces", namespace, "persistentvolumeclaims", name))


def sole_claim(pod: Pod, find_claim: Callable[[str], Json | None]) -> str:
    """The pod's PersistentVolumeClaim that only one node can mount, or "" if it has none.

    It counts only if a second replica would need the same claim.
    """
    for name in pod.claims:
        is_by_ordinal = pod.owner_kind == "StatefulSet" and name.endswith(f"-{pod.name}")
        if not (is_by_ordinal or name.startswith(f"{pod.name}-")):  # An ephemeral one is its own.
            modes = (find_claim(name) or {}).get("spec", {}).get("accessModes", [])
            if not {"ReadWriteMany", "ReadOnlyMany"}.intersection(modes):
                return name
    return ""


def volumes_of(kube: Kube, pod: Pod) -> set[str]:
    """The names of the PersistentVolumes that the pod's claims are bound to."""
    claims = (get_claim(kube, pod.namespace, name) for name in pod.claims)
    return {claim["spec"].get("volumeName", "") for claim in claims if claim}
