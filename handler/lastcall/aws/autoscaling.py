"""Auto Scaling: the cluster's groups, and our lifecycle actions."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from lastcall.aws.session import Aws, calling, chunks
from lastcall.drain.groups.fleet import ownership_tags, owns
from lastcall.drain.model.observed import Group, HookSettings, Refresh
from lastcall.errors import ApiError, DeniedError, ThrottledError, UnreachableError
from lastcall.events import LAUNCHING, TERMINATING

if TYPE_CHECKING:
    from mypy_boto3_autoscaling import AutoScalingClient
    from mypy_boto3_autoscaling.type_defs import (
        AutoScalingGroupTypeDef,
        AutoScalingInstanceDetailsTypeDef,
        InstanceRefreshTypeDef,
    )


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
            groups = [_group(group) for page in pages for group in page["AutoScalingGroups"]]
        return {group.name: group for group in groups if owns(cluster, group)}

    def groups_named(self, names: Sequence[str]) -> dict[str, Group]:
        """Those of the groups that exist, whichever cluster they belong to."""
        with calling("autoscaling:DescribeAutoScalingGroups"):
            return {
                group["AutoScalingGroupName"]: _group(group)
                for some in chunks(names, 50)
                for page in self._client.get_paginator("describe_auto_scaling_groups").paginate(
                    AutoScalingGroupNames=some
                )
                for group in page["AutoScalingGroups"]
            }

    def warm_pool_states(self, group: str) -> dict[str, str]:
        with calling("autoscaling:DescribeWarmPool"):
            pages = self._client.get_paginator("describe_warm_pool").paginate(
                AutoScalingGroupName=group
            )
            return {
                instance["InstanceId"]: instance["LifecycleState"]
                for page in pages
                for instance in page.get("Instances", [])
            }

    def states(self, instance_ids: Sequence[str]) -> dict[str, str]:
        """Lifecycle states. An instance that is in no group is left out."""
        members = self.members(instance_ids)
        return {member["InstanceId"]: member["LifecycleState"] for member in members}

    def members(self, instance_ids: Sequence[str]) -> "list[AutoScalingInstanceDetailsTypeDef]":
        with calling("autoscaling:DescribeAutoScalingInstances"):
            return [
                member
                for some in chunks(instance_ids, 50)
                for page in self._client.get_paginator("describe_auto_scaling_instances").paginate(
                    InstanceIds=some, PaginationConfig={"PageSize": 50}
                )
                for member in page["AutoScalingInstances"]
            ]

    def termination_hook(self, group: str, name: str) -> HookSettings | None:
        return self._hook(group, name, TERMINATING)

    def launch_hook(self, group: str, name: str) -> HookSettings | None:
        return self._hook(group, name, LAUNCHING)

    def refresh_under_way(self, group: str) -> Refresh | None:
        with calling("autoscaling:DescribeInstanceRefreshes"):
            reply = self._client.describe_instance_refreshes(
                AutoScalingGroupName=group, MaxRecords=1
            )
        return next(map(_refresh, reply["InstanceRefreshes"]), None)  # The newest comes first.

    def terminate(self, instance_id: str, *, decrement: bool) -> None:
        """Terminates the instance. Only the command line may: the function's role cannot."""
        with calling("autoscaling:TerminateInstanceInAutoScalingGroup"):
            self._client.terminate_instance_in_auto_scaling_group(
                InstanceId=instance_id, ShouldDecrementDesiredCapacity=decrement
            )

    def _hook(self, group: str, name: str, transition: str) -> HookSettings | None:
        with calling("autoscaling:DescribeLifecycleHooks"):
            reply = self._client.describe_lifecycle_hooks(
                AutoScalingGroupName=group, LifecycleHookNames=[name]
            )
        for hook in reply["LifecycleHooks"]:
            if hook.get("LifecycleTransition") == transition:
                timeout = hook.get("HeartbeatTimeout", 3600)
                longest = hook.get("GlobalTimeout") or min(48 * 3600, 100 * timeout)
                return HookSettings(timeout, longest)
        return None

    def heartbeat(self, group: str, hook: str, instance_id: str) -> bool:
        """Sends a heartbeat, and returns whether the action is open."""
        try:
            self._send_heartbeat(group, hook, instance_id)
        except ApiError as error:
            self._raise_unless_closed(error, instance_id)
            return False
        return True

    def answer_to_heartbeat(self, group: str, hook: str, instance_id: str) -> tuple[str, str]:
        """For the drill: the code and the text of AWS's refusal. Both are empty if it accepts."""
        try:
            self._send_heartbeat(group, hook, instance_id)
        except (DeniedError, ThrottledError, UnreachableError):
            raise
        except ApiError as error:
            return error.code, error.cause
        return "", ""

    def _send_heartbeat(self, group: str, hook: str, instance_id: str) -> None:
        with calling("autoscaling:RecordLifecycleActionHeartbeat"):
            self._client.record_lifecycle_action_heartbeat(
                AutoScalingGroupName=group, LifecycleHookName=hook, InstanceId=instance_id
            )

    def complete(self, group: str, hook: str, instance_id: str, result: str) -> None:
        """Closes the action. One that is closed already is no error: that may have been us."""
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
        if says_closed(error.code, error.cause):
            return
        # A deleted group gives other messages, or a denial, as its tags went with it. Only a
        # successful look-up shows that the instance has left.
        suspect = error.code in ("ValidationError", "AccessDenied")
        if not suspect or instance_id in self.states([instance_id]):
            raise error


def says_closed(code: str, text: str) -> bool:
    """Whether the error means a closed action. AWS does not document it, so the drill checks."""
    return code == "ValidationError" and "No active Lifecycle Action" in text


def _group(group: "AutoScalingGroupTypeDef") -> Group:
    members = group.get("Instances", [])
    versions = {
        (
            member.get("LaunchConfigurationName"),
            str(member.get("LaunchTemplate")),
            member.get("ImageId"),
        )
        for member in members
    }
    return Group(
        name=group["AutoScalingGroupName"],
        tags={tag.get("Key", ""): tag.get("Value", "") for tag in group.get("Tags", [])},
        desired=group["DesiredCapacity"],
        states={member["InstanceId"]: member["LifecycleState"] for member in members},
        balancers=(*group.get("TargetGroupARNs", []), *group.get("LoadBalancerNames", [])),
        has_warm_pool=bool(group.get("WarmPoolConfiguration")),
        weights=_weights(group),
        versions=len(versions),
        protected=frozenset(
            member["InstanceId"] for member in members if member.get("ProtectedFromScaleIn")
        ),
    )


def _refresh(refresh: "InstanceRefreshTypeDef") -> Refresh | None:
    status = refresh.get("Status")
    if status not in ("Pending", "InProgress", "RollbackInProgress"):
        return None
    began = refresh["StartTime"].timestamp() if "StartTime" in refresh else math.inf
    after, before = 0.0, began
    if status == "RollbackInProgress":  # Which replaces what the refresh has launched.
        rolled_back = refresh.get("RollbackDetails", {}).get("RollbackStartTime")
        after, before = began, rolled_back.timestamp() if rolled_back else began
    return Refresh(
        f"{refresh['InstanceRefreshId']}{' rollback' * (status == 'RollbackInProgress')}",
        after,
        before,
        keeps_instances=refresh.get("Strategy") == "ReplaceRootVolume",
        skips_protected=refresh.get("Preferences", {}).get("ScaleInProtectedInstances") == "Ignore",
    )


def _weights(group: "AutoScalingGroupTypeDef") -> dict[str, int] | None:
    """What each instance counts for, where the capacity is in units, vCPUs or memory."""
    weights = {
        member["InstanceId"]: int(member["WeightedCapacity"])
        for member in group.get("Instances", [])
        if member.get("WeightedCapacity", "").isdecimal()
    }
    return weights if weights or group.get("DesiredCapacityType", "units") == "units" else None
