"""TargetGroupBindings, and the Services whose pods are a load balancer's targets."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from lastcall.kube.client import Json, Kube
from lastcall.kube.server import served_at
from lastcall.kube.services import IP_ANNOTATIONS

BINDING_APIS = ("elbv2.k8s.aws/v1beta1", "eks.amazonaws.com/v1")  # The second is Auto Mode's.


@dataclass(frozen=True)
class IpService:
    """A Service whose pods are a load balancer's targets."""

    namespace: str
    name: str
    selector: Mapping[str, str]


@dataclass(frozen=True)
class Binding:
    """Makes a Service's pods the targets of a group."""

    service: str  # As namespace/name.
    group: str  # Its ARN or its name.
    is_foreign: bool  # The group is in another account.


def ip_bindings(kube: Kube) -> tuple[Binding, ...]:
    return tuple(
        binding
        for api in BINDING_APIS
        for found in kube.list_if_installed(f"/apis/{api}/targetgroupbindings")
        if (binding := parse_ip_binding(found))
    )


def parse_ip_binding(binding: Json) -> Binding | None:
    """None for one whose targets are instances."""
    spec = binding.get("spec", {})
    if spec.get("targetType") != "ip":
        return None
    return Binding(
        f"{binding['metadata']['namespace']}/{spec.get('serviceRef', {}).get('name')}",
        spec.get("targetGroupARN") or spec.get("targetGroupName") or "",
        bool(spec.get("iamRoleArnToAssume")),
    )


def ip_services(kube: Kube) -> list[IpService]:
    bound = {
        (binding["metadata"]["namespace"], binding["spec"].get("serviceRef", {}).get("name"))
        for binding in _bindings(kube)
        if binding.get("spec", {}).get("targetType") == "ip"
    }
    found = []
    for service in kube.list("/api/v1/services"):
        metadata = service["metadata"]
        key = metadata["namespace"], metadata["name"]
        if key in bound or IP_ANNOTATIONS.items() & metadata.get("annotations", {}).items():
            found.append(IpService(*key, service["spec"].get("selector", {})))
    return found


def _bindings(kube: Kube) -> Iterator[Json]:
    for api in BINDING_APIS:
        if f"/apis/{api}" in served_at(kube, f"targetgroupbindings.{api.partition('/')[0]}"):
            yield from kube.list(f"/apis/{api}/targetgroupbindings")
