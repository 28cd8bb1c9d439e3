"""Examines a cluster that has no lastcall yet, and works out the parameters to deploy it with."""

import shlex
from dataclasses import dataclass, field
from itertools import chain

from lastcall.aws.eks import ClusterAddress
from lastcall.probes.cluster_access import GateState
from lastcall.probes.findings import CheckOutput, Finding, error, warning
from lastcall.text import first_few
from lastcall_cli.aws import network
from lastcall_cli.aws.installations import Search
from lastcall_cli.aws.stacks import describe_stack
from lastcall_cli.doctor import cluster, groups, installation
from lastcall_cli.doctor.facts import ClusterFacts

_SERVICES = {"autoscaling", "dynamodb", "ec2", "eks", "elasticloadbalancing", "events", "sqs"}
_CANNOT_BE_UPDATED = ("ROLLBACK_COMPLETE", "ROLLBACK_FAILED", "CREATE_FAILED", "DELETE_FAILED")


@dataclass(kw_only=True)
class Survey(ClusterFacts):
    """The checks of `doctor --before-install`. Running them fills in the stack's `parameters`."""

    stack_name: str
    address: ClusterAddress
    parameters: dict[str, str | bool | list[str]] = field(default_factory=dict)

    def checks(self) -> dict[str, CheckOutput]:
        """Returns the checks by name. Run them in order, because later ones use earlier results."""
        self.parameters["ClusterName"] = self.cluster
        return {
            "stack": self._check_stack(),
            "access-entry": self._check_access_entry(),
            "endpoint": self._check_endpoint(),
            "gate": self._check_gate(),
            "groups": self._check_groups(),
            "group-tags": groups.group_tags(self),
            "rival-drainers": self._check_rivals(),
            "autoscaler": cluster.autoscaler(self),
            "versions": cluster.versions(self),
        }

    def _check_stack(self) -> CheckOutput:
        name = self.stack_name
        stack = describe_stack(self.aws, name)
        if stack and stack["StackStatus"] in _CANNOT_BE_UPDATED:
            yield error(
                name,
                f"CloudFormation stack {name} is in {stack['StackStatus']} after a failed deploy, "
                "so it cannot be deployed again.",
                f"Run `sam delete --stack-name {shlex.quote(name)}`, then deploy again.",
            )
        elif existing := Search(self.aws).for_cluster(self.cluster):
            yield warning(
                existing.name,
                f"lastcall is installed for this cluster already, as {existing.name}.",
                "Upgrade that installation. A second one would fight with it over the nodes.",
            )
        elif stack:
            yield error(
                name,
                f"CloudFormation stack {name} exists, but does not serve this cluster. A deploy "
                "under that name would change it.",
                "Choose another name with --stack.",
            )

    def _check_access_entry(self) -> CheckOutput:
        # A cluster that reports no authentication mode is older than access entries.
        if self.address.authentication_mode in ("CONFIG_MAP", ""):
            self.parameters["CreateAccessEntry"] = False
            yield (
                "The cluster does not support EKS access entries. After the deploy, add the "
                "stack's output AwsAuthEntry to mapRoles in ConfigMap kube-system/aws-auth."
            )

    def _check_endpoint(self) -> CheckOutput:
        address = self.address
        if address.public_to is None or "0.0.0.0/0" in address.public_to:
            return
        yield (
            "The cluster's endpoint is not open to the whole internet, so lastcall's function must "
            "run in the cluster's VPC."
        )
        # These are set first, so that they are printed even if a read below fails.
        self.parameters["SubnetIds"] = list(address.subnets)
        self.parameters["SecurityGroupIds"] = [address.security_group]
        if routed := network.subnets_with_a_way_out(self.aws, address.vpc_id, address.subnets):
            self.parameters["SubnetIds"] = routed
        elif missing := _SERVICES - network.services_with_endpoints(self.aws, address.vpc_id):
            yield error(
                address.vpc_id,
                "The function could not reach AWS's APIs, because none of the cluster's subnets "
                f"has NAT, and the VPC has no usable endpoint for {', '.join(sorted(missing))}.",
                "Set SubnetIds to subnets that have NAT, or add those VPC endpoints. DynamoDB's "
                "must be a gateway endpoint, and the others need private DNS.",
            )
        if not address.has_private_endpoint:
            yield warning(
                address.endpoint,
                "The cluster has no private endpoint, and its public endpoint admits only "
                f"{first_few(address.public_to)}. So the function may not be able to reach it.",
                "Turn the private endpoint on, or admit the address of the subnets' NAT gateway.",
            )

    def _check_gate(self) -> CheckOutput:
        address = self.address
        if not (evictors := installation.evictors_needing_gate(self)):
            return
        self.parameters |= {
            "Gate": "private",
            "GateVpcId": address.vpc_id,
            "GateSubnetIds": list(address.subnets),
            "GateSourceGroupId": next(iter(address.added_groups), address.security_group),
        }
        # The checks that follow judge the cluster as it will be with a working gate.
        self.settings = self.settings.model_copy(update={"gate": True})
        self.known_gate = GateState(is_configured=True)
        yield (
            f"The gate, lastcall's eviction webhook, is recommended for {evictors}, whose "
            "evictions no lifecycle hook can delay. The gate's VPC endpoint costs about $7 a month "
            "in each zone."
        )
        if not address.added_groups:
            yield (
                "The control plane has only the cluster security group, which the nodes share. So "
                "pods can reach the gate too, although they lack the secret in its URL."
            )
        if "CreateAccessEntry" in self.parameters:
            yield "Also add the stack's output GateAwsAuthEntry to mapRoles in aws-auth."
        yield from installation.gate_concurrency(self)
        self.parameters["GateSubnetIds"] = network.one_subnet_in_each_zone(
            self.aws, address.subnets
        )

    def _check_groups(self) -> CheckOutput:
        yield from groups.has_groups(self)
        if names := first_few(group.name for group in self.groups):
            yield f"lastcall would drain the nodes of these Auto Scaling groups: {names}."
        yield from groups.managed_groups(self)

    def _check_rivals(self) -> CheckOutput:
        for remark in chain(cluster.rival_drainers(self), groups.other_hooks(self)):
            if isinstance(remark, Finding):
                self.parameters["Mode"] = "observe"
                yield (
                    f"{remark.problem} Start with Mode=observe, and remove the other drainer "
                    "before you switch to enforce."
                )
