"""The Deployment controller. It counts ReplicaSets and their pods, and no pod of its own."""

import math

from tests.handover.model.controller import Controller, template_hash
from tests.handover.model.objects import (
    is_controlled_by,
    is_finished,
    name_of,
    reference_to,
    scaled,
)
from tests.handover.model.patches import merge

HASH = "pod-template-hash"
_REVISION = "deployment.kubernetes.io/revision"


class Deployments(Controller):
    kind, watches = "Deployment", ("Deployment", "ReplicaSet")

    def __init__(self, store):
        super().__init__(store)
        store["Pod"].listeners.append(lambda _, gone: gone and self.run_at(self.clock.now()))

    def sync(self, deployment):
        sets = self.beside(deployment, "ReplicaSet")
        sets = [each for each in sets if is_controlled_by(each, deployment)]
        latest = template_hash(deployment)
        new = next((each for each in sets if each["metadata"]["labels"][HASH] == latest), None)
        old = [each for each in sets if each is not new]
        if deployment["spec"]["strategy"]["type"] == "Recreate":
            self._recreate(deployment, new, old)
        else:
            self._roll(deployment, new, old)
        status = {
            key: sum(_count(each, key) for each in sets)
            for key in ("replicas", "readyReplicas", "availableReplicas")
        }
        status["updatedReplicas"] = _count(new, "replicas") if new else 0
        status["observedGeneration"] = deployment["metadata"]["generation"]
        revision = {"annotations": {_REVISION: str(len(sets))}}
        self.store.patch(deployment, {"metadata": revision, "status": status})

    def _recreate(self, deployment, new, old):
        for each in old:
            self._scale(each, 0)
        pods = [pod for pod in self.beside(deployment, "Pod") if not is_finished(pod)]
        if not any(is_controlled_by(pod, each) for pod in pods for each in old):
            self._scale(new or self._create(deployment, old), deployment["spec"]["replicas"])

    def _roll(self, deployment, new, old):
        wanted, limits = deployment["spec"]["replicas"], deployment["spec"]["strategy"]
        surge = scaled(limits["rollingUpdate"]["maxSurge"], wanted)
        unavailable = scaled(limits["rollingUpdate"]["maxUnavailable"], wanted, math.floor)
        new = new or self._create(deployment, old)
        total = sum(map(_size, [new, *old]))
        size = min(wanted, _size(new) + max(0, wanted + surge - total))
        if size != _size(new):
            self._scale(new, size)
        else:
            self._scale_down(new, old, wanted - (unavailable or int(not surge)))

    def _scale_down(self, new, old, least_available):
        """Takes unavailable pods first, and then those that the rest can do without."""
        room = sum(map(_size, old)) + _count(new, "availableReplicas") - least_available
        if room <= 0:
            return
        spare = sum(_count(each, "availableReplicas") for each in [new, *old]) - least_available
        for each in old:
            unhealthy = max(0, min(room, _size(each) - _count(each, "availableReplicas")))
            healthy = max(0, min(spare, _size(each) - unhealthy))
            room, spare = room - unhealthy, spare - healthy
            self._scale(each, _size(each) - unhealthy - healthy)

    def _create(self, deployment, old):
        spec, labels = deployment["spec"], {HASH: template_hash(deployment)}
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
