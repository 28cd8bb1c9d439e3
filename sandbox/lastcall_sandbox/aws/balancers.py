"""Simulates load balancer targets: by id and port, with health checks and a `draining` state."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from moto.core.exceptions import ServiceException

from lastcall.clock import Clock
from lastcall_sandbox.aws.cloud import Cloud, Params

_DELAY = "deregistration_delay.timeout_seconds"


@dataclass
class PoolTarget:
    """One instance or pod address that is, or was, registered on one port."""

    instance_id: str  # Or a pod's address.
    port: int
    health: str
    changing_since: float | None = None  # Since when the checks disagree with `health`.
    deregistered_at: float | None = None
    deregistered_by: str = ""
    connections: int = 0
    idle_at: float = 0.0

    @property
    def leaving(self) -> bool:
        return self.deregistered_at is not None


@dataclass
class Pool:
    """The targets of one target group or Classic load balancer."""

    clock: Clock = field(repr=False)
    id: str
    name: str
    kind: str
    port: int
    delay: float
    nlb_lag: float = 0.0  # For how long a deregistered target still gets new flows.
    check_time: float = 20.0  # How long health checks take to notice a change.
    targets: dict[tuple[str, int], PoolTarget] = field(default_factory=dict)

    def register(self, instance_id: str, port: int, *, healthy: bool = False) -> None:
        known = self.targets.get((instance_id, port))
        if known is None or known.leaving:
            health = "healthy" if healthy else "initial"
            self.targets[instance_id, port] = PoolTarget(instance_id, port, health)

    def deregister(self, instance_id: str, port: int, by: str) -> None:
        """Deregisters a target. As on AWS, nothing happens if it is not registered on this port."""
        target = self.targets.get((instance_id, port))
        if target is not None and not target.leaving:
            target.deregistered_at = self.clock.now()
            target.deregistered_by = by

    def of(self, instance_id: str) -> list[PoolTarget]:
        """Returns the targets of an instance or pod address, deregistered ones included."""
        return [
            target for target in list(self.targets.values()) if target.instance_id == instance_id
        ]

    def unused_at(self, target: PoolTarget) -> float:
        """Returns when the target finishes draining, or infinity if it is still registered."""
        if target.deregistered_at is None:
            return math.inf
        end = target.deregistered_at + self.delay
        if self.kind == "classic" and not target.connections:
            return min(end, max(target.deregistered_at, target.idle_at))
        return end

    def quiet_at(self, target: PoolTarget) -> float:
        """Returns the time from which the target gets no traffic, so its instance can stop."""
        return max(self.unused_at(target), (target.deregistered_at or 0) + self.nlb_lag)

    def cuts_flows_of(self, target: PoolTarget, *, was_healthy: bool) -> bool:
        """Whether the load balancer now closes the target's open connections.

        An ALB or a Classic load balancer closes them when the deregistration delay ends. An NLB
        lets them outlive the delay, but resets them if the target turns unhealthy.
        """
        if self.kind in ("nlb", "ip"):
            return was_healthy and target.health == "unhealthy" and not target.leaving
        return self.clock.now() >= (target.deregistered_at or math.inf) + self.delay

    def listed(self) -> list[PoolTarget]:
        """Returns the targets that DescribeTargetHealth shows now: registered or draining."""
        now = self.clock.now()
        return [target for target in list(self.targets.values()) if now < self.unused_at(target)]

    def taking_new_flows(self) -> list[PoolTarget]:
        """Returns the targets to which the load balancer would send a new connection now."""
        now = self.clock.now()
        known = [
            target
            for target in list(self.targets.values())
            if target.deregistered_at is None or now < target.deregistered_at + self.nlb_lag
        ]
        healthy = [target for target in known if target.health == "healthy"]
        # With no healthy target, ALB and NLB fail open.
        return healthy if healthy or self.kind == "classic" else known


class Balancers:
    """Answers the ELB calls that register, deregister and describe targets."""

    def __init__(self, cloud: Cloud, clock: Clock) -> None:
        self.pools: dict[str, Pool] = {}
        self.is_dead: Callable[[str], bool] = lambda instance_id: False
        self._cloud = cloud
        self._clock = clock
        cloud.answer("elbv2", "RegisterTargets", self._register_targets)
        cloud.answer("elbv2", "DeregisterTargets", self._deregister_targets)
        cloud.answer("elbv2", "DescribeTargetHealth", self._describe_target_health)
        cloud.answer("elb", "DeregisterInstancesFromLoadBalancer", self._deregister_instances)
        cloud.answer("elb", "RegisterInstancesWithLoadBalancer", self._register_instances)
        cloud.answer("elb", "DescribeInstanceHealth", self._describe_instance_health)

    def create(
        self,
        name: str,
        kind: str,
        port: int,
        delay: float,
        tags: Mapping[str, str],
        vpc_id: str | None = None,
    ) -> Pool:
        """Creates a target group or a Classic load balancer in moto, and returns its targets.

        `kind` is nlb, alb or classic for instance targets, and ip or alb-ip for pod addresses.
        """
        tagged = {"Tags": [{"Key": k, "Value": v} for k, v in tags.items()]} if tags else {}
        if kind == "classic":
            key = name
            elb = self._cloud.client("elb")
            listener = {"Protocol": "TCP", "LoadBalancerPort": 80, "InstancePort": port}
            elb.create_load_balancer(
                LoadBalancerName=name,
                Listeners=[listener],
                Subnets=[self._cloud.subnet_id],
                **tagged,
            )
            draining = {"Enabled": delay > 0, "Timeout": int(delay) or 300}
            elb.modify_load_balancer_attributes(
                LoadBalancerName=name, LoadBalancerAttributes={"ConnectionDraining": draining}
            )
        else:
            elbv2 = self._cloud.client("elbv2")
            key = elbv2.create_target_group(
                Name=name,
                Protocol="HTTP" if kind.startswith("alb") else "TCP",
                Port=80,  # Controllers give each target its own port instead.
                VpcId=vpc_id or self._cloud.vpc_id,
                TargetType="ip" if kind.endswith("ip") else "instance",
                **tagged,
            )["TargetGroups"][0]["TargetGroupArn"]
            attributes = [{"Key": _DELAY, "Value": str(int(delay))}]
            elbv2.modify_target_group_attributes(TargetGroupArn=key, Attributes=attributes)
        self.pools[key] = Pool(self._clock, key, name, kind, port, delay)
        return self.pools[key]

    def adopt(self, arn: str, kind: str, port: int, delay: int) -> Pool:
        """Starts to keep the targets of a target group that exists in moto already."""
        with self._cloud.lock:
            group = self._cloud.backend("elbv2").target_groups[arn]
            group.attributes[_DELAY] = str(delay)
            self.pools[arn] = Pool(self._clock, arn, group.name, kind, port, delay)
        return self.pools[arn]

    def check_health(self, passes: Callable[[PoolTarget], bool]) -> None:
        """Runs one round of health checks. A change shows after the pool's `check_time`."""
        now = self._clock.now()
        for pool in list(self.pools.values()):
            for target in list(pool.targets.values()):
                health = "healthy" if passes(target) else "unhealthy"
                # A target that is deregistered before its first checks never goes into service.
                if health == target.health or (target.leaving and target.health == "initial"):
                    target.changing_since = None
                elif target.changing_since is None:
                    target.changing_since = now
                elif now >= target.changing_since + pool.check_time:
                    target.health = health
                    target.changing_since = None

    def _group(self, params: Params) -> tuple[Pool, list[tuple[str, int]]]:
        """Returns a call's pool, new if a user made the group, and the targets that it names."""
        arn = params["TargetGroupArn"]
        group = self._cloud.backend("elbv2").target_groups.get(arn)
        if group is None:
            raise ServiceException("TargetGroupNotFound", "One or more target groups not found")
        kind = "alb" if group.protocol.startswith("HTTP") else "nlb"
        pool = self.pools.setdefault(arn, Pool(self._clock, arn, group.name, kind, group.port, 0))
        pool.delay = float(group.attributes[_DELAY])
        named = [
            (target["Id"], int(target.get("Port", group.port)))
            for target in params.get("Targets", [])
        ]
        return pool, named

    def _register_targets(self, params: Params) -> None:
        pool, named = self._group(params)
        for instance_id, port in named:
            pool.register(instance_id, port)

    def _deregister_targets(self, params: Params) -> None:
        pool, named = self._group(params)
        for instance_id, port in named:
            pool.deregister(instance_id, port, by="api")

    def _describe_target_health(self, params: Params) -> object:
        pool, named = self._group(params)
        listed = {(target.instance_id, target.port): target for target in pool.listed()}
        return {
            "TargetHealthDescriptions": [
                {
                    "Target": {"Id": key[0], "Port": key[1]},
                    "TargetHealth": self._target_health(pool, listed.get(key)),
                }
                for key in named or listed
            ]
        }

    def _target_health(self, pool: Pool, target: PoolTarget | None) -> dict[str, str]:
        if target is None:
            return {"State": "unused", "Reason": "Target.NotRegistered"}
        if target.leaving:
            is_failing = pool.kind in ("nlb", "ip") and target.health == "unhealthy"
            state = "unhealthy.draining" if is_failing else "draining"
            return {"State": state, "Reason": "Target.DeregistrationInProgress"}
        if self.is_dead(target.instance_id):
            return {"State": "unused", "Reason": "Target.InvalidState"}
        return {"State": target.health}

    def _classic(self, params: Params) -> tuple[Pool, list[str]]:
        name = params["LoadBalancerName"]
        if name not in self._cloud.backend("elb").load_balancers or name not in self.pools:
            raise ServiceException(
                "LoadBalancerNotFound", f"There is no Load Balancer named {name}"
            )
        named = [instance["InstanceId"] for instance in params.get("Instances", [])]
        if dead := next(filter(self.is_dead, named), None):
            raise ServiceException("InvalidInstance", f"Could not find EC2 instance {dead}.")
        return self.pools[name], named

    def _register_instances(self, params: Params) -> object:
        pool, named = self._classic(params)
        for instance_id in named:
            pool.register(instance_id, pool.port)
        return {"Instances": [{"InstanceId": target.instance_id} for target in pool.listed()]}

    def _deregister_instances(self, params: Params) -> object:
        pool, named = self._classic(params)
        for instance_id in named:
            pool.deregister(instance_id, pool.port, by="api")
        staying = [target for target in pool.listed() if not target.leaving]
        return {"Instances": [{"InstanceId": target.instance_id} for target in staying]}

    def _describe_instance_health(self, params: Params) -> object:
        pool, named = self._classic(params)
        listed = {target.instance_id: target for target in pool.listed()}
        ids = named or [key for key, target in listed.items() if not target.leaving]
        return {"InstanceStates": [_instance_state(key, listed.get(key)) for key in ids]}


def _instance_state(instance_id: str, target: PoolTarget | None) -> dict[str, Any]:
    if target is None:
        state = "OutOfService"
        text = "Instance is not currently registered with the LoadBalancer."
    elif target.leaving:
        state = "InService"
        text = "Instance deregistration currently in progress."
    elif target.health == "healthy":
        state = "InService"
        text = "N/A"
    else:
        state = "OutOfService"
        text = "Instance has failed the health checks."
    return {"InstanceId": instance_id, "State": state, "Description": text}
