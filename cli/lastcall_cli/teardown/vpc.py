"""What has no tag of the cluster, but keeps its security groups and its VPC from being deleted."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace

from lastcall.aws.session import Aws
from lastcall_cli.aws.cluster_machines import Tenant, tenants_of
from lastcall_cli.aws.tagged_resources import Kind
from lastcall_cli.teardown.leftovers import Fate, LeftoverResource

_OF_LAMBDA = re.compile(r"AWS Lambda VPC ENI-(.+?)(-[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12})?")
_OF_BALANCER = re.compile(r"ELB (?:(?:app|net)/)?([^/]+)")


def with_blockers(
    aws: Aws,
    cluster: str,
    found: Sequence[LeftoverResource],
    node_ids: Collection[str] | None,
    function_name: str,
) -> list[LeftoverResource]:
    """Adds the interfaces that block the VPC. With no `node_ids`, any instance counts as a node."""
    groups = {
        leftover.resource.id
        for leftover in found
        if leftover.resource.kind is Kind.SECURITY_GROUP and leftover.fate is not Fate.KEPT
    }
    listed = {leftover.resource.id for leftover in found}
    balancers = {e.resource.name for e in found if e.resource.kind in (Kind.BALANCER, Kind.CLASSIC)}

    def is_clusters_own(tenant: Tenant) -> bool:
        text = tenant.interface.name
        balancer = _OF_BALANCER.match(text)
        return (
            tenant.interface.id in listed
            or text == f"Amazon EKS {cluster}"
            or tenant.type == "branch"  # A pod's.
            or (balancer is not None and balancer[1] in balancers)
            or (bool(tenant.instance_id) and (node_ids is None or tenant.instance_id in node_ids))
        )

    tenants = [tenant for tenant in tenants_of(aws, groups) if not is_clusters_own(tenant)]
    held = {group for tenant in tenants for group in tenant.groups}
    return [
        *(
            replace(leftover, in_use=True) if leftover.resource.id in held else leftover
            for leftover in found
        ),
        *(
            LeftoverResource(e.interface, Fate.BLOCKS_VPC, _reason(e, function_name))
            for e in tenants
        ),
    ]


def _reason(tenant: Tenant, function_name: str) -> str:
    uses = f"uses the cluster's security group {', '.join(tenant.groups)}"
    if function := _OF_LAMBDA.fullmatch(tenant.interface.name):
        if function[1] == function_name:
            return f"lastcall's own function {uses}, until its stack is deleted"
        return f"Lambda function {function[1]} {uses}"
    user = f"instance {tenant.instance_id}" if tenant.instance_id else tenant.interface.name
    return f"{user or 'it'} {uses}"
