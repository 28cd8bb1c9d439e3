"""VolumeAttachments, and the claims behind them."""

from collections import defaultdict
from operator import itemgetter

from lastcall.drain.model.observed import Pod
from lastcall.kube.client import Kube, path


def attached_volumes(kube: Kube) -> dict[str, set[str]]:
    """PersistentVolume names by node. Attachments cannot be selected by node on the server."""
    volumes: dict[str, set[str]] = defaultdict(set)
    for spec in kube.collect("/apis/storage.k8s.io/v1/volumeattachments", itemgetter("spec")):
        if name := spec["source"].get("persistentVolumeName"):
            volumes[spec["nodeName"]].add(name)
    return dict(volumes)


def sole_claim(kube: Kube, pod: Pod) -> str:
    """A claim that the pod would share with a successor, and that only one node can mount."""
    for name in pod.claims:
        if not name.startswith(f"{pod.name}-"):  # An ephemeral one is the pod's own.
            url = path("/api/v1/namespaces", pod.namespace, "persistentvolumeclaims", name)
            modes = (kube.get(url) or {}).get("spec", {}).get("accessModes", [])
            if not {"ReadWriteMany", "ReadOnlyMany"}.intersection(modes):
                return name
    return ""


def volumes_of(kube: Kube, pod: Pod) -> set[str]:
    claims = (
        kube.get(path("/api/v1/namespaces", pod.namespace, "persistentvolumeclaims", name))
        for name in pod.claims
    )
    return {claim["spec"].get("volumeName", "") for claim in claims if claim}
