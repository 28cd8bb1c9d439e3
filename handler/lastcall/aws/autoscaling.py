"""Auto Scaling: the cluster's groups, and our lifecycle actions."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from lastcall.aws.session import Aws, calling, chunks
from lastcall.drain.observed import Group, HookSettings
from lastcall.drain.opening import ownership_tags, owns
from lastcall.errors import ApiError
from lastcall.events import TERMINATING

if TYPE_CHECKING:
    from mypy_boto3_autoscaling import AutoScalingClient
    from mypy_boto3_autoscaling.type_defs import AutoScalingGroupTypeDef


class AutoScaling:
    def __init__(self, aws: Aws) -> None:
        self._aws = aws

    @property
    def _client(self) -> "AutoScalingClient":
        client: AutoScalingClient = self._aws.client("autoscaling")
        return client

    def groups_of(self, cluster: str) -> dict[str, Group]:
        with calling("autoscaling:DescribeAutoScalingGroups"):
            pages = self._client.get_paginator("describe_auto_scaling_groups").paginate(
                Filters=[{"Name": "tag-key", "Values": list(ownership_tags(cluster))}],
                PaginationConfig={"PageSize": 100},
            )
            groups = [_group(each) for page in pages for each in page["AutoScalingGroups"]]
        return {group.name: group for group in groups if owns(cluster, group)}

    def warm_pool_states(self, group: str) -> dict[str, str]:
        with calling("autoscaling:DescribeWarmPool"):
            pages = self._client.get_paginator("describe_warm_pool").paginate(
                AutoScalingGroupName=group
            )
            return {
                each["InstanceId"]: each["LifecycleState"]
                for page in pages
                for each in page.get("Instances", [])
            }

    def states(self, instance_ids: Sequence[str]) -> dict[str, str]:
        """Lifecycle states. An instance that is in no group is left out."""
        states: dict[str, str] = {}
        for some in chunks(instance_ids, 50):
            with calling("autoscaling:DescribeAutoScalingInstances"):
                reply = self._client.describe_auto_scaling_instances(InstanceIds=some)
            for each in reply["AutoScalingInstances"]:
                states[each["InstanceId"]] = each["LifecycleState"]
        return states

    def termination_hook(self, group: str, name: str) -> HookSettings | None:
        with calling("autoscaling:DescribeLifecycleHooks"):
            reply = self._client.describe_lifecycle_hooks(
                AutoScalingGroupName=group, LifecycleHookNames=[name]
            )
        for hook in reply["LifecycleHooks"]:
            if hook.get("LifecycleTransition") == TERMINATING:
                timeout = hook.get("HeartbeatTimeout", 3600)
                longest = hook.get("GlobalTimeout") or min(48 * 3600, 100 * timeout)
                return HookSettings(timeout, longest)
        return None

    def heartbeat(self, group: str, hook: str, instance_id: str) -> bool:
        """Returns whether the action is open."""
        try:
            with calling("autoscaling:RecordLifecycleActionHeartbeat"):
                self._client.record_lifecycle_action_heartbeat(
                    AutoScalingGroupName=group, LifecycleHookName=hook, InstanceId=instance_id
                )
        except ApiError as error:
            self._raise_unless_closed(error, instance_id)
            return False
        return True

    def complete(self, group: str, hook: str, instance_id: str, result: str) -> None:
        """An action that is already closed is no error: it may be our own earlier call."""
        try:
            with calling("autoscaling:CompleteLifecycleAction"):
                self._client.complete_lifecycle_action(
                    AutoScalingGroupName=group,
                    LifecycleHookName=hook,
                    InstanceId=instance_id,
                    LifecycleActionResult=result,
                )
        except ApiError as error:
            self._raise_unless_closed(error, instance_id)

    def _raise_unless_closed(self, error: ApiError, instance_id: str) -> None:
        if error.code == "ValidationError" and "No active Lifecycle Action" in error.cause:
            return
        # A deleted group gives other messages, or a denial, as its tags went with it. Only a
        # successful look-up shows that the instance has left.
        suspect = error.code in ("ValidationError", "AccessDenied")
        if not suspect or instance_id in self.states([instance_id]):
            raise error


def _group(group: "AutoScalingGroupTypeDef") -> Group:
    return Group(
        name=group["AutoScalingGroupName"],
        tags={tag.get("Key", ""): tag.get("Value", "") for tag in group.get("Tags", [])},
        desired=group["DesiredCapacity"],
        states={each["InstanceId"]: each["LifecycleState"] for each in group.get("Instances", [])},
        balancers=(*group.get("TargetGroupARNs", []), *group.get("LoadBalancerNames", [])),
        has_warm_pool=bool(group.get("WarmPoolConfiguration")),
    )
