"""Lists the Kubernetes objects for which controllers keep resources in AWS.

A Service, Ingress, Gateway or TargetGroupBinding can own a load balancer, and a
PersistentVolumeClaim can own a volume, and a NodePool owns instances.
 A teardown deletes such objects while their controllers
still run, so that the controllers remove what is in AWS.
"""

import re
from collections.abc import Iterator
from functools import lru_cache

from lastcall.kube.api_server import served_at
from lastcall.kube.client import Kube, path
from lastcall.type_aliases import Json

NLB_ANNOTATION = "service.beta.kubernetes.io/aws-load-balancer-type"
NLB_TYPES = ("external", "nlb-ip")  # These get an NLB whatever the Service's type.
BINDING = "TargetGroupBinding"

# The resources that can own a load balancer, with their kinds.
OWNER_KINDS = {
    "gateways.gateway.networking.k8s.io": "Gateway",
    "ingresses.networking.k8s.io": "Ingress",
    "services": "Service",
    "targetgroupbindings.elbv2.k8s.aws": BINDING,
    "targetgroupbindings.eks.amazonaws.com": BINDING,
}
CLASS_RESOURCES = {
    "Gateway": "gatewayclasses.gateway.networking.k8s.io",
    "Ingress": "ingressclasses.networking.k8s.io",
}
# Matches the finalizers of AWS's controllers, and their names in an IngressClass or GatewayClass.
_OF_AWS = re.compile(
    r"([a-z0-9.-]+\.)?(k8s\.aws|eks\.amazonaws\.com)/|service\.kubernetes\.io/load-balancer-cleanup"
)
_ATTRIBUTE_ANNOTATIONS = (
    "service.beta.kubernetes.io/aws-load-balancer-attributes",
    "alb.ingress.kubernetes.io/load-balancer-attributes",
)
_PROTECTED = re.compile(r"deletion_protection\.enabled\s*=\s*true", re.IGNORECASE)


class KubeObject:
    """A Kubernetes object of any kind, with the fields that a teardown reads."""

    def __init__(self, kind: str, root: str, plural: str, manifest: Json) -> None:
        metadata = manifest["metadata"]
        self.kind = kind
        self.name: str = metadata["name"]
        self.namespace: str = metadata.get("namespace", "")
        self.key = f"{self.namespace}/{self.name}".removeprefix("/")
        self.title = f"{kind} {self.key}"
        scope = ("namespaces", self.namespace) if self.namespace else ()
        self.url = path(root, *scope, plural, self.name)
        self.annotations: Json = metadata.get("annotations", {})
        self.finalizers: list[str] = metadata.get("finalizers", [])
        self.deleting = "deletionTimestamp" in metadata
        self.spec: Json = manifest.get("spec", {})
        self.status: Json = manifest.get("status") or {}
        # Where its load balancer's deletion protection is turned on, in words. Empty if it is off.
        self.protection = ""
        for key in _ATTRIBUTE_ANNOTATIONS:
            if _PROTECTED.search(self.annotations.get(key, "")):
                self.protection = f"its annotation {key}"

    @property
    def hosts(self) -> list[str]:
        """The DNS names of the object's load balancers, from its status."""
        ingresses = self.status.get("loadBalancer", {}).get("ingress", [])
        hosts = [ingress.get("hostname") for ingress in ingresses]
        hosts += [address.get("value") for address in self.status.get("addresses", [])]
        return [host.lower() for host in hosts if host]


class PersistentVolume:
    """A PersistentVolume, with the EBS volume behind it and the claim that is bound to it."""

    def __init__(self, volume: KubeObject) -> None:
        spec = volume.spec
        claim = spec.get("claimRef")
        in_tree_id = spec.get("awsElasticBlockStore", {}).get("volumeID", "").rpartition("/")[2]
        self.name = volume.name
        self.ebs_id: str = spec.get("csi", {}).get("volumeHandle", in_tree_id)
        self.claim = f"{claim.get('namespace')}/{claim.get('name')}" if claim else ""
        # Whether the EBS volume stays when the claim is deleted.
        self.retained: bool = spec.get("persistentVolumeReclaimPolicy") != "Delete"


@lru_cache
def api_root(kube: Kube, resource: str) -> str:
    """The path under which the API server serves a resource. Empty if its CRD is not installed."""
    return next(iter(served_at(kube, resource)), "")


def list_objects(kube: Kube, resource: str, kind: str = "") -> list[KubeObject]:
    """The objects of a resource in all namespaces. There are none if its CRD is not installed."""
    plural = resource.partition(".")[0]
    root = api_root(kube, resource)
    manifests = kube.list(f"{root}/{plural}") if root else ()
    return [KubeObject(kind, root, plural, manifest) for manifest in manifests]


def list_claims(kube: Kube) -> list[KubeObject]:
    """The PersistentVolumeClaims of all namespaces."""
    return list_objects(kube, "persistentvolumeclaims", "PersistentVolumeClaim")


def list_volumes(kube: Kube) -> list[PersistentVolume]:
    """The cluster's PersistentVolumes."""
    return list(map(PersistentVolume, list_objects(kube, "persistentvolumes")))


def list_owners(kube: Kube) -> list[KubeObject]:
    """The objects that own an AWS load balancer, going by their type, class and finalizers."""
    owners = []
    for resource, kind in OWNER_KINDS.items():
        classes = set(_aws_classes(kube, kind)) if kind in CLASS_RESOURCES else set()
        for candidate in list_objects(kube, resource, kind):
            if _owns_balancer(candidate, classes):
                owners.append(candidate)
    return owners


def _aws_classes(kube: Kube, kind: str) -> Iterator[str]:
    """The names of the IngressClasses or GatewayClasses that AWS's controllers serve.

    The empty name is among them if such a class is the default, which an Ingress need not name.
    """
    for listed in list_objects(kube, CLASS_RESOURCES[kind]):
        if _OF_AWS.match(listed.spec.get("controller") or listed.spec.get("controllerName", "")):
            yield listed.name
            if listed.annotations.get("ingressclass.kubernetes.io/is-default-class") == "true":
                yield ""


def _owns_balancer(candidate: KubeObject, aws_classes: set[str]) -> bool:
    spec = candidate.spec
    if candidate.kind == BINDING or any(map(_OF_AWS.match, candidate.finalizers)):
        return True
    if candidate.kind == "Service":
        return (
            spec.get("type") == "LoadBalancer"
            or candidate.annotations.get(NLB_ANNOTATION) in NLB_TYPES
        )
    if candidate.kind == "Gateway":
        return spec.get("gatewayClassName") in aws_classes
    name = candidate.annotations.get("kubernetes.io/ingress.class") or spec.get(
        "ingressClassName", ""
    )
    return name == "alb" or name in aws_classes


def list_node_pools(kube: Kube) -> list[KubeObject]:
    """The NodePools of Karpenter and EKS Auto Mode, whose nodes are in no Auto Scaling group."""
    return list_objects(kube, "nodepools.karpenter.sh", "NodePool")


def list_node_claims(kube: Kube) -> list[KubeObject]:
    """The NodeClaims of Karpenter and EKS Auto Mode, each of which stands for one instance."""
    return list_objects(kube, "nodeclaims.karpenter.sh", "NodeClaim")
