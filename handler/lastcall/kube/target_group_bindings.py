"""TargetGroupBindings, which make a Service's pods the targets of a load balancer."""

from dataclasses import dataclass

from lastcall.kube.client import Json, Kube

BINDING_APIS = ("elbv2.k8s.aws/v1beta1", "eks.amazonaws.com/v1")  # The second is Auto Mode's.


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
