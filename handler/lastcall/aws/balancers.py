"""Elastic Load Balancing: target groups and Classic load balancers, behind one interface."""

import math
import random
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, cast

from lastcall.aws.rate import RateLimit
from lastcall.aws.session import Aws, calling
from lastcall.drain.model.observed import Balancer, TargetHealth, TargetState
from lastcall.drain.model.stored import Target
from lastcall.errors import ApiError, ThrottledError

if TYPE_CHECKING:
    from mypy_boto3_elb import ElasticLoadBalancingClient
    from mypy_boto3_elb.type_defs import InstanceStateTypeDef
    from mypy_boto3_elbv2 import ElasticLoadBalancingv2Client
    from mypy_boto3_elbv2.type_defs import TargetGroupTypeDef, TargetHealthTypeDef

_NOT_FOUND = ("TargetGroupNotFound", "LoadBalancerNotFound")
_SECOND_CALL = 3.0  # Seconds more for the rate limit.
INVALID_TARGET = ("InvalidTarget", "InvalidInstance")


class Balancers:
    """Each method waits for the rate limit until `until`, then raises OutOfTimeError.

    AWS limits reads and writes apart, so they have a bucket each.
    """

    def __init__(self, aws: Aws, reads: RateLimit, writes: RateLimit) -> None:
        self._aws = aws
        self._reads = reads
        self._writes = writes
        # Instances that Classic balancers no longer know, and that fail any call that names them.
        self._invalid: set[str] = set()

    @property
    def _v2(self) -> "ElasticLoadBalancingv2Client":
        client: ElasticLoadBalancingv2Client = self._aws.client("elbv2")
        return client

    @property
    def _classic(self) -> "ElasticLoadBalancingClient":
        client: ElasticLoadBalancingClient = self._aws.client("elb")
        return client

    @property
    def spare_reads(self) -> int:
        return self._reads.available

    def list_target_groups(self) -> list[Balancer]:
        """Those of instances. `ip` groups follow pods, and are found through their bindings."""
        return [
            _target_group(group)
            for page in self._pages("DescribeTargetGroups", self._v2.describe_target_groups)
            for group in page["TargetGroups"]
            if group.get("TargetType", "instance") == "instance"
        ]

    def find_target_group(self, arn_or_name: str, until: float) -> Balancer | None:
        """None if this account has no such group."""
        key = "TargetGroupArns" if arn_or_name.startswith("arn:") else "Names"
        wanted: dict[str, Any] = {key: [arn_or_name]}
        with (
            _unless((*_NOT_FOUND, "ValidationError")),
            self._call("DescribeTargetGroups", self._reads, until),
        ):
            found = self._v2.describe_target_groups(**wanted)["TargetGroups"]
            return next(map(_target_group, found), None)
        return None

    def list_classic(self) -> list[Balancer]:
        return [
            Balancer(
                description["LoadBalancerName"],
                description["LoadBalancerName"],
                "classic",
                description.get("VPCId"),
            )
            for page in self._pages("DescribeLoadBalancers", self._classic.describe_load_balancers)
            for description in page["LoadBalancerDescriptions"]
        ]

    def targets(
        self, balancer: Balancer, leaving: Collection[str], until: float
    ) -> list[TargetState]:
        """Every target that may get traffic. A deleted balancer has none."""
        with _unless(_NOT_FOUND):
            if balancer.kind == "classic":
                return self._classic_targets(balancer.id, leaving, until)
            with self._call("DescribeTargetHealth", self._reads, until):
                reply = self._v2.describe_target_health(TargetGroupArn=balancer.id)
            return [
                TargetState(listed["Target"]["Id"], cast(Target, listed["Target"]), state)
                for listed in reply["TargetHealthDescriptions"]
                if (state := _v2_state(listed["TargetHealth"])) is not TargetHealth.UNUSED
            ]
        return []

    def delay(self, balancer: Balancer, until: float) -> float:
        with _unless(_NOT_FOUND):
            if balancer.kind == "classic":
                with self._call("DescribeLoadBalancerAttributes", self._reads, until):
                    classic = self._classic.describe_load_balancer_attributes(
                        LoadBalancerName=balancer.id
                    )
                draining = classic["LoadBalancerAttributes"].get("ConnectionDraining")
                return draining.get("Timeout", 300) if draining and draining["Enabled"] else 0
            with self._call("DescribeTargetGroupAttributes", self._reads, until):
                reply = self._v2.describe_target_group_attributes(TargetGroupArn=balancer.id)
            values = {attribute["Key"]: attribute["Value"] for attribute in reply["Attributes"]}
            return float(values.get("deregistration_delay.timeout_seconds", 300))
        return 0

    def target_group_tags(self, arn: str, until: float) -> dict[str, str]:
        return self.tags_of_target_groups([arn], until).get(arn, {})

    def tags_of_target_groups(self, arns: Sequence[str], until: float) -> dict[str, dict[str, str]]:
        """The tags of up to 20, by ARN. If one of them was deleted, there are none."""
        with _unless(_NOT_FOUND), self._call("DescribeTags", self._reads, until):
            return {
                group["ResourceArn"]: {tag["Key"]: tag.get("Value", "") for tag in group["Tags"]}
                for group in self._v2.describe_tags(ResourceArns=arns)["TagDescriptions"]
            }
        return {}

    def deregister(self, balancer: Balancer, targets: Sequence[Target], until: float) -> None:
        """Deregisters targets as they were listed. Without its port, AWS ignores a target."""
        with _unless(_NOT_FOUND):
            if balancer.kind == "classic":
                with self._call("DeregisterInstancesFromLoadBalancer", self._writes, until):
                    self._classic.deregister_instances_from_load_balancer(
                        LoadBalancerName=balancer.id,
                        Instances=[{"InstanceId": str(target["Id"])} for target in targets],
                    )
            else:
                with self._call("DeregisterTargets", self._writes, until):
                    self._v2.deregister_targets(
                        TargetGroupArn=balancer.id, Targets=cast(Any, list(targets))
                    )

    def register(self, balancer: Balancer, targets: Sequence[Target], until: float) -> None:
        """Registers targets as they were listed. A balancer that was deleted is no error."""
        with _unless(_NOT_FOUND):
            if balancer.kind == "classic":
                with self._call("RegisterInstancesWithLoadBalancer", self._writes, until):
                    self._classic.register_instances_with_load_balancer(
                        LoadBalancerName=balancer.id,
                        Instances=[{"InstanceId": str(target["Id"])} for target in targets],
                    )
            else:
                with self._call("RegisterTargets", self._writes, until):
                    self._v2.register_targets(
                        TargetGroupArn=balancer.id, Targets=cast(Any, list(targets))
                    )

    def _classic_targets(
        self, name: str, leaving: Collection[str], until: float
    ) -> list[TargetState]:
        registered = self._instance_health(name, [], until)
        states = {listed["InstanceId"]: _classic_state(listed) for listed in registered}
        self._invalid.intersection_update(leaving)
        # One that is draining may be reported only when it is asked for by name.
        unlisted = sorted(set(leaving) - states.keys() - self._invalid)
        # With the first call made, stopping now would waste it.
        for named in self._named_health(name, unlisted, until + _SECOND_CALL):
            if named["State"] == "InService" or _classic_state(named) is TargetHealth.DRAINING:
                states[named["InstanceId"]] = TargetHealth.DRAINING
        return [
            TargetState(instance_id, {"Id": instance_id}, state)
            for instance_id, state in states.items()
            if state is not TargetHealth.UNUSED
        ]

    def _named_health(
        self, name: str, ids: list[str], until: float
    ) -> "list[InstanceStateTypeDef]":
        """Halves the list until it finds each terminated instance, and remembers those."""
        if not ids:
            return []
        with _unless(INVALID_TARGET):
            return self._instance_health(name, ids, until)
        if len(ids) == 1:
            self._invalid.update(ids)
            return []
        half = len(ids) // 2
        return self._named_health(name, ids[:half], until) + self._named_health(
            name, ids[half:], until
        )

    def _instance_health(
        self, name: str, ids: list[str], until: float
    ) -> "list[InstanceStateTypeDef]":
        named: dict[str, Any] = {"Instances": [{"InstanceId": key} for key in ids]} if ids else {}
        with self._call("DescribeInstanceHealth", self._reads, until):
            reply = self._classic.describe_instance_health(LoadBalancerName=name, **named)
        return reply["InstanceStates"]

    def _pages(self, operation: str, describe: Callable[..., Any]) -> Iterator[Any]:
        """The pages of a list.

        Each must pass the rate limit, so botocore's paginator will not do.
        """
        marker: dict[str, str] = {}
        while True:
            with self._call(operation, self._reads, math.inf):
                page = describe(PageSize=400, **marker)
            yield page
            if not page.get("NextMarker"):
                return
            marker = {"Marker": page["NextMarker"]}

    @contextmanager
    def _call(self, operation: str, limit: RateLimit, until: float) -> Iterator[None]:
        limit.take(until)
        try:
            with calling(f"elasticloadbalancing:{operation}"):
                yield
        except ThrottledError:
            limit.back_off(random.uniform(2, 4))
            raise


@contextmanager
def _unless(codes: Collection[str]) -> Iterator[None]:
    """Leaves the block on these error codes."""
    try:
        yield
    except ApiError as error:
        if error.code not in codes:
            raise


def _target_group(group: "TargetGroupTypeDef") -> Balancer:
    return Balancer(
        id=group["TargetGroupArn"],
        name=group["TargetGroupName"],
        kind="alb" if group.get("Protocol") in ("HTTP", "HTTPS") else "nlb",
        vpc_id=group.get("VpcId"),
    )


def _v2_state(health: "TargetHealthTypeDef") -> TargetHealth:
    """The target's state. One that is unhealthy and deregistered says so in its reason."""
    if health.get("Reason") == "Target.DeregistrationInProgress":
        return TargetHealth.DRAINING
    return TargetHealth(health["State"])


def _classic_state(state: "InstanceStateTypeDef") -> TargetHealth:
    description = state.get("Description", "").lower()
    if "deregistration currently in progress" in description:
        return TargetHealth.DRAINING
    if "not currently registered" in description:
        return TargetHealth.UNUSED
    return TargetHealth.HEALTHY if state["State"] == "InService" else TargetHealth.UNHEALTHY
