"""The Deployment controller. It counts its ReplicaSets' pods, and no pod that it owns directly."""

import math

from tests.fakes.kubernetes.controllers.base import Controller, template_hash
from tests.fakes.kubernetes.objects import (
    is_controlled_by,
    is_finished,
    name_of,
    reference_to,
    scaled,
)
from tests.fakes.kubernetes.patches import merge

HASH = "pod-template-hash"
_REVISION = "deployment.kubernetes.io/revision"


class Deployments(Controller):
    kind = "Deployment"
    watches = ("Deployment", "ReplicaSet")

    def __init__(self, store):
        super().__init__(store)
        store["Pod"].listeners.append(self._on_pod)

    def _on_pod(self, pod, deleted):
        if deleted:  # The Recreate strategy waits for that.
            self.run_at(self.clock.now())

    def sync(self, deployment):
        sets = self.in_namespace_of(deployment, "ReplicaSet")
        sets = [replica_set for replica_set in sets if is_controlled_by(replica_set, deployment)]
        latest = template_hash(deployment)
        new = next(
            (
                replica_set
                for replica_set in sets
                if replica_set["metadata"]["labels"][HASH] == latest
            ),
            None,
        )
        old = [replica_set for replica_set in sets if replica_set is not new]
        if deployment["spec"]["strategy"]["type"] == "Recreate":
            self._recreate(deployment, new, old)
        else:
            self._roll(deployment, new, old)
        status = {
            key: sum(_count(replica_set, key) for replica_set in sets)
            for key in ("replicas", "readyReplicas", "availableReplicas")
        }
        status["updatedReplicas"] = _count(new, "replicas") if new else 0
        status["observedGeneration"] = deployment["metadata"]["generation"]
        revision = {"annotations": {_REVISION: str(len(sets))}}
        self.store.patch(deployment, {"metadata": revision, "status": status})

    def _recreate(self, deployment, new, old):
        for replica_set in old:
            self._scale(replica_set, 0)
        pods = [pod for pod in self.in_namespace_of(deployment, "Pod") if not is_finished(pod)]
        if not any(is_controlled_by(pod, replica_set) for pod in pods for replica_set in old):
            self._scale(new or self._create(deployment, old), deployment["spec"]["replicas"])

    def _roll(self, deployment, new, old):
        wanted = deployment["spec"]["replicas"]
        limits = deployment["spec"]["strategy"]
        surge = scaled(limits["rollingUpdate"]["maxSurge"], wanted)
        unavailable = scaled(limits["rollingUpdate"]["maxUnavailable"], wanted, math.floor)
        if not (surge or unavailable):
            unavailable = 1  # The rollout could never go on otherwise.
        new = new or self._create(deployment, old)
        total = sum(map(_size, [new, *old]))
        size = min(wanted, _size(new) + max(0, wanted + surge - total))
        if size != _size(new):
            self._scale(new, size)
        else:
            self._scale_down(new, old, wanted - unavailable)

    def _scale_down(self, new, old, least_available):
        """Shrinks the old ReplicaSets: by their unavailable pods first, then by any spare pods."""
        room = sum(map(_size, old)) + _count(new, "availableReplicas") - least_available
        if room <= 0:
            return
        spare = (
            sum(_count(replica_set, "availableReplicas") for replica_set in [new, *old])
            - least_available
        )
        for replica_set in old:
            unhealthy = max(
                0, min(room, _size(replica_set) - _count(replica_set, "availableReplicas"))
            )
            healthy = max(0, min(spare, _size(replica_set) - unhealthy))
            room -= unhealthy
            spare -= healthy
            self._scale(replica_set, _size(replica_set) - unhealthy - healthy)

    def _create(self, deployment, old):
        spec = deployment["spec"]
        labels = {HASH: template_hash(deployment)}
        template = merge(spec["template"], {"metadata": {"labels": labels}})
        metadata = {
            "namespace": deployment["metadata"]["namespace"],
            "name": f"{name_of(deployment)}-{labels[HASH]}",
            "labels": template["metadata"]["labels"],
            "annotations": {_REVISION: str(len(old) + 1)},
            "ownerReferences": [reference_to(deployment)],
        }
        spec = {
            "replicas": 0,
            "minReadySeconds": spec.get("minReadySeconds", 0),
            "selector": merge(spec["selector"], {"matchLabels": labels}),
            "template": template,
        }
        kind = {"apiVersion": "apps/v1", "kind": "ReplicaSet"}
        return self.store.create(kind | {"metadata": metadata, "spec": spec})

    def _scale(self, replica_set, size):
        self.store.patch(replica_set, {"spec": {"replicas": size}})


def _size(replica_set):
    return replica_set["spec"]["replicas"]


def _count(replica_set, key):
    return replica_set["status"].get(key, 0)
