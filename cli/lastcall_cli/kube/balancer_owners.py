"""The objects that own load balancers, found by type, class and finalizer."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from lastcall.kube.client import Json, Kube, path
from lastcall.kube.server import served_at

NLB_ANNOTATION = "service.beta.kubernetes.io/aws-load-balancer-type"
NLB_TYPES = ("external", "nlb-ip")  # These get an NLB whatever the Service's type.
BINDING = "TargetGroupBinding"

_KINDS = {
    "gateways.gateway.networking.k8s.io": "Gateway",
    "ingresses.networking.k8s.io": "Ingress",
    "services": "Service",
    "targetgroupbindings.elbv2.k8s.aws": BINDING,
    "targetgroupbindings.eks.amazonaws.com": BINDING,
}
_CLASSES = {
    "Gateway": "gatewayclasses.gateway.networking.k8s.io",
    "Ingress": "ingressclasses.networking.k8s.io",
}
# Matches the finalizers of AWS's controllers, and their names in an IngressClass or GatewayClass.
_OF_AWS = re.compile(
    r"([a-z0-9.-]+\.)?(k8s\.aws|eks\.amazonaws\.com)/|service\.kubernetes\.io/load-balancer-cleanup"
)
_ATTRIBUTES = (
    "service.beta.kubernetes.io/aws-load-balancer-attributes",
    "alb.ingress.kubernetes.io/load-balancer-attributes",
)
_PROTECTED = re.compile(r"deletion_protection\.enabled\s*=\s*true", re.IGNORECASE)


@dataclass(frozen=True)
class Owner:
    kind: str
    namespace: str
    name: str
    url: str
    finalizers: tuple[str, ...]
    deleting: bool
    protected_by: str = ""  # The annotation that turns deletion protection on.
    protected_balancer: str = ""  # The name of its balancer, if AWS says that it is protected.
    hosts: tuple[str, ...] = ()  # Its balancers' host names.

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name

    @property
    def is_protected(self) -> bool:
        return bool(self.protected_by or self.protected_balancer)

    @property
    def title(self) -> str:
        return f"{self.kind} {self.key}"


class Owners:
    def __init__(self, kube: Kube) -> None:
        self._kube = kube

    @cached_property
    def roots(self) -> dict[str, str]:
        """The API root of each resource. Those whose CRD is not installed are left out."""
        found = {kind: served_at(self._kube, kind) for kind in (*_KINDS, *_CLASSES.values())}
        return {resource: roots[0] for resource, roots in found.items() if roots}

    @property
    def deletable(self) -> list[str]:
        return [resource for resource in _KINDS if resource in self.roots]

    def find(self) -> list[Owner]:
        found = []
        for resource in self.deletable:
            kind = _KINDS[resource]
            classes = self._aws_classes(kind)
            for thing in self._list(resource):
                if _owns_balancer(kind, thing, classes):
                    found.append(parse_owner(kind, self.roots[resource], resource, thing))
        return found

    def _list(self, resource: str) -> Iterator[Json]:
        if resource in self.roots:
            yield from self._kube.list(f"{self.roots[resource]}/{resource.partition('.')[0]}")

    def _aws_classes(self, kind: str) -> set[str]:
        """The names of the classes that AWS's controllers serve. The empty one is the default."""
        names = set()
        for manifest in self._list(_CLASSES.get(kind, "")):
            metadata, spec = manifest["metadata"], manifest.get("spec", {})
            if _OF_AWS.match(spec.get("controller") or spec.get("controllerName", "")):
                names.add(metadata["name"])
                annotations = metadata.get("annotations", {})
                if annotations.get("ingressclass.kubernetes.io/is-default-class") == "true":
                    names.add("")
        return names


def parse_owner(kind: str, root: str, resource: str, thing: Json) -> Owner:
    metadata = thing["metadata"]
    namespace, name = metadata.get("namespace", ""), metadata["name"]
    annotations, status = metadata.get("annotations", {}), thing.get("status") or {}
    scope = ("namespaces", namespace) if namespace else ()
    hosts = [
        *(ingress.get("hostname") for ingress in status.get("loadBalancer", {}).get("ingress", [])),
        *(address.get("value") for address in status.get("addresses", [])),
    ]
    return Owner(
        kind=kind,
        namespace=namespace,
        name=name,
        url=path(root, *scope, resource.partition(".")[0], name),
        finalizers=tuple(metadata.get("finalizers", ())),
        deleting="deletionTimestamp" in metadata,
        protected_by=next(
            (key for key in _ATTRIBUTES if _PROTECTED.search(annotations.get(key, ""))), ""
        ),
        hosts=tuple(host.lower() for host in hosts if host),
    )


def _owns_balancer(kind: str, thing: Json, classes: set[str]) -> bool:
    metadata, spec = thing["metadata"], thing.get("spec", {})
    annotations = metadata.get("annotations", {})
    if kind == BINDING or any(map(_OF_AWS.match, metadata.get("finalizers", ()))):
        return True
    if kind == "Service":
        return spec.get("type") == "LoadBalancer" or annotations.get(NLB_ANNOTATION) in NLB_TYPES
    if kind == "Gateway":
        return spec.get("gatewayClassName") in classes
    name = annotations.get("kubernetes.io/ingress.class") or spec.get("ingressClassName", "")
    return name == "alb" or name in classes
