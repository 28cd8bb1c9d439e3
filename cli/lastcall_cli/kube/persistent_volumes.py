"""PersistentVolumeClaims and PersistentVolumes, across the cluster."""

from dataclasses import dataclass

from lastcall.kube.client import Kube
from lastcall_cli.kube.balancer_owners import Owner, parse_owner


@dataclass(frozen=True)
class Volume:
    name: str
    ebs_id: str
    claim: str  # As namespace/name.
    retained: bool


def list_claims(kube: Kube) -> list[Owner]:
    return [
        parse_owner("PersistentVolumeClaim", "/api/v1", "persistentvolumeclaims", claim)
        for claim in kube.list("/api/v1/persistentvolumeclaims")
    ]


def list_volumes(kube: Kube) -> list[Volume]:
    volumes = []
    for volume in kube.list("/api/v1/persistentvolumes"):
        spec = volume["spec"]
        claim = spec.get("claimRef")
        in_tree = spec.get("awsElasticBlockStore", {}).get("volumeID", "").rpartition("/")[2]
        volumes.append(
            Volume(
                name=volume["metadata"]["name"],
                ebs_id=spec.get("csi", {}).get("volumeHandle", in_tree),
                claim=f"{claim.get('namespace')}/{claim.get('name')}" if claim else "",
                retained=spec.get("persistentVolumeReclaimPolicy") != "Delete",
            )
        )
    return volumes
