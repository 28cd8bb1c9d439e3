"""The kinds of object that a check reads."""

from typing import NamedTuple

from lastcall.kube.client import Json

# Each with its usual API version.
CONTROLLERS = {
    "Deployment": "apps/v1",
    "StatefulSet": "apps/v1",
    "DaemonSet": "apps/v1",
    "ReplicaSet": "apps/v1",
    "ReplicationController": "v1",
    "Job": "batch/v1",
    "CronJob": "batch/v1",
    "Rollout": "argoproj.io/v1alpha1",
}
API_VERSIONS = {
    "Pod": "v1",  # It is read first, so that no pod is newer than the list of its owners.
    **CONTROLLERS,
    "Service": "v1",
    "PersistentVolumeClaim": "v1",
    "EndpointSlice": "discovery.k8s.io/v1",
    "PodDisruptionBudget": "policy/v1",
    "HorizontalPodAutoscaler": "autoscaling/v2",
    "ScaledObject": "keda.sh/v1alpha1",
    "Ingress": "networking.k8s.io/v1",
    "TargetGroupBinding": "elbv2.k8s.aws/v1beta1",
}


# The owners of pods that say how many there should be.
SCALABLE = ("ReplicaSet", "StatefulSet", "ReplicationController")


class Key(NamedTuple):
    """Names one object."""

    kind: str
    namespace: str
    name: str

    @classmethod
    def of(cls, kind: str, found: Json) -> "Key":
        return cls(kind, found["metadata"]["namespace"], found["metadata"]["name"])

    @property
    def title(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}"


def plural(kind: str) -> str:
    """As in a URL, and in RBAC."""
    name = kind.lower()
    return f"{name[:-1]}ies" if name.endswith("cy") else name + ("es" if name[-1] == "s" else "s")


def template_of(kind: str, found: Json) -> Json | None:
    """A controller's pod template. A Rollout may have none of its own."""
    spec = found["spec"]["jobTemplate"]["spec"] if kind == "CronJob" else found.get("spec", {})
    template: Json | None = spec.get("template")
    return template if template and template.get("spec", {}).get("containers") else None
