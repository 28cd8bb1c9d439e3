"""Simulates the Auto Scaling lifecycle on moto's groups: hooks, warm pools and health checks."""

import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from types import SimpleNamespace
from typing import Any

from moto.autoscaling.models import InstanceState
from moto.core.exceptions import ServiceException

from lastcall.clock import Clock
from lastcall_sandbox.aws.account import ZONE
from lastcall_sandbox.aws.activities import Activities
from lastcall_sandbox.aws.balancers import Balancers
from lastcall_sandbox.aws.cloud import Cloud, Params
from lastcall_sandbox.timing import Timers

TERMINATING = "autoscaling:EC2_INSTANCE_TERMINATING"
LAUNCHING = "autoscaling:EC2_INSTANCE_LAUNCHING"
_NEW_ROOT_VOLUME = "AutoScalingGroup"  # As a termination's destination.


@dataclass
class LifecycleAction:
    """A lifecycle action: one hook's hold on one instance."""

    group: str
    hook: str
    instance_id: str
    origin: str
    destination: str
    opened_at: float
    timeout: float
    token: str = field(default_factory=lambda: str(uuid.uuid4()))
    heartbeats: list[float] = field(default_factory=list)
    completions: int = 0  # Calls of CompleteLifecycleAction, also after it has closed.
    closed_at: float | None = None
    closed_by: str = ""  # api, timeout or group
    result: str = ""
    transition: str = TERMINATING

    @property
    def expires_at(self) -> float:
        last = max([self.opened_at, *self.heartbeats[-1:]])
        return min(last + self.timeout, self.opened_at + global_timeout(self.timeout))

    def fields(self) -> dict[str, str]:
        """Returns the `detail` of the action's EventBridge event."""
        keeps_instance = (self.transition, self.destination) == (TERMINATING, _NEW_ROOT_VOLUME)
        return ({"Action": "ReplaceRootVolume"} if keeps_instance else {}) | {
            "LifecycleActionToken": self.token,
            "AutoScalingGroupName": self.group,
            "LifecycleHookName": self.hook,
            "EC2InstanceId": self.instance_id,
            "LifecycleTransition": self.transition,
            "Origin": self.origin,
            "Destination": self.destination,
        }


@dataclass
class Instance:
    """An EC2 instance, and the times at which things happened to it."""

    id: str
    group: str  # Empty for an instance that Karpenter launched.
    node: str  # Its private DNS name, which is also the name of its Node.
    state: Any = field(repr=False)  # moto's InstanceState.
    actions: list[LifecycleAction] = field(default_factory=list)
    leaving_at: float | None = None
    off_at: float | None = None
    joins: bool = True  # Its image makes a working node.
    in_service_at: float | None = None


def global_timeout(heartbeat_timeout: float) -> float:
    """Returns a hook's GlobalTimeout: the longest that heartbeats can hold an instance."""
    return min(48 * 3600, 100 * heartbeat_timeout)


class Groups:
    """Launches and terminates the instances of Auto Scaling groups, through their hooks.

    Each of `listeners` is called with an instance and "on" or "off" when its power changes.
    `on_action` is called with each new lifecycle action.
    """

    def __init__(self, cloud: Cloud, clock: Clock, timers: Timers, balancers: Balancers) -> None:
        self.instances: dict[str, Instance] = {}
        self.listeners: list[Callable[[Instance, str], None]] = []
        self.on_action: Callable[[LifecycleAction], None] = lambda action: None
        self.launch_time = 30.0
        self.join_time = 0.0  # From the end of a launch until the kubelet starts.
        self.health_check_time = 120.0  # Until a group notices an instance that does not run.
        self.image_joins = True  # For the instances that are launched from now on.
        self._cloud = cloud
        self._clock = clock
        self._timers = timers
        self._balancers = balancers
        self._backend = cloud.backend("autoscaling")
        self._pooled: dict[str, Instance] = {}
        self._deleting: set[str] = set()
        self._activities = Activities(clock)
        balancers.is_dead = lambda key: key in self.instances and bool(self.instances[key].off_at)
        for name, stand_in in (
            ("CompleteLifecycleAction", self._complete),
            ("DeleteAutoScalingGroup", self._delete_group),
            ("DeleteLifecycleHook", self._delete_hook),
            ("DescribeLifecycleHooks", self._describe_hooks),
            ("DescribeScalingActivities", self._activities.describe),
            ("DescribeWarmPool", self._describe_warm_pool),
            ("PutLifecycleHook", self._put_hook),
            ("RecordLifecycleActionHeartbeat", self._heartbeat),
            ("SetDesiredCapacity", self._set_desired_capacity),
            ("TerminateInstanceInAutoScalingGroup", self._terminate),
        ):
            cloud.answer("autoscaling", name, stand_in)

    def create(self, name: str, tags: Mapping[str, str]) -> None:
        client = self._cloud.client("autoscaling")
        client.create_launch_configuration(
            LaunchConfigurationName=name, ImageId="ami-0123456789abcdef0", InstanceType="m5.large"
        )
        client.create_auto_scaling_group(
            AutoScalingGroupName=name,
            LaunchConfigurationName=name,
            MinSize=0,
            MaxSize=5000,
            VPCZoneIdentifier=self._cloud.subnet_id,
            Tags=[{"Key": k, "Value": v, "PropagateAtLaunch": True} for k, v in tags.items()],
        )

    def put_hook(
        self, group: str, name: str, timeout: int = 1800, transition: str = TERMINATING
    ) -> None:
        self._cloud.client("autoscaling").put_lifecycle_hook(
            AutoScalingGroupName=group,
            LifecycleHookName=name,
            LifecycleTransition=transition,
            HeartbeatTimeout=timeout,
            DefaultResult="CONTINUE",
        )

    def add(self, group: str, instance_id: str | None = None) -> Instance:
        """Raises the group's desired capacity, and adds an instance that is in service at once."""
        with self._cloud.lock:
            self._group(group).desired_capacity += 1
            return self._launch(group, "InService", instance_id)

    def add_loose(self, tags: Mapping[str, str]) -> Instance:
        """Adds an instance that belongs to no Auto Scaling group."""
        with self._cloud.lock:
            instance = self._run_instance(SimpleNamespace(name=""), "InService")
            self._cloud.backend("ec2").create_tags([instance.id], dict(tags))
            return instance

    def tag(self, group: str, key: str, value: str) -> None:
        tag = {"ResourceId": group, "ResourceType": "auto-scaling-group", "Key": key}
        self._cloud.client("autoscaling").create_or_update_tags(
            Tags=[tag | {"Value": value, "PropagateAtLaunch": False}]
        )

    def launch(self, group: str, instance_id: str | None = None) -> Instance:
        """Launches an instance that takes `launch_time` to boot, and passes the launch hooks.

        The group's desired capacity does not change.
        """
        with self._cloud.lock:
            instance = self._launch(group, "Pending", instance_id)
            self._boot_later(instance, origin="EC2")
            return instance

    def members(self, group: str) -> list[Instance]:
        return [self.instances[state.instance_id] for state in self._group(group).instance_states]

    def desired(self, group: str) -> int:
        return int(self._group(group).desired_capacity)

    def retire(self, instance: Instance) -> None:
        """Terminates an instance that has a replacement already, as an instance refresh does."""
        with self._cloud.lock:
            self._group(instance.group).desired_capacity += 1
            self.terminate(instance, cause="an instance refresh")

    def replace_root_volume(self, instance: Instance) -> None:
        with self._cloud.lock:
            instance.leaving_at = self._clock.now()
            instance.state.lifecycle_state = "ReplacingRootVolume:Wait"
            if not self._open(instance, TERMINATING, "AutoScalingGroup", _NEW_ROOT_VOLUME):
                self._restart(instance)

    def terminate(
        self,
        instance: Instance,
        *,
        replace: bool = False,
        to_pool: bool = False,
        cause: str = "a user request",
    ) -> None:
        """Starts the instance's termination, which the group's hooks may then hold.

        With `replace`, the group launches another instance. With `to_pool`, the instance goes to
        the warm pool.
        """
        with self._cloud.lock:
            self._activities.record_removal(instance.group, instance.id, cause)
            group = self._group(instance.group)
            instance.leaving_at = self._clock.now()
            if replace:
                self.launch(instance.group)
            elif instance.id not in self._pooled:
                group.desired_capacity -= 1
            # The group first leaves the balancers that are attached to it. Only then come hooks.
            instance.state.lifecycle_state = "Terminating"
            wait = 0.0
            for key in (*group.target_group_arns, *group.load_balancer_names):
                pool = self._balancers.pools[key]
                for target in pool.of(instance.id):
                    pool.deregister(instance.id, target.port, by="group")
                    wait = max(wait, pool.delay)
            if wait:
                self._timers.after(wait, lambda: self._open_actions(instance, to_pool))
            else:
                self._open_actions(instance, to_pool)

    def move_to_pool(self, instance: Instance) -> None:
        """Moves the instance to the warm pool, in the state Warmed:Pending:Wait."""
        with self._cloud.lock:
            self._leave_group(instance)
            self._pooled[instance.id] = instance
            instance.state.lifecycle_state = "Warmed:Pending:Wait"

    def power_off(self, instance: Instance, state: str = "terminated") -> None:
        """Stops the instance at once despite any hook, as the EC2 console or Spot does."""
        with self._cloud.lock:
            if instance.off_at is None:
                instance.off_at = self._clock.now()
                self._notify(instance, "off")
            machine = instance.state.instance
            machine._state.name = state
            machine._state.code = 48 if state == "terminated" else 80
            if instance.leaving_at is None:
                self._timers.after(self.health_check_time, lambda: self._check_health(instance))

    def return_to_service(self, instance: Instance) -> None:
        """Starts an instance from the warm pool, and puts it back into its group."""
        with self._cloud.lock:
            del self._pooled[instance.id]
            group = self._group(instance.group)
            machine = instance.state.instance
            group.instance_states.append(instance.state)
            group.desired_capacity += 1
            instance.off_at = instance.leaving_at = None
            machine._state.name = "running"
            machine._state.code = 16
            self._boot(instance, origin="WarmPool")

    def close(self, action: LifecycleAction, result: str, by: str) -> None:
        """Ends a lifecycle action. The instance moves on once all of its actions have ended."""
        with self._cloud.lock:
            if action.closed_at is not None:
                return
            action.closed_at = self._clock.now()
            action.closed_by = by
            action.result = result
            instance = self.instances[action.instance_id]
            others = [other for other in instance.actions if other.closed_at is None]
            if others and result == "ABANDON":
                for other in others:
                    self.close(other, result, by="group")
            elif not others:
                self._move_on(instance, action)

    def _group(self, name: str) -> Any:
        if name not in self._backend.autoscaling_groups:
            raise ServiceException("ValidationError", f"AutoScalingGroup name not found - {name}")
        return self._backend.autoscaling_groups[name]

    def _launch(self, name: str, state: str, instance_id: str | None = None) -> Instance:
        group = self._group(name)
        instance = self._run_instance(group, state, instance_id)
        group.instance_states.append(instance.state)
        return instance

    def _run_instance(self, group: Any, state: str, instance_id: str | None = None) -> Instance:
        machine = (
            self._cloud.backend("ec2")
            .run_instances(
                "ami-0123456789abcdef0",
                1,
                None,
                [],
                instance_type="m5.large",
                is_instance_type_default=False,
                subnet_id=self._cloud.subnet_id,
                placement=ZONE,
            )
            .instances[0]
        )
        machine.id = instance_id or machine.id
        machine.launch_time = datetime.fromtimestamp(self._clock.now(), UTC).replace(tzinfo=None)
        instance_state = InstanceState(machine, state, autoscaling_group=group)
        instance = self.instances[machine.id] = Instance(
            machine.id, group.name, machine.private_dns_name, instance_state
        )
        return instance

    def _boot_later(self, instance: Instance, origin: str) -> None:
        instance.joins = self.image_joins

        def boot() -> None:
            with self._cloud.lock:
                if instance.leaving_at is None:
                    self._boot(instance, origin)

        self._timers.after(self.launch_time, boot)

    def _boot(self, instance: Instance, origin: str) -> None:
        def join() -> None:
            if instance.joins and instance.off_at is None:
                self._notify(instance, "on")

        instance.state.lifecycle_state = "Pending:Wait"
        if not self._open(instance, LAUNCHING, origin, "AutoScalingGroup"):
            self._enter_service(instance)
        if self.join_time:
            self._timers.after(self.join_time, join)
        else:
            join()

    def _enter_service(self, instance: Instance) -> None:
        instance.state.lifecycle_state = "InService"
        instance.in_service_at = self._clock.now()

    def _move_on(self, instance: Instance, action: LifecycleAction) -> None:
        """Moves the instance to its next lifecycle state, after its last action has closed."""
        if action.transition == TERMINATING and action.destination == _NEW_ROOT_VOLUME:
            self._restart(instance)
        elif action.transition == TERMINATING:
            self._proceed(instance, action.destination == "WarmPool")
        elif action.result == "ABANDON":
            self.terminate(instance, replace=True)
        elif instance.id in self._pooled:
            self._proceed(instance, to_pool=True)
        else:
            self._enter_service(instance)

    def _restart(self, instance: Instance) -> None:
        """Reboots the instance with a new root volume. EC2 reports it as running throughout."""
        instance.state.lifecycle_state = "ReplacingRootVolume:Proceed"
        self._notify(instance, "off")
        instance.leaving_at = None
        self._boot_later(instance, origin="AutoScalingGroup")

    def _check_health(self, instance: Instance) -> None:
        with self._cloud.lock:
            is_there = instance.group in self._backend.autoscaling_groups
            if is_there and instance.leaving_at is None and instance.off_at is not None:
                self.terminate(instance, replace=True, cause="an EC2 health check")

    def _open(self, instance: Instance, transition: str, origin: str, destination: str) -> bool:
        """Opens an action for each hook on this transition. Returns whether the group has any."""
        now = self._clock.now()
        actions = [
            LifecycleAction(
                instance.group, hook.name, instance.id, origin, destination, now, timeout
            )
            for hook in self._backend.describe_lifecycle_hooks(instance.group)
            if hook.lifecycle_transition == transition and (timeout := hook.heartbeat_timeout)
        ]
        instance.actions += actions
        for action in actions:
            action.transition = transition
            self._expire_when_due(action)
            self.on_action(action)
        return bool(actions)

    def _open_actions(self, instance: Instance, to_pool: bool) -> None:
        with self._cloud.lock:
            from_pool = instance.id in self._pooled
            instance.state.lifecycle_state = "Terminating:Wait"
            if to_pool:
                self.move_to_pool(instance)
            elif from_pool:
                instance.state.lifecycle_state = "Warmed:Terminating:Wait"
            origin = "WarmPool" if from_pool else "AutoScalingGroup"
            if not self._open(instance, TERMINATING, origin, "WarmPool" if to_pool else "EC2"):
                self._proceed(instance, to_pool)

    def _expire_when_due(self, action: LifecycleAction) -> None:
        left = action.expires_at - self._clock.now()
        if action.closed_at is None and left > 0:
            self._timers.after(left, lambda: self._expire_when_due(action))
        elif action.closed_at is None:
            hook = self._backend.describe_lifecycle_hooks(action.group, [action.hook])[0]
            self.close(action, hook.default_result, by="timeout")

    def _proceed(self, instance: Instance, to_pool: bool) -> None:
        self.power_off(instance, "stopped" if to_pool else "terminated")
        instance.state.lifecycle_state = "Warmed:Stopped" if to_pool else "Terminated"
        if not to_pool:
            self._pooled.pop(instance.id, None)
            self._leave_group(instance)

    def _leave_group(self, instance: Instance) -> None:
        group = self._group(instance.group)
        group.instance_states = [
            state for state in group.instance_states if state is not instance.state
        ]
        if instance.group in self._deleting and not group.instance_states:
            del self._backend.autoscaling_groups[instance.group]

    def _notify(self, instance: Instance, what: str) -> None:
        for listener in self.listeners:
            listener(instance, what)

    def _find_action(self, params: Params, *, completing: bool = False) -> LifecycleAction:
        self._group(params["AutoScalingGroupName"])
        token = params.get("LifecycleActionToken")
        instance_id = params.get("InstanceId")
        actions = [
            action
            for instance in self.instances.values()
            for action in instance.actions
            if (action.token == token if token else action.instance_id == instance_id)
            and (action.group, action.hook)
            == (params["AutoScalingGroupName"], params["LifecycleHookName"])
        ]
        if actions:
            actions[-1].completions += completing
        if not actions or actions[-1].closed_at is not None:
            key = f"token {token}" if token else f"instance ID {instance_id}"
            raise ServiceException(
                "ValidationError", f"No active Lifecycle Action found with {key}"
            )
        return actions[-1]

    def _heartbeat(self, params: Params) -> None:
        self._find_action(params).heartbeats.append(self._clock.now())

    def _complete(self, params: Params) -> None:
        action = self._find_action(params, completing=True)
        self.close(action, params["LifecycleActionResult"], by="api")

    def _terminate(self, params: Params) -> object:
        instance = self.instances.get(params["InstanceId"])
        if instance is None or instance.state.lifecycle_state != "InService":
            raise ServiceException("ValidationError", "The instance is not in service in any group")
        self.terminate(instance, replace=not params["ShouldDecrementDesiredCapacity"])
        description = f"Terminating EC2 instance: {instance.id}"
        return {"Activity": {"AutoScalingGroupName": instance.group, "Description": description}}

    def _set_desired_capacity(self, params: Params) -> None:
        name = params["AutoScalingGroupName"]
        wanted = int(params["DesiredCapacity"])
        staying = [instance for instance in self.members(name) if instance.leaving_at is None]
        for instance in staying[: max(0, len(staying) - wanted)]:
            self.terminate(instance, cause="a difference between desired and actual capacity")
        for _ in range(wanted - len(staying)):
            self.launch(name)
        self._group(name).desired_capacity = wanted

    def _delete_group(self, params: Params) -> None:
        """Deletes a group whose instances are all leaving. ForceDelete discards open actions."""
        name = params["AutoScalingGroupName"]
        members = self.members(name)
        if not params.get("ForceDelete") and any(
            instance.leaving_at is None for instance in members
        ):
            raise ServiceException("ResourceInUse", "The group still has instances")
        self._deleting.add(name)
        if not members:
            del self._backend.autoscaling_groups[name]
        if not params.get("ForceDelete"):
            return
        for instance in members:
            for action in instance.actions:
                if action.closed_at is None:
                    action.closed_at = self._clock.now()
                    action.closed_by = "group"
            self._proceed(instance, to_pool=False)

    def _put_hook(self, params: Params) -> None:
        """Creates a hook and keeps its NotificationMetadata, which moto would drop."""
        hook = self._backend.create_lifecycle_hook(
            params["LifecycleHookName"],
            params["AutoScalingGroupName"],
            params.get("LifecycleTransition"),
            int(params.get("HeartbeatTimeout", 3600)),
            params.get("DefaultResult"),
        )
        hook.metadata = params.get("NotificationMetadata")

    def _delete_hook(self, params: Params) -> None:
        """Deletes a hook. Its open launches are abandoned, and its open terminations continue."""
        group = params["AutoScalingGroupName"]
        name = params["LifecycleHookName"]
        if not self._backend.describe_lifecycle_hooks(group, [name]):
            text = f"No Lifecycle Hook found with name '{name}' for group '{group}'"
            raise ServiceException("ValidationError", text)
        self._backend.delete_lifecycle_hook(group, name)
        for instance in list(self.instances.values()):
            for action in list(instance.actions):
                if (action.group, action.hook) == (group, name):
                    result = "ABANDON" if action.transition == LAUNCHING else "CONTINUE"
                    self.close(action, result, by="group")

    def _describe_hooks(self, params: Params) -> object:
        name = self._group(params["AutoScalingGroupName"]).name
        hooks = self._backend.describe_lifecycle_hooks(name, params.get("LifecycleHookNames"))
        return {
            "LifecycleHooks": [
                {
                    "LifecycleHookName": hook.name,
                    "AutoScalingGroupName": name,
                    "LifecycleTransition": hook.lifecycle_transition,
                    "HeartbeatTimeout": hook.heartbeat_timeout,
                    "GlobalTimeout": global_timeout(hook.heartbeat_timeout),
                    "DefaultResult": hook.default_result,
                    "NotificationMetadata": getattr(hook, "metadata", None),
                }
                for hook in hooks
            ]
        }

    def _describe_warm_pool(self, params: Params) -> object:
        group = self._group(params["AutoScalingGroupName"])
        pooled = [
            instance.state for instance in self._pooled.values() if instance.group == group.name
        ]
        return {"WarmPoolConfiguration": group.warm_pool, "Instances": pooled}
