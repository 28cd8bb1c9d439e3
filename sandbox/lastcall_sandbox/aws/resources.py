"""Creates and deletes a cluster's AWS resources in moto, tagged as controllers tag them."""

from collections.abc import Mapping, Sequence
from typing import Any

from lastcall_sandbox.aws.account import ZONE
from lastcall_sandbox.aws.cloud import Cloud

Tags = Mapping[str, str]


class Resources:
    """Changes moto's models directly, so that the stand-ins' calls are fast and not recorded."""

    def __init__(self, cloud: Cloud) -> None:
        self._cloud = cloud
        self._ec2 = cloud.backend("ec2")
        self._elbv2 = cloud.backend("elbv2")

    def balancer(self, name: str, tags: Tags, kind: str = "network") -> str:
        with self._cloud.lock:
            resource = self._elbv2.create_load_balancer(
                name, [], [self._cloud.subnet_id], loadbalancer_type=kind, tags=_listed(tags)
            )
            return str(resource.arn)

    def target_group(
        self, name: str, tags: Tags, target_type: str = "ip", balancer: str | None = None
    ) -> str:
        with self._cloud.lock:
            resource = self._elbv2.create_target_group(
                name,
                protocol="TCP",
                port=80,
                vpc_id=self._cloud.vpc_id,
                target_type=target_type,
                healthcheck_protocol="TCP",
                tags=_listed(tags),
            )
            resource.load_balancer_arns = [balancer] if balancer else []
            return str(resource.arn)

    def security_group(self, name: str, tags: Tags) -> str:
        with self._cloud.lock:
            resource = self._ec2.create_security_group(name, name, self._cloud.vpc_id)
            return self._tag(resource, tags)

    def instance(self, tags: Tags) -> str:
        """Launches an instance in no group, whose interface and disk are deleted with it."""
        with self._cloud.lock:
            resource = self._ec2.run_instances(
                "ami-0123456789abcdef0",
                1,
                None,
                [],
                instance_type="m5.large",
                is_instance_type_default=False,
                subnet_id=self._cloud.subnet_id,
                placement=ZONE,
            ).instances[0]
            resource.nics[0].delete_on_termination = True
            return self._tag(resource, tags)

    def terminate(self, instance_id: str) -> None:
        with self._cloud.lock:
            self._ec2.terminate_instances([instance_id])

    def interface(
        self,
        tags: Tags,
        instance_id: str | None = None,
        *,
        description: str = "aws-K8S-",
        groups: Sequence[str] = (),
    ) -> str:
        with self._cloud.lock:
            subnet = self._ec2.get_subnet(self._cloud.subnet_id)
            resource = self._ec2.create_network_interface(
                subnet, None, group_ids=list(groups), description=description
            )
            if instance_id:
                self._ec2.attach_network_interface(resource.id, instance_id, 1)
            return self._tag(resource, tags)

    def volume(self, tags: Tags) -> str:
        with self._cloud.lock:
            return self._tag(self._ec2.create_volume(8, ZONE), tags)

    def is_protected(self, key: str) -> bool:
        balancer = self._elbv2.load_balancers.get(key)
        return bool(balancer) and balancer.attrs.get("deletion_protection.enabled") == "true"

    def protect(self, balancer: str, *, on: bool = True) -> None:
        attributes = self._elbv2.load_balancers[balancer].attrs
        attributes["deletion_protection.enabled"] = str(on).lower()

    def host_of(self, balancer: str) -> str:
        return str(self._elbv2.load_balancers[balancer].dns_name)

    def delete(self, key: str) -> None:
        with self._cloud.lock:
            for resources in (
                self._elbv2.load_balancers,
                self._elbv2.target_groups,
                self._ec2.groups[self._cloud.vpc_id],
                self._ec2.enis,
                self._ec2.volumes,
            ):
                resources.pop(key, None)

    @property
    def balancers(self) -> int:
        return len(self._elbv2.load_balancers)

    @property
    def loose_instances(self) -> int:
        """The number of running instances that Karpenter launched."""
        return sum(
            instance.state == "running"
            and any(tag["key"] == "karpenter.sh/nodepool" for tag in instance.get_tags())
            for instance in self._ec2.all_instances()
        )

    def _tag(self, resource: Any, tags: Tags) -> str:
        self._ec2.create_tags([resource.id], dict(tags))
        return str(resource.id)


def _listed(tags: Tags) -> list[dict[str, str]]:
    return [{"Key": key, "Value": value} for key, value in tags.items()]
