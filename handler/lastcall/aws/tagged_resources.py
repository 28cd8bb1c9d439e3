"""Finds what AWS holds for one cluster, by tag. Only reads."""

import math
import random
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from functools import partial
from typing import Any

from lastcall.aws.rate import RateLimit
from lastcall.aws.session import Aws, calling, chunks
from lastcall.clock import Clock
from lastcall.errors import ApiError, DeniedError, ThrottledError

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
_NOT_FOUND = ("LoadBalancerNotFound", "TargetGroupNotFound")
_ATTEMPTS = 6


class Kind(StrEnum):
    """In the order in which they can be deleted."""

    BALANCER = "load-balancer"
    CLASSIC = "classic-load-balancer"
    TARGET_GROUP = "target-group"
    INTERFACE = "network-interface"
    SECURITY_GROUP = "security-group"
    VOLUME = "volume"


@dataclass(frozen=True)
class Resource:
    kind: Kind
    id: str
    name: str
    tags: Mapping[str, str] = field(default_factory=dict)
    attached: bool = False
    dies_with_instance: bool = False


class Inventory:
    """Asks each service, not the tagging API, which lists deleted resources for hours."""

    def __init__(self, aws: Aws, cluster: str, clock: Clock) -> None:
        self._aws = aws
        self._cluster = cluster
        self._key = f"kubernetes.io/cluster/{cluster}"
        # Half of the account's 10 calls a second. The controllers need theirs to delete.
        self._rate = RateLimit(clock, per_second=5, burst=30)
        self._known_tags: dict[str, Tags] = {}

    def read(self, *kinds: Kind) -> list[Resource]:
        """With no kind, all of them."""
        readers: dict[Kind, Callable[[], Iterator[Resource]]] = {
            Kind.BALANCER: self._balancers,
            Kind.CLASSIC: self._classic,
            Kind.TARGET_GROUP: self._target_groups,
            Kind.INTERFACE: self._interfaces,
            Kind.SECURITY_GROUP: self._security_groups,
            Kind.VOLUME: self._volumes,
        }
        return [each for kind in kinds or Kind for each in readers[kind]() if self._is_ours(each)]

    def is_protected(self, balancer: Resource) -> bool:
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
        """Tries every read, and goes on after a denial."""
        reads: list[Callable[[], object]] = [partial(self.read, kind) for kind in Kind]
        reads.append(lambda: [self.is_protected(each) for each in self.read(Kind.BALANCER)[:1]])
        denied = set()
        for read in reads:
            try:
                read()
            except DeniedError as error:
                denied.add(error.operation)
        return sorted(denied)

    def _is_ours(self, resource: Resource) -> bool:
        named = {resource.tags[key] for key in _NAMING_TAGS if key in resource.tags}
        return self._cluster in named if named else self._key in resource.tags

    def _balancers(self) -> Iterator[Resource]:
        listed = self._listed("elbv2", "describe_load_balancers", "LoadBalancers")
        names = {each["LoadBalancerArn"]: each["LoadBalancerName"] for each in listed}
        return self._tagged(Kind.BALANCER, names)

    def _target_groups(self) -> Iterator[Resource]:
        listed = self._listed("elbv2", "describe_target_groups", "TargetGroups")
        names = {each["TargetGroupArn"]: each["TargetGroupName"] for each in listed}
        return self._tagged(Kind.TARGET_GROUP, names)

    def _classic(self) -> Iterator[Resource]:
        listed = self._listed("elb", "describe_load_balancers", "LoadBalancerDescriptions")
        names = {each["LoadBalancerName"]: each["LoadBalancerName"] for each in listed}
        return self._tagged(Kind.CLASSIC, names)

    def _interfaces(self) -> Iterator[Resource]:
        for each in self._ec2(
            "describe_network_interfaces", "NetworkInterfaces", "NetworkInterfaceId"
        ):
            yield Resource(
                Kind.INTERFACE,
                each["NetworkInterfaceId"],
                each.get("Description", ""),
                _tags(each.get("TagSet")),
                attached=each["Status"] != "available",
            )

    def _security_groups(self) -> Iterator[Resource]:
        for each in self._ec2("describe_security_groups", "SecurityGroups", "GroupId"):
            tags = _tags(each.get("Tags"))
            yield Resource(Kind.SECURITY_GROUP, each["GroupId"], each["GroupName"], tags)

    def _volumes(self) -> Iterator[Resource]:
        for each in self._ec2("describe_volumes", "Volumes", "VolumeId"):
            if each["State"] not in ("deleting", "deleted"):
                tags, attachments = _tags(each.get("Tags")), each.get("Attachments", [])
                yield Resource(
                    Kind.VOLUME,
                    each["VolumeId"],
                    tags.get("Name", ""),
                    tags,
                    attached=bool(attachments),
                    dies_with_instance=any(one.get("DeleteOnTermination") for one in attachments),
                )

    def _ec2(self, method: str, noun: str, id_key: str) -> list[Any]:
        """Filters are ANDed, so each tag takes a call of its own."""
        filters = {"tag-key": self._key} | {f"tag:{key}": self._cluster for key in _NAMING_TAGS}
        found: dict[str, Any] = {}
        with calling(f"ec2:{_action(method)}"):
            for name, value in filters.items():
                pages = (
                    self._aws.client("ec2")
                    .get_paginator(method)
                    .paginate(
                        Filters=[{"Name": name, "Values": [value]}],
                        PaginationConfig={"PageSize": 500},
                    )
                )
                found |= {each[id_key]: each for page in pages for each in page[noun]}
        return list(found.values())

    def _listed(self, service: str, method: str, key: str) -> Iterator[Any]:
        page = self._elb(service, method, PageSize=400)
        yield from page[key]
        while page.get("NextMarker"):
            page = self._elb(service, method, PageSize=400, Marker=page["NextMarker"])
            yield from page[key]

    def _tagged(self, kind: Kind, names: Mapping[str, str]) -> Iterator[Resource]:
        """Tags are read once, or each look would cost a call for every 20 in the account."""
        for some in chunks([each for each in names if not self._known_tags.get(each)], 20):
            self._read_tags(kind, some)
        for key, name in names.items():
            yield Resource(kind, key, name, self._known_tags.get(key, {}))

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
            for each in reply["TagDescriptions"]:
                self._known_tags[each[key]] = _tags(each.get("Tags"))

    def _elb(self, service: str, method: str, **parameters: object) -> Any:
        attempts_left = _ATTEMPTS
        while True:
            attempts_left -= 1
            self._rate.take(math.inf)
            try:
                with calling(f"elasticloadbalancing:{_action(method)}"):
                    return getattr(self._aws.client(service), method)(**parameters)
            except ThrottledError:
                if not attempts_left:
                    raise
                self._rate.back_off(random.uniform(1, 3))


def _action(method: str) -> str:
    return method.title().replace("_", "")


def _tags(listed: list[dict[str, str]] | None) -> Tags:
    return {each["Key"]: each.get("Value", "") for each in listed or []}
