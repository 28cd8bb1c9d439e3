"""A cluster's instances, and what else in EC2 holds on to its network. Only reads."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

from lastcall.aws.session import Aws, chunks
from lastcall_cli.aws.tagged_resources import Inventory, Kind, Resource, ec2_items, tags_of

_GROUP_TAG = "aws:autoscaling:groupName"
_POOL_TAGS = ("karpenter.sh/nodepool", "eks:kubernetes-node-pool-name")
_ENDED = ("shutting-down", "terminated")


@dataclass(frozen=True)
class Machine:
    instance: Resource
    parts: tuple[Resource, ...]  # The disks and interfaces that are deleted with it.
    ended: bool

    @property
    def in_group(self) -> bool:
        return _GROUP_TAG in self.instance.tags

    @property
    def pool(self) -> str:
        return pool_of(self.instance)


@dataclass(frozen=True)
class Tenant:
    """A network interface that uses one of the cluster's security groups."""

    interface: Resource
    groups: tuple[str, ...]
    type: str
    instance_id: str


def pool_of(instance: Resource) -> str:
    """The NodePool for which Karpenter or Auto Mode launched it."""
    return next((instance.tags[key] for key in _POOL_TAGS if key in instance.tags), "")


def machines_of(inventory: Inventory) -> list[Machine]:
    reservations = inventory.tagged_in_ec2("describe_instances", "Reservations")
    described = {
        instance["InstanceId"]: instance
        for reservation in reservations
        for instance in reservation["Instances"]
    }
    return [
        machine for machine in map(_machine, described.values()) if inventory.owns(machine.instance)
    ]


def tenants_of(aws: Aws, groups: Collection[str]) -> list[Tenant]:
    found = {}
    for some in chunks(sorted(groups), 200):
        for item in ec2_items(
            aws, "describe_network_interfaces", "NetworkInterfaces", "group-id", some
        ):
            key = item["NetworkInterfaceId"]
            found[key] = Tenant(
                Resource(
                    Kind.INTERFACE, key, item.get("Description", ""), tags_of(item.get("TagSet"))
                ),
                tuple(group["GroupId"] for group in item["Groups"] if group["GroupId"] in groups),
                item.get("InterfaceType", "interface"),
                item.get("Attachment", {}).get("InstanceId", ""),
            )
    return list(found.values())


def _machine(described: Any) -> Machine:
    tags = tags_of(described.get("Tags"))
    instance = Resource(Kind.INSTANCE, described["InstanceId"], tags.get("Name", ""), tags)
    return Machine(instance, tuple(_parts(described)), described["State"]["Name"] in _ENDED)


def _parts(described: Any) -> Iterator[Resource]:
    for interface in described.get("NetworkInterfaces", []):
        if interface.get("Attachment", {}).get("DeleteOnTermination"):
            yield Resource(
                Kind.INTERFACE, interface["NetworkInterfaceId"], interface.get("Description", "")
            )
    for interface in described.get("BlockDeviceMappings", []):
        if interface.get("Ebs", {}).get("DeleteOnTermination"):
            yield Resource(Kind.VOLUME, interface["Ebs"]["VolumeId"], interface["DeviceName"])
