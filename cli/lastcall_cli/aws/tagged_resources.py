"""Finds the AWS resources that are tagged for one cluster. It changes nothing.

Kubernetes controllers create load balancers, security groups, network interfaces, volumes and
instances. The only sign of which cluster they belong to is a tag, and each controller has its own
tag key. `teardown` and `leaks` use these tags to find what a cluster would leave behind.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from enum import StrEnum
from functools import partial
from typing import Any, NamedTuple

from lastcall.aws.cluster_tags import CLUSTER_TAG_PREFIX, NAMING_TAGS, clusters_named_by
from lastcall.aws.rate import RateLimit
from lastcall.aws.session import Aws, chunks, items, tags_of
from lastcall.clock import Clock
from lastcall.errors import DeniedError, suppress_codes
from lastcall.tasks import Memo
from lastcall_cli.aws.listing import list_slowly

_NODE_POOL_TAGS = ("karpenter.sh/nodepool", "eks:kubernetes-node-pool-name")
_ENDING_STATES = ("shutting-down", "terminated", "deleting", "deleted")
# The last is the state of a target whose health checks are off, as a Lambda function's are.
_SERVING_STATES = ("healthy", "initial", "unavailable")
_PROTECTION_CACHE_SECONDS = 15.0


class Kind(StrEnum):
    """The kinds of AWS resource, in an order in which they can be deleted."""

    BALANCER = "load-balancer"
    CLASSIC = "classic-load-balancer"
    TARGET_GROUP = "target-group"
    INSTANCE = "instance"
    INTERFACE = "network-interface"
    SECURITY_GROUP = "security-group"
    VOLUME = "volume"
    RECORD = "dns-record"


LOAD_BALANCERS = (Kind.BALANCER, Kind.CLASSIC)


class _ListCall(NamedTuple):
    """The API call that lists one kind of resource, and the keys to read in its reply."""

    action: str
    items: str
    id_key: str
    name_key: str = ""  # Without a key, the name is the Name tag.


_LIST_CALLS = {
    Kind.BALANCER: _ListCall(
        "elbv2:DescribeLoadBalancers", "LoadBalancers", "LoadBalancerArn", "LoadBalancerName"
    ),
    Kind.CLASSIC: _ListCall(
        "elb:DescribeLoadBalancers",
        "LoadBalancerDescriptions",
        "LoadBalancerName",
        "LoadBalancerName",
    ),
    Kind.TARGET_GROUP: _ListCall(
        "elbv2:DescribeTargetGroups", "TargetGroups", "TargetGroupArn", "TargetGroupName"
    ),
    Kind.INSTANCE: _ListCall("ec2:DescribeInstances", "Reservations[].Instances[]", "InstanceId"),
    Kind.INTERFACE: _ListCall(
        "ec2:DescribeNetworkInterfaces",
        "NetworkInterfaces",
        "NetworkInterfaceId",
        "Description",
    ),
    Kind.SECURITY_GROUP: _ListCall(
        "ec2:DescribeSecurityGroups", "SecurityGroups", "GroupId", "GroupName"
    ),
    Kind.VOLUME: _ListCall("ec2:DescribeVolumes", "Volumes", "VolumeId"),
}


@dataclass
class Resource:
    """One AWS resource, of any kind."""

    kind: Kind
    id: str
    name: str
    tags: dict[str, str] = field(default_factory=dict)
    described: Any = field(default_factory=dict)  # As AWS's Describe call returned it.

    @property
    def host(self) -> str:
        """A load balancer's DNS name. Empty for other kinds."""
        return host_name(self.described.get("DNSName", ""))

    @property
    def clusters(self) -> set[str]:
        """The name of every cluster that the resource is tagged for."""
        return clusters_named_by(self.tags)

    @property
    def node_pool(self) -> str:
        """The NodePool for which Karpenter or EKS Auto Mode made the resource. Empty if none."""
        return next((self.tags[key] for key in _NODE_POOL_TAGS if key in self.tags), "")

    @property
    def is_ending(self) -> bool:
        """Whether AWS has begun or finished terminating the instance or deleting the volume."""
        state = self.described.get("State")
        return (state["Name"] if self.kind is Kind.INSTANCE else state) in _ENDING_STATES

    def parts(self) -> Iterator["Resource"]:
        """The network interfaces and volumes that AWS deletes together with an instance."""
        for interface in self.described.get("NetworkInterfaces", []):
            if interface.get("Attachment", {}).get("DeleteOnTermination"):
                yield _parse(Kind.INTERFACE, interface)
        for disk in self.described.get("BlockDeviceMappings", []):
            if disk.get("Ebs", {}).get("DeleteOnTermination"):
                yield Resource(Kind.VOLUME, disk["Ebs"]["VolumeId"], disk["DeviceName"])


class Inventory:
    """Lists one cluster's resources in AWS.

    It asks each service directly, because the tagging API still lists deleted resources for hours.
    """

    def __init__(self, aws: Aws, cluster: str) -> None:
        self._aws = aws
        self._cluster = cluster
        self._tag_key = CLUSTER_TAG_PREFIX + cluster
        self._clock = Clock()
        # An account has 10 calls a second. Most of ours come before the controllers need theirs.
        self._ask_elb = partial(list_slowly, RateLimit(self._clock, per_second=9, burst=36), aws)
        self._elb_tags: dict[str, dict[str, str]] = {}
        self._attributes = Memo(self._clock)

    def owned(self, *kinds: Kind) -> list[Resource]:
        """The cluster's own resources of the given kinds."""
        return list(filter(self.owns, self.candidates(*kinds)))

    def candidates(self, *kinds: Kind) -> Iterator[Resource]:
        """Every resource of the given kinds that could be the cluster's.

        ELB cannot filter by tag, so this has all load balancers and target groups of the region.
        """
        for kind in kinds:
            is_in_ec2 = _LIST_CALLS[kind].action.startswith("ec2:")
            yield from self._tagged_in_ec2(kind) if is_in_ec2 else self._all_in_elb(kind)

    def owns(self, resource: Resource) -> bool:
        """Whether the resource is tagged for this cluster.

        A tag whose value names a cluster overrules the tag `kubernetes.io/cluster/NAME`.
        """
        named = {resource.tags[key] for key in NAMING_TAGS if key in resource.tags}
        return self._cluster in named if named else self._tag_key in resource.tags

    def search_ec2(self, kind: Kind, filter_name: str, *values: str) -> list[Resource]:
        """The EC2 resources of one kind that match a filter, whichever cluster they belong to."""
        listed = items(
            self._aws,
            *_LIST_CALLS[kind][:2],
            Filters=[{"Name": filter_name, "Values": values}],
            PaginationConfig={"PageSize": 500},
        )
        return [_parse(kind, described) for described in listed]

    def tagged_clusters(self) -> set[str]:
        """The clusters that any load balancer or security group of the region is tagged for."""
        keys = (f"{CLUSTER_TAG_PREFIX}*", *NAMING_TAGS)
        resources = self.search_ec2(Kind.SECURITY_GROUP, "tag-key", *keys)
        resources += self.candidates(*LOAD_BALANCERS)
        return {name for resource in resources for name in resource.clusters}

    def serves(self, resource: Resource) -> bool:
        """Whether a target group or a Classic Load Balancer has a target that may be healthy."""
        if resource.kind is Kind.CLASSIC:
            instances = self._details(
                "elb:DescribeInstanceHealth", "InstanceStates", LoadBalancerName=resource.id
            )
            return any(instance["State"] == "InService" for instance in instances)
        targets = self._details(
            "elbv2:DescribeTargetHealth",
            "TargetHealthDescriptions",
            TargetGroupArn=resource.id,
        )
        return any(target["TargetHealth"]["State"] in _SERVING_STATES for target in targets)

    def is_protected(self, balancer: Resource) -> bool:
        """Whether a load balancer has deletion protection. The answer is cached for 15 seconds."""
        attributes = self._attributes.get(
            balancer.id,
            lambda: self._details(
                "elbv2:DescribeLoadBalancerAttributes",
                "Attributes",
                LoadBalancerArn=balancer.id,
            ),
            self._clock.now() - _PROTECTION_CACHE_SECONDS,
        )
        return {"Key": "deletion_protection.enabled", "Value": "true"} in attributes

    def denied_actions(self) -> list[str]:
        """Tries each read that a report needs, and returns the IAM actions that were denied."""
        reads: list[Callable[[], object]] = [
            lambda: list(map(self.is_protected, self.owned(Kind.BALANCER)[:1])),
            lambda: self.owned(Kind.CLASSIC),
            lambda: next(self._ask_elb(*_LIST_CALLS[Kind.TARGET_GROUP][:2], PageSize=1), None),
        ]
        for kind in (Kind.INTERFACE, Kind.SECURITY_GROUP, Kind.VOLUME):
            reads.append(partial(self.search_ec2, kind, "tag-key", self._tag_key))
        denied = set()
        for read in reads:
            try:
                read()
            except DeniedError as error:
                denied.add(error.operation)
        return sorted(denied)

    def _tagged_in_ec2(self, kind: Kind) -> list[Resource]:
        """Lists by each cluster tag in a call of its own, because EC2 joins filters with AND."""
        filters = {"tag-key": self._tag_key} | {f"tag:{key}": self._cluster for key in NAMING_TAGS}
        with ThreadPoolExecutor(3) as pool:
            lists = pool.map(partial(self.search_ec2, kind), filters, filters.values())
            return list({resource.id: resource for listed in lists for resource in listed}.values())

    def _all_in_elb(self, kind: Kind) -> list[Resource]:
        """Lists a kind of ELB resource. Tags are cached, because they cost a call for every 20."""
        listed = self._ask_elb(*_LIST_CALLS[kind][:2], PageSize=400)
        resources = [_parse(kind, described) for described in listed]
        unread = [resource.id for resource in resources if not self._elb_tags.get(resource.id)]
        self._read_tags("elb" if kind is Kind.CLASSIC else "elbv2", unread, at_once=20)
        for resource in resources:
            resource.tags = self._elb_tags.get(resource.id, {})
        return resources

    def _read_tags(self, service: str, ids: Sequence[str], at_once: int) -> None:
        key = "LoadBalancerName" if service == "elb" else "ResourceArn"
        for batch in chunks(ids, at_once):
            tagged = self._details(
                f"{service}:DescribeTags", "TagDescriptions", **{f"{key}s": batch}
            )
            for described in tagged:
                self._elb_tags[described[key]] = tags_of(described)
            if not tagged and len(batch) > 1:  # One resource that was just deleted fails the call.
                self._read_tags(service, batch, at_once=(len(batch) + 1) // 2)

    def _details(self, action: str, key: str, **parameters: object) -> list[Any]:
        """Asks ELB about named resources. Returns an empty list if ELB says that one is gone."""
        with suppress_codes("LoadBalancerNotFound", "TargetGroupNotFound"):
            return list(self._ask_elb(action, key, **parameters))
        return []


def host_name(text: str) -> str:
    """A load balancer's DNS name in one spelling, so that it can be compared with DNS records."""
    return text.lower().rstrip(".").removeprefix("dualstack.")


def _parse(kind: Kind, described: Any) -> Resource:
    call = _LIST_CALLS[kind]
    tags = tags_of(described) or tags_of(described, "TagSet")
    name = described.get(call.name_key, tags.get("Name", ""))
    return Resource(kind, described[call.id_key], name, tags, described)
