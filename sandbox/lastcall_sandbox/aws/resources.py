"""Makes and deletes the AWS resources of a cluster in moto, tagged as their real makers do."""

from collections.abc import Mapping
from typing import Any

from lastcall_sandbox.aws.account import ZONE
from lastcall_sandbox.aws.cloud import Cloud

Tags = Mapping[str, str]


class Resources:
    """Goes straight to moto's models, so that the stand-ins' calls are neither slow nor logged."""

    def __init__(self, cloud: Cloud) -> None:
        self._cloud = cloud
        self._ec2, self._elbv2 = cloud.backend("ec2"), cloud.backend("elbv2")

    def balancer(self, name: str, tags: Tags, kind: str = "network") -> str:
        with self._cloud.lock:
            made = self._elbv2.create_load_balancer(
                name, [], [self._cloud.subnet_id], loadbalancer_type=kind, tags=_listed(tags)
            )
            return str(made.arn)

    def target_group(self, name: str, tags: Tags) -> str:
        with self._cloud.lock:
            made = self._elbv2.create_target_group(
                name,
                protocol="TCP",
                port=80,
                vpc_id=self._cloud.vpc_id,
                target_type="ip",
                healthcheck_protocol="TCP",
                tags=_listed(tags),
            )
            return str(made.arn)

    def security_group(self, name: str, tags: Tags) -> str:
        with self._cloud.lock:
            made = self._ec2.create_security_group(name, name, self._cloud.vpc_id)
            return self._tag(made, tags)

    def interface(self, tags: Tags, instance_id: str | None = None) -> str:
        with self._cloud.lock:
            subnet = self._ec2.get_subnet(self._cloud.subnet_id)
            made = self._ec2.create_network_interface(subnet, None, description="aws-K8S-")
            if instance_id:
                self._ec2.attach_network_interface(made.id, instance_id, 1)
            return self._tag(made, tags)

    def volume(self, tags: Tags) -> str:
        with self._cloud.lock:
            return self._tag(self._ec2.create_volume(8, ZONE), tags)

    def is_protected(self, key: str) -> bool:
        balancer = self._elbv2.load_balancers.get(key)
        return bool(balancer) and balancer.attrs.get("deletion_protection.enabled") == "true"

    def delete(self, key: str) -> None:
        with self._cloud.lock:
            for held in (
                self._elbv2.load_balancers,
                self._elbv2.target_groups,
                self._ec2.groups[self._cloud.vpc_id],
                self._ec2.enis,
                self._ec2.volumes,
            ):
                held.pop(key, None)

    @property
    def balancers(self) -> int:
        return len(self._elbv2.load_balancers)

    def _tag(self, made: Any, tags: Tags) -> str:
        self._ec2.create_tags([made.id], dict(tags))
        return str(made.id)


def _listed(tags: Tags) -> list[dict[str, str]]:
    return [{"Key": key, "Value": value} for key, value in tags.items()]
