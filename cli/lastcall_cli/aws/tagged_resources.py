"""Finds what AWS holds for one cluster, by tag. Only reads."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import partial
from typing import Any

from lastcall.aws.rate import RateLimit
from lastcall.aws.session import Aws, calling, chunks
from lastcall.clock import Clock
from lastcall.errors import ApiError, DeniedError
from lastcall.tasks import Memo
from lastcall_cli.aws.route53 import HostedZones

Tags = dict[str, str]

# Tags whose value is a cluster's name.
_NAMING_TAGS = (
    "elbv2.k8s.aws/cluster",
    "ingress.k8s.aws/cluster",
    "aws:eks:cluster-name",
    "eks:cluster-name",
    "eks:eks-cluster-name",
    "cluster.k8s.amazonaws.com/name",
    "ebs.csi.aws.com/cluster-name",
    "KubernetesCluster",
)
_KEY_PREFIX = "kubernetes.io/cluster/"
_NOT_FOUND = ("LoadBalancerNotFound", "TargetGroupNotFound")
_PROTECTION_HOLDS = 15.0
# The last is the state of a target whose health checks are off, as a Lambda function's are.
_MAY_SERVE = {"healthy", "initial", "unavailable"}


class Kind(StrEnum):
    """In the order in which they can be deleted."""

    BALANCER = "load-balancer"
    CLASSIC = "classic-load-balancer"
    TARGET_GROUP = "target-group"
    INSTANCE = "instance"
    INTERFACE = "network-interface"
    SECURITY_GROUP = "security-group"
    VOLUME = "volume"
    RECORD = "dns-record"

    @property
    def position(self) -> int:
        return list(Kind).index(self)


_IN_EC2 = {
    Kind.INTERFACE: ("describe_network_interfaces", "NetworkInterfaces"),
    Kind.SECURITY_GROUP: ("describe_security_groups", "SecurityGroups"),
    Kind.VOLUME: ("describe_volumes", "Volumes"),
}


@dataclass(frozen=True)
class Resource:
    kind: Kind
    id: str
    name: str
    tags: Mapping[str, str] = field(default_factory=dict)
    attached: bool = False
    dies_with_instance: bool = False
    host: str = ""  # A balancer's DNS name.
    used_by: tuple[str, ...] = ()  # A target group's balancers.
    arguments: tuple[str, ...] = ()  # What deleting it takes, if not its id.


class Inventory:
    """Asks each service, not the tagging API, which lists deleted resources for hours."""

    def __init__(self, aws: Aws, cluster: str, clock: Clock) -> None:
        self.aws = aws
        self.zones = HostedZones(aws, clock)
        self._cluster = cluster
        self._key = _KEY_PREFIX + cluster
        # An account has 10 calls a second. Most of ours come before the controllers need theirs.
        self._rate = RateLimit(clock, per_second=9, burst=36)
        self._known_tags: dict[str, Tags] = {}
        self._clock = clock
        self._protection = Memo(clock)

    def read(self, *kinds: Kind) -> list[Resource]:
        """Lists a kind, or all but instances and DNS records, which have their own readers."""
        return [resource for resource in self.all_of(*kinds) if self.owns(resource)]

    def all_of(self, *kinds: Kind) -> list[Resource]:
        """Of balancers and target groups, those of other clusters too."""
        readers: dict[Kind, Callable[[], Iterator[Resource]]] = {
            Kind.BALANCER: self._balancers,
            Kind.CLASSIC: self._classic,
            Kind.TARGET_GROUP: self._target_groups,
            Kind.INTERFACE: self._interfaces,
            Kind.SECURITY_GROUP: self._security_groups,
            Kind.VOLUME: self._volumes,
        }
        return [resource for kind in kinds or readers for resource in readers[kind]()]

    def owns(self, resource: Resource) -> bool:
        named = {resource.tags[key] for key in _NAMING_TAGS if key in resource.tags}
        return self._cluster in named if named else self._key in resource.tags

    def tagged_clusters(self) -> set[str]:
        """The names that the account's balancers and security groups are tagged with."""
        keys = [f"{_KEY_PREFIX}*", *_NAMING_TAGS]
        groups = ec2_items(self.aws, "describe_security_groups", "SecurityGroups", "tag-key", keys)
        tags = [tags_of(group.get("Tags")) for group in groups]
        tags += [dict(resource.tags) for resource in self.all_of(Kind.BALANCER, Kind.CLASSIC)]
        return {name for tag in tags for name in clusters_in(tag)}

    def serves(self, resource: Resource) -> bool:
        """Whether a target group or a classic balancer has a target that may be healthy."""
        try:
            if resource.kind is Kind.CLASSIC:
                reply = self._elb("elb", "describe_instance_health", LoadBalancerName=resource.id)
                return any(state["State"] == "InService" for state in reply["InstanceStates"])
            reply = self._elb("elbv2", "describe_target_health", TargetGroupArn=resource.id)
        except ApiError as error:
            if error.code in _NOT_FOUND:
                return False
            raise
        states = (
            description["TargetHealth"]["State"]
            for description in reply["TargetHealthDescriptions"]
        )
        return not _MAY_SERVE.isdisjoint(states)

    def tagged_in_ec2(self, method: str, noun: str) -> list[Any]:
        """Filters are ANDed, so each tag takes a call of its own. An item can come twice."""
        filters = {"tag-key": self._key} | {f"tag:{key}": self._cluster for key in _NAMING_TAGS}
        with ThreadPoolExecutor(3) as pool:
            read = partial(ec2_items, self.aws, method, noun)
            lists = pool.map(read, filters, ([value] for value in filters.values()))
            return [resource for listed in lists for resource in listed]

    def is_protected(self, balancer: Resource) -> bool:
        """Whether its deletion protection is on. Calls are scarce, so an answer is kept a while."""
        read = partial(self._read_protection, balancer)
        return self._protection.get(balancer.id, read, self._clock.now() - _PROTECTION_HOLDS)

    def _read_protection(self, balancer: Resource) -> bool:
        try:
            reply = self._elb(
                "elbv2", "describe_load_balancer_attributes", LoadBalancerArn=balancer.id
            )
        except ApiError as error:
            if error.code in _NOT_FOUND:
                return False
            raise
        return {"Key": "deletion_protection.enabled", "Value": "true"} in reply["Attributes"]

    def denied_actions(self) -> list[str]:
        """Tries every read that a report cannot do without, and goes on after a denial."""
        reads: list[Callable[[], object]] = [
            lambda: [self.is_protected(resource) for resource in self.read(Kind.BALANCER)[:1]],
            partial(self.read, Kind.CLASSIC),
            partial(self._elb, "elbv2", "describe_target_groups", PageSize=1),
            *(
                partial(ec2_items, self.aws, method, noun, "tag-key", [self._key])
                for method, noun in _IN_EC2.values()
            ),
        ]
        denied = set()
        for read in reads:
            try:
                read()
            except DeniedError as error:
                denied.add(error.operation)
        return sorted(denied)

    def _balancers(self) -> Iterator[Resource]:
        listed = self._listed("elbv2", "describe_load_balancers", "LoadBalancers")
        return self._tagged([_balancer(Kind.BALANCER, "LoadBalancerArn", item) for item in listed])

    def _target_groups(self) -> Iterator[Resource]:
        listed = self._listed("elbv2", "describe_target_groups", "TargetGroups")
        return self._tagged(list(map(_target_group, listed)))

    def _classic(self) -> Iterator[Resource]:
        listed = self._listed("elb", "describe_load_balancers", "LoadBalancerDescriptions")
        return self._tagged([_balancer(Kind.CLASSIC, "LoadBalancerName", item) for item in listed])

    def _interfaces(self) -> Iterator[Resource]:
        for interface in self._ec2(Kind.INTERFACE, "NetworkInterfaceId"):
            yield Resource(
                Kind.INTERFACE,
                interface["NetworkInterfaceId"],
                interface.get("Description", ""),
                tags_of(interface.get("TagSet")),
                attached=interface["Status"] != "available",
            )

    def _security_groups(self) -> Iterator[Resource]:
        for group in self._ec2(Kind.SECURITY_GROUP, "GroupId"):
            tags = tags_of(group.get("Tags"))
            yield Resource(Kind.SECURITY_GROUP, group["GroupId"], group["GroupName"], tags)

    def _volumes(self) -> Iterator[Resource]:
        for volume in self._ec2(Kind.VOLUME, "VolumeId"):
            if volume["State"] not in ("deleting", "deleted"):
                tags, attachments = tags_of(volume.get("Tags")), volume.get("Attachments", [])
                yield Resource(
                    Kind.VOLUME,
                    volume["VolumeId"],
                    tags.get("Name", ""),
                    tags,
                    attached=bool(attachments),
                    dies_with_instance=any(
                        attachment.get("DeleteOnTermination") for attachment in attachments
                    ),
                )

    def _ec2(self, kind: Kind, id_key: str) -> list[Any]:
        return list({item[id_key]: item for item in self.tagged_in_ec2(*_IN_EC2[kind])}.values())

    def _listed(self, service: str, method: str, key: str) -> Iterator[Any]:
        page = self._elb(service, method, PageSize=400)
        yield from page[key]
        while page.get("NextMarker"):
            page = self._elb(service, method, PageSize=400, Marker=page["NextMarker"])
            yield from page[key]

    def _tagged(self, found: Sequence[Resource]) -> Iterator[Resource]:
        """Tags are read once, or each look would cost a call for every 20 in the account."""
        for some in chunks(
            [resource.id for resource in found if not self._known_tags.get(resource.id)], 20
        ):
            self._read_tags(found[0].kind, some)
        for resource in found:
            yield replace(resource, tags=self._known_tags.get(resource.id, {}))

    def _read_tags(self, kind: Kind, ids: list[str]) -> None:
        service, key = (
            ("elb", "LoadBalancerName") if kind is Kind.CLASSIC else ("elbv2", "ResourceArn")
        )
        try:
            reply = self._elb(service, "describe_tags", **{f"{key}s": ids})
        except ApiError as error:
            if error.code not in _NOT_FOUND:
                raise
            # One that was just deleted fails the whole call.
            for half in chunks(ids, (len(ids) + 1) // 2) if len(ids) > 1 else ():
                self._read_tags(kind, half)
        else:
            for description in reply["TagDescriptions"]:
                self._known_tags[description[key]] = tags_of(description.get("Tags"))

    def _elb(self, service: str, method: str, **parameters: object) -> Any:
        def send() -> Any:
            with calling(f"elasticloadbalancing:{_action(method)}"):
                return getattr(self.aws.client(service), method)(**parameters)

        return self._rate.call(send)


def clusters_in(tags: Mapping[str, str]) -> set[str]:
    """Every cluster that these tags name."""
    by_key = {key.removeprefix(_KEY_PREFIX) for key in tags if key.startswith(_KEY_PREFIX)}
    return (by_key | {tags[key] for key in _NAMING_TAGS if key in tags}) - {""}


def host_name(text: str) -> str:
    """A balancer's name in DNS, however a record spells it."""
    return text.lower().rstrip(".").removeprefix("dualstack.")


def ec2_items(aws: Aws, method: str, noun: str, by: str, values: Sequence[str]) -> list[Any]:
    # An account can hide what Auto Mode manages from the lists that do not ask for it.
    managed = {} if noun == "SecurityGroups" else {"IncludeManagedResources": True}
    with calling(f"ec2:{_action(method)}"):
        pages = (
            aws.client("ec2")
            .get_paginator(method)
            .paginate(
                Filters=[{"Name": by, "Values": list(values)}],
                PaginationConfig={"PageSize": 500},
                **managed,
            )
        )
        return [item for page in pages for item in page[noun]]


def _balancer(kind: Kind, id_key: str, described: Any) -> Resource:
    host = host_name(described.get("DNSName", ""))
    return Resource(kind, described[id_key], described["LoadBalancerName"], host=host)


def _target_group(described: Any) -> Resource:
    key, name = described["TargetGroupArn"], described["TargetGroupName"]
    used_by = tuple(described.get("LoadBalancerArns", ()))
    return Resource(Kind.TARGET_GROUP, key, name, used_by=used_by)


def _action(method: str) -> str:
    return method.title().replace("_", "")


def tags_of(listed: list[dict[str, str]] | None) -> Tags:
    return {tag["Key"]: tag.get("Value", "") for tag in listed or []}
