"""The kinds of Kubernetes object that a check reads, how one is named, and what a pod spec shows.

A drain needs little of a pod's spec. A check also asks whether the pod keeps data and whether it
has a readiness probe, because these decide whether a move is harmless and which advice is safe.
"""

import re
from collections.abc import Mapping, Set
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from lastcall.kube.pod_manifests import program_of
from lastcall.kube.workloads import required_values
from lastcall.type_aliases import Json

# The kinds that make pods, each with its usual API version.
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
    "Pod": "v1",  # Pods are read first, so that no pod is newer than the list of its owners.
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
# The owners of pods that have a number of replicas.
SCALABLE = {"ReplicaSet", "StatefulSet", "ReplicationController"}
# The field in which each kind of autoscaler has its fewest replicas.
MINIMUM_FIELDS = {"HorizontalPodAutoscaler": "minReplicas", "ScaledObject": "minReplicaCount"}
# The labels of a Node in an EKS managed node group.
MANAGED_LABELS = ("eks.amazonaws.com/nodegroup", "eks.amazonaws.com/capacityType")

_DATA_STORE = re.compile(
    r"postgres(ql)?(-repmgr)?|postgis|timescaledb|mysql|mariadb|percona(-server)?|mongo(db)?|.+-db"
    r"|redis|valkey|keydb|memcached|rabbitmq|etcd|zookeeper|kafka|cassandra|couchdb|neo4j|minio"
    r"|elasticsearch|opensearch|clickhouse(-server)?|influxdb|prometheus|pushgateway"
)
_PERSISTENT_VOLUMES = {"persistentVolumeClaim", "nfs", "awsElasticBlockStore"}

Port = int | str  # A number, or the name of a container's port.


class Key(NamedTuple):
    """The kind, namespace and name of one Kubernetes object."""

    kind: str
    namespace: str
    name: str

    @property
    def title(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}"

    def resolve(self, reference: Mapping[str, str]) -> "Key":
        """The key of an object that this object refers to, in the same namespace.

        A reference that names no kind means a Deployment, as it does in KEDA.
        """
        return Key(reference.get("kind", "Deployment"), self.namespace, reference.get("name", ""))

    def owners_in(self, manifest: Json) -> list["Key"]:
        """The keys of the owners that a manifest in this object's namespace refers to."""
        return list(map(self.resolve, manifest.get("metadata", {}).get("ownerReferences", ())))


def plural(kind: str) -> str:
    """The resource name of a kind, as URLs and RBAC rules spell it: `ingresses` for Ingress."""
    name = kind.lower()
    return f"{name[:-1]}ies" if name.endswith("cy") else name + ("es" if name[-1] == "s" else "s")


class ContainerFacts(NamedTuple):
    """What a check keeps of one container's spec."""

    name: str
    lifecycle: Json
    ports: frozenset[Port]  # Each port by its number and by its name.
    has_probe: bool  # The pod is not ready until a readiness or startup probe has passed.


@dataclass(frozen=True)
class PodFacts:
    """What a check keeps of a pod's spec. That is little, as a cluster can have 150,000 pods."""

    containers: tuple[ContainerFacts, ...]
    data_store: str  # The name of its image, if that is a well-known data store's.
    is_cache: bool  # That data store is meant to start empty.
    has_disk: bool  # It has a volume that outlives the node.
    scratch_data: str  # An emptyDir volume whose name says that it holds data.
    uses_host_files: bool
    needs_managed_group: bool  # Its node selector or affinity asks for a managed node group.
    readiness_gates: list[str]

    def unprobed(self, ports: Set[Port]) -> ContainerFacts | None:
        """A container that serves one of the ports and counts as ready before it listens.

        None if a probe or a readiness gate keeps requests away until then.
        """
        declaring = [container for container in self.containers if container.ports & ports]
        serving = declaring or self.containers
        if self.readiness_gates or any(container.has_probe for container in serving):
            return None
        return serving[0]


def parse_spec(pod_name: str, spec: Json) -> PodFacts:
    volumes = spec.get("volumes", ())
    data_store = ""
    is_cache = False
    for container in spec["containers"]:
        if _DATA_STORE.fullmatch(program := program_of(container)[0]):
            data_store = program
            saves_nothing = ("--save", "") in pairwise(container.get("args", ()))
            is_cache = saves_nothing or "cache" in f"{program} {pod_name}"
            break
    empty_dirs = (volume["name"] for volume in volumes if "emptyDir" in volume)
    return PodFacts(
        tuple(map(_parse_container, spec["containers"])),
        data_store,
        is_cache,
        has_disk=any(_PERSISTENT_VOLUMES & volume.keys() for volume in volumes),
        scratch_data=next((name for name in empty_dirs if name in ("data", "storage")), ""),
        uses_host_files=any("hostPath" in volume for volume in volumes),
        needs_managed_group=bool(required_values(spec, MANAGED_LABELS)),
        readiness_gates=[gate["conditionType"] for gate in spec.get("readinessGates", ())],
    )


def _parse_container(spec: Json) -> ContainerFacts:
    ports = (port.get(key) for port in spec.get("ports", ()) for key in ("containerPort", "name"))
    return ContainerFacts(
        spec["name"],
        spec.get("lifecycle", {}),
        frozenset(filter(None, ports)),
        "readinessProbe" in spec or "startupProbe" in spec,
    )
