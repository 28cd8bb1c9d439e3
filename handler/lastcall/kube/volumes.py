"""VolumeAttachments, and the claims behind them."""

from collections import defaultdict
from operator import itemgetter

from lastcall.drain.observed import Pod
from lastcall.kube.client import Kube, path


def attached_volumes(kube: Kube) -> dict[str, set[str]]:
    """PersistentVolume names by node. Attachments cannot be selected by node on the server."""
    volumes: dict[str, set[str]] = defaultdict(set)
    for spec in kube.collect("/apis/storage.k8s.io/v1/volumeattachments", itemgetter("spec")):
        if name := spec["source"].get("persistentVolumeName"):
            volumes[spec["nodeName"]].add(name)
    return dict(volumes)


def volumes_of(kube: Kube, pod: Pod) -> set[str]:
    claims = (
        kube.get(path("/api/v1/namespaces", pod.namespace, "persistentvolumeclaims", name))
        for name in pod.claims
    )
    return {claim["spec"].get("volumeName", "") for claim in claims if claim}
