"""Volumes, as a CSI driver leaves them in the API."""


def attach(cluster, volume):
    spec = {"attacher": "ebs.csi.aws.com", "nodeName": cluster.node}
    return cluster.admin.create(
        {
            "apiVersion": "storage.k8s.io/v1",
            "kind": "VolumeAttachment",
            "metadata": {"name": volume},
            "spec": {**spec, "source": {"persistentVolumeName": volume}},
        }
    )


def mounting(cluster, volume):
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    cluster.admin.create(
        cluster.apps.manifest("v1", "PersistentVolumeClaim", volume, {**spec, "volumeName": volume})
    )
    return {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": volume}}]}
