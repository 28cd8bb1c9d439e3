"""Elastic Load Balancing: target groups and Classic load balancers, behind one interface."""

import math
import random
from collections.abc import Collection, Iterator, Sequence

from lastcall.aws.rate import RateLimit
from lastcall.aws.session import Aws, call, tags_of
from lastcall.clock import Clock
from lastcall.drain.model.observed import Balancer, TargetHealth, TargetState
from lastcall.drain.model.words import Target
from lastcall.errors import ThrottledError, suppress_codes
from lastcall.type_aliases import Json

INVALID_TARGET = ("InvalidTarget", "InvalidInstance")
_NOT_FOUND = ("TargetGroupNotFound", "LoadBalancerNotFound")
_SECOND_CALL = 3.0  # Seconds more for the rate limit.


class Balancers:
    """The calls to target groups and Classic load balancers, within lastcall's rate limit.

    Each method waits for the rate limit until `until`, and then raises OutOfTimeError.
    """

    def __init__(self, aws: Aws, clock: Clock, per_second: float, burst: int) -> None:
        self._aws = aws
        self.reads = RateLimit(clock, per_second, burst)
        # AWS limits writes apart from reads, and allows fewer at once: about 20, against 40.
        self._writes = RateLimit(clock, per_second, burst * 2 // 3)
        # Instances that Classic load balancers no longer know. They fail any call that names them.
        self._invalid: set[str] = set()

    def list_target_groups(self) -> list[Balancer]:
        """Lists the target groups of instance targets.

        The `ip` target groups of pods are found through their TargetGroupBindings instead.
        """
        return [
            _target_group(group)
            for group in self._list("elbv2:DescribeTargetGroups", "TargetGroups")
            if group.get("TargetType", "instance") == "instance"
        ]

    def list_classic(self) -> list[Balancer]:
        return [
            Balancer(name := classic["LoadBalancerName"], name, "classic", classic.get("VPCId"))
            for classic in self._list("elb:DescribeLoadBalancers", "LoadBalancerDescriptions")
        ]

    def find_target_group(self, arn_or_name: str, until: float) -> Balancer | None:
        """The target group with this ARN or name, or None if the account has no such group."""
        key = "TargetGroupArns" if arn_or_name.startswith("arn:") else "Names"
        with suppress_codes(*_NOT_FOUND, "ValidationError"):
            reply = self._call("elbv2:DescribeTargetGroups", until, **{key: [arn_or_name]})
            return next(map(_target_group, reply["TargetGroups"]), None)
        return None

    def targets(
        self, balancer: Balancer, leaving: Collection[str], until: float
    ) -> list[TargetState]:
        """Every target of the balancer that may get traffic. A deleted balancer has none."""
        with suppress_codes(*_NOT_FOUND):
            if balancer.kind == "classic":
                return self._classic_targets(balancer.id, leaving, until)
            reply = self._call("elbv2:DescribeTargetHealth", until, TargetGroupArn=balancer.id)
            return [
                TargetState(listed["Target"]["Id"], listed["Target"], state)
                for listed in reply["TargetHealthDescriptions"]
                if (state := _v2_state(listed["TargetHealth"])) is not TargetHealth.UNUSED
            ]
        return []

    def delay(self, balancer: Balancer, until: float) -> float:
        """A target group's deregistration delay, or a Classic balancer's connection draining."""
        with suppress_codes(*_NOT_FOUND):
            if balancer.kind == "classic":
                action = "elb:DescribeLoadBalancerAttributes"
                reply = self._call(action, until, LoadBalancerName=balancer.id)
                draining = reply["LoadBalancerAttributes"].get("ConnectionDraining", {})
                return float(draining.get("Timeout", 300)) if draining.get("Enabled") else 0
            action = "elbv2:DescribeTargetGroupAttributes"
            values = tags_of(self._call(action, until, TargetGroupArn=balancer.id), "Attributes")
            return float(values.get("deregistration_delay.timeout_seconds", 300))
        return 0

    def tags(self, arns: Sequence[str], until: float) -> dict[str, dict[str, str]]:
        """The tags of up to 20 target groups, by ARN. Empty if one of the groups was deleted."""
        with suppress_codes(*_NOT_FOUND):
            reply = self._call("elbv2:DescribeTags", until, ResourceArns=arns)
            return {group["ResourceArn"]: tags_of(group) for group in reply["TagDescriptions"]}
        return {}

    def deregister(self, balancer: Balancer, targets: Sequence[Target], until: float) -> None:
        """Deregisters targets as they were listed, because AWS ignores one without its port."""
        classic = "elb:DeregisterInstancesFromLoadBalancer"
        self._write("elbv2:DeregisterTargets", classic, balancer, targets, until)

    def register(self, balancer: Balancer, targets: Sequence[Target], until: float) -> None:
        """Registers targets again, with the ports and zones that they had before."""
        classic = "elb:RegisterInstancesWithLoadBalancer"
        self._write("elbv2:RegisterTargets", classic, balancer, targets, until)

    def _write(
        self, v2: str, classic: str, balancer: Balancer, targets: Sequence[Target], until: float
    ) -> None:
        """Makes the call that fits the balancer's kind. A deleted balancer is not an error."""
        with suppress_codes(*_NOT_FOUND):
            if balancer.kind == "classic":
                instances = [{"InstanceId": target["Id"]} for target in targets]
                self._call(classic, until, LoadBalancerName=balancer.id, Instances=instances)
            else:
                self._call(v2, until, TargetGroupArn=balancer.id, Targets=list(targets))

    def _classic_targets(
        self, name: str, leaving: Collection[str], until: float
    ) -> list[TargetState]:
        registered = self._instance_health(name, until)
        states = {listed["InstanceId"]: _classic_state(listed) for listed in registered}
        self._invalid.intersection_update(leaving)
        # An instance that is draining may be reported only when it is asked for by name.
        unlisted = sorted(set(leaving) - states.keys() - self._invalid)
        # With the first call made, stopping now would waste that call.
        for named in self._health_by_name(name, unlisted, until + _SECOND_CALL):
            if named["State"] == "InService" or _classic_state(named) is TargetHealth.DRAINING:
                states[named["InstanceId"]] = TargetHealth.DRAINING
        return [
            TargetState(instance_id, {"Id": instance_id}, state)
            for instance_id, state in states.items()
            if state is not TargetHealth.UNUSED
        ]

    def _health_by_name(self, name: str, ids: list[str], until: float) -> list[Json]:
        """The instances' states in a Classic load balancer.

        One terminated instance fails the whole call. So the list is halved until each terminated
        instance is found, and those are left out from then on.
        """
        if not ids:
            return []
        with suppress_codes(*INVALID_TARGET):
            return self._instance_health(name, until, Instances=[{"InstanceId": i} for i in ids])
        if len(ids) == 1:
            self._invalid.update(ids)
            return []
        halves = ids[: len(ids) // 2], ids[len(ids) // 2 :]
        return [state for half in halves for state in self._health_by_name(name, half, until)]

    def _instance_health(self, name: str, until: float, **params: object) -> list[Json]:
        reply = self._call("elb:DescribeInstanceHealth", until, LoadBalancerName=name, **params)
        return list(reply["InstanceStates"])

    def _list(self, action: str, key: str, **marker: str) -> Iterator[Json]:
        """The items of a list. Each page must pass the rate limit, so no paginator will do."""
        page = self._call(action, math.inf, PageSize=400, **marker)
        yield from page[key]
        if page.get("NextMarker"):
            yield from self._list(action, key, Marker=page["NextMarker"])

    def _call(self, action: str, until: float, **params: object) -> Json:
        limit = self.reads if ":Describe" in action else self._writes
        limit.take(until)
        try:
            return call(self._aws, action, **params)
        except ThrottledError:
            limit.back_off(random.uniform(2, 4))
            raise


def _target_group(group: Json) -> Balancer:
    return Balancer(
        id=group["TargetGroupArn"],
        name=group["TargetGroupName"],
        kind="alb" if group.get("Protocol") in ("HTTP", "HTTPS") else "nlb",
        vpc_id=group.get("VpcId"),
    )


def _v2_state(health: Json) -> TargetHealth:
    """A target's state. An unhealthy target that is deregistered says so only in its reason."""
    if health.get("Reason") == "Target.DeregistrationInProgress":
        return TargetHealth.DRAINING
    return TargetHealth(health["State"])


def _classic_state(state: Json) -> TargetHealth:
    description = state.get("Description", "").lower()
    if "deregistration currently in progress" in description:
        return TargetHealth.DRAINING
    if "not currently registered" in description:
        return TargetHealth.UNUSED
    return TargetHealth.HEALTHY if state["State"] == "InService" else TargetHealth.UNHEALTHY
