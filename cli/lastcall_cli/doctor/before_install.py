"""Reads a cluster that has no lastcall yet, and works out the parameters that it needs."""

import shlex
from dataclasses import dataclass, field

from lastcall.aws import eks
from lastcall.probes.findings import Check, CheckOutput, error, some, warning
from lastcall.probes.gate_state import GateState
from lastcall_cli.aws import network
from lastcall_cli.aws.installations import Search
from lastcall_cli.aws.stacks import stack_status
from lastcall_cli.doctor import controllers, gate, groups
from lastcall_cli.doctor.facts import ClusterFacts

_SERVICES = ("autoscaling", "dynamodb", "ec2", "eks", "elasticloadbalancing", "events", "sqs")
_CANNOT_BE_UPDATED = ("ROLLBACK_COMPLETE", "ROLLBACK_FAILED", "CREATE_FAILED", "DELETE_FAILED")


@dataclass
class Survey:
    seen: ClusterFacts
    stack_name: str
    address: eks.ClusterAddress
    parameters: dict[str, str | bool | list[str]] = field(default_factory=dict)

    def checks(self) -> dict[str, Check]:
        """To be run in this order. They fill in `parameters`."""
        self.parameters["ClusterName"] = self.seen.settings.cluster_name
        return {
            "stack": self._stack,
            "access-entry": self._access_entry,
            "endpoint": self._endpoint,
            "gate": self._gate,
            "groups": self._groups,
            "group-tags": lambda: groups.group_tags(self.seen),
            "rival-drainers": self._rivals,
            "autoscaler": lambda: controllers.autoscaler(self.seen),
            "versions": lambda: controllers.versions(self.seen),
        }

    def _stack(self) -> CheckOutput:
        name, cluster = self.stack_name, self.seen.settings.cluster_name
        status = stack_status(self.seen.aws, name)
        if status in _CANNOT_BE_UPDATED:
            yield error(
                name,
                f"Stack {name} is in {status} after a failed deploy, and takes no other.",
                f"Run `sam delete --stack-name {shlex.quote(name)}`, which deletes all of it.",
            )
        elif ours := Search(self.seen.aws).for_cluster(cluster):
            problem = f"lastcall is installed for this cluster already, as {ours.name}."
            yield warning(ours.name, problem, "Upgrade that. Two would fight over its nodes.")
        elif status is not None:
            problem = f"Stack {name} exists, and does not serve this cluster."
            yield error(
                name, problem, "Deploying would change it. Choose another name with --stack."
            )

    def _access_entry(self) -> CheckOutput:
        # A cluster that does not say is older than access entries.
        if self.address.authentication_mode in ("CONFIG_MAP", ""):
            self.parameters["CreateAccessEntry"] = False
            yield (
                "The cluster takes no access entries. After the deploy, add the output "
                "AwsAuthEntry to mapRoles in kube-system/aws-auth."
            )

    def _endpoint(self) -> CheckOutput:
        address, aws = self.address, self.seen.aws
        if address.public_to is None or "0.0.0.0/0" in address.public_to:
            return
        yield "The endpoint is not open to the internet, so the function must run in the VPC."
        # Set first, so that a read that fails does not leave them out.
        self.parameters["SubnetIds"] = list(address.subnets)
        self.parameters["SecurityGroupIds"] = [address.security_group]
        if routed := network.subnets_with_a_way_out(aws, address.vpc_id, address.subnets):
            self.parameters["SubnetIds"] = routed
        elif missing := sorted({*_SERVICES} - network.services_with_endpoints(aws, address.vpc_id)):
            yield error(
                address.vpc_id,
                f"None of the cluster's subnets has NAT, and the VPC has no usable endpoint for "
                f"{', '.join(missing)}.",
                "Give subnets that have NAT as SubnetIds, or add the endpoints. DynamoDB's must be "
                "a gateway endpoint, and the others need private DNS.",
            )
        if not address.has_private_endpoint:
            yield warning(
                address.endpoint,
                f"The cluster has no private endpoint, and admits only {some(address.public_to)}.",
                "Turn the private endpoint on, or admit the address of the subnets' NAT gateway.",
            )

    def _gate(self) -> CheckOutput:
        seen, address = self.seen, self.address
        if not (evictors := gate.evictors(seen)):
            return
        self.parameters |= {
            "Gate": "private",
            "GateVpcId": address.vpc_id,
            "GateSubnetIds": list(address.subnets),
            "GateSourceGroupId": next(iter(address.added_groups), address.security_group),
        }
        # The checks that follow judge the cluster as it will be.
        seen.settings = seen.settings.model_copy(update={"gate": True})
        seen.known_gate = GateState(is_configured=True)
        yield (
            f"The gate is recommended for {' and '.join(evictors)}, whose evictions no hook can "
            "hold. Its VPC endpoint costs about $7 a month in each zone."
        )
        if not address.added_groups:
            yield (
                "The control plane has only the cluster security group, which nodes share. So "
                "pods can reach the gate too, though they lack its secret."
            )
        if "CreateAccessEntry" in self.parameters:
            yield "Add the output GateAwsAuthEntry to mapRoles too."
        yield from gate.concurrency(seen)
        self.parameters["GateSubnetIds"] = network.one_subnet_in_each_zone(
            seen.aws, address.subnets
        )

    def _groups(self) -> CheckOutput:
        seen = self.seen
        if not seen.groups:
            yield from groups.without_groups(seen)
        else:
            yield f"lastcall would serve {some(group.name for group in seen.groups)}."
        yield from groups.managed_groups(seen)

    def _rivals(self) -> CheckOutput:
        for found in (*controllers.rival_drainers(self.seen), *groups.other_hooks(self.seen)):
            if not isinstance(found, str):
                self.parameters["Mode"] = "observe"
                yield f"{found.problem} Observe first, and remove it before you enforce."
