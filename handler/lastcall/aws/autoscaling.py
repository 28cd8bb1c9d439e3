"""Auto Scaling: the cluster's groups, and the lifecycle actions of lastcall's hooks."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from lastcall.aws.session import Aws, call, chunks, items, tags_of, timestamp
from lastcall.drain.groups.fleet import ownership_tags, owns
from lastcall.drain.model.observed import Group, LifecycleHook, Refresh
from lastcall.errors import ApiError
from lastcall.events import TERMINATING
from lastcall.type_aliases import Json


def hook_named(
    hooks: dict[str, LifecycleHook], name: str, *, on_termination: bool = True
) -> LifecycleHook | None:
    """The termination hook, or the launch hook, of this name. A hook of the other kind is None."""
    hook = hooks.get(name)
    return hook if hook and hook.on_termination == on_termination else None


@dataclass(frozen=True)
class AutoScaling:
    """The calls that lastcall makes to the Auto Scaling API."""

    aws: Aws

    def groups_of(self, cluster: str) -> dict[str, Group]:
        """The Auto Scaling groups that are tagged as the cluster's, by name."""
        tagged = [{"Name": "tag-key", "Values": list(ownership_tags(cluster))}]
        groups = self._groups(Filters=tagged, PaginationConfig={"PageSize": 100})
        return {group.name: group for group in groups if owns(cluster, group)}

    def groups_named(self, names: Sequence[str]) -> dict[str, Group]:
        """The named Auto Scaling groups that exist, whichever cluster they belong to."""
        return {
            group.name: group
            for some in chunks(names, 50)
            for group in self._groups(AutoScalingGroupNames=some)
        }

    def warm_pool_states(self, group: str) -> dict[str, str]:
        """The lifecycle state of each instance in the group's warm pool, by instance id."""
        pairs = "Instances[].[InstanceId, LifecycleState] || `[]`"
        return dict(
            items(self.aws, "autoscaling:DescribeWarmPool", pairs, AutoScalingGroupName=group)
        )

    def states(self, instance_ids: Sequence[str]) -> dict[str, str]:
        """Each instance's lifecycle state, by id. An instance that is in no group is left out."""
        members = self.members(instance_ids)
        return {member["InstanceId"]: member["LifecycleState"] for member in members}

    def members(self, instance_ids: Sequence[str]) -> list[Json]:
        """Auto Scaling's description of each of these instances that is in a group."""
        return [
            member
            for some in chunks(instance_ids, 50)
            for member in items(
                self.aws,
                "autoscaling:DescribeAutoScalingInstances",
                "AutoScalingInstances",
                InstanceIds=some,
                PaginationConfig={"PageSize": 50},
            )
        ]

    def hooks(self, group: str) -> dict[str, LifecycleHook]:
        """The group's termination and launch hooks by name. Both kinds share one set of names."""
        reply = call(self.aws, "autoscaling:DescribeLifecycleHooks", AutoScalingGroupName=group)
        return {
            hook["LifecycleHookName"]: LifecycleHook(
                heartbeat_timeout=hook.get("HeartbeatTimeout", 3600),
                default_result=hook.get("DefaultResult", "ABANDON"),
                on_termination=hook.get("LifecycleTransition") == TERMINATING,
                reported_limit=hook.get("GlobalTimeout"),
            )
            for hook in reply["LifecycleHooks"]
        }

    def hook(self, group: str, name: str) -> LifecycleHook | None:
        """The group's termination hook of this name. None if there is none."""
        return hook_named(self.hooks(group), name)

    def refresh_under_way(self, group: str) -> Refresh | None:
        """The group's instance refresh that is pending, running or rolling back, if any."""
        action = "autoscaling:DescribeInstanceRefreshes"
        reply = call(self.aws, action, AutoScalingGroupName=group, MaxRecords=1)
        return next(map(_refresh, reply["InstanceRefreshes"]), None)  # The newest comes first.

    def terminate(self, instance_id: str, *, decrement: bool) -> None:
        """Terminates the instance. Only the command does so: the function's role is not allowed."""
        call(
            self.aws,
            "autoscaling:TerminateInstanceInAutoScalingGroup",
            InstanceId=instance_id,
            ShouldDecrementDesiredCapacity=decrement,
        )

    def heartbeat(self, group: str, hook: str, instance_id: str) -> bool:
        """Sends a heartbeat, and returns whether the lifecycle action is still open."""
        return self._if_open("RecordLifecycleActionHeartbeat", group, hook, instance_id)

    def complete(self, group: str, hook: str, instance_id: str, result: str = "CONTINUE") -> None:
        """Completes the lifecycle action.

        An action that is closed already is not an error, because an earlier pass may have done so.
        """
        self._if_open(
            "CompleteLifecycleAction", group, hook, instance_id, LifecycleActionResult=result
        )

    def _if_open(self, action: str, group: str, hook: str, instance_id: str, **more: str) -> bool:
        """Makes a call on a lifecycle action. Returns False if the action is known to be closed."""
        try:
            call(
                self.aws,
                f"autoscaling:{action}",
                AutoScalingGroupName=group,
                LifecycleHookName=hook,
                InstanceId=instance_id,
                **more,
            )
        except ApiError as error:
            # A deleted group gives other messages, or a denial, because its tags went with it.
            # Then only a successful look-up shows that the instance has left.
            may_be_gone = error.code in ("ValidationError", "AccessDenied")
            if says_closed(error.code, error.cause) or (
                may_be_gone and instance_id not in self.states([instance_id])
            ):
                return False
            raise
        return True

    def _groups(self, **params: object) -> Iterator[Group]:
        return map(
            _group,
            items(self.aws, "autoscaling:DescribeAutoScalingGroups", "AutoScalingGroups", **params),
        )


def says_closed(code: str, text: str) -> bool:
    """Whether an error of Auto Scaling means that the lifecycle action is closed.

    AWS does not document the error's text, so `lastcall drill` checks it.
    """
    return code == "ValidationError" and "No active Lifecycle Action" in text


def _group(group: Json) -> Group:
    members = {member["InstanceId"]: member for member in group.get("Instances", ())}
    versions = {
        str([member.get(key) for key in ("LaunchConfigurationName", "LaunchTemplate", "ImageId")])
        for member in members.values()
    }
    # A group can count its capacity in weighted units, in vCPUs or in memory.
    weights = {
        key: int(member["WeightedCapacity"])
        for key, member in members.items()
        if member.get("WeightedCapacity", "").isdecimal()
    }
    return Group(
        name=group["AutoScalingGroupName"],
        tags=tags_of(group),
        desired=group["DesiredCapacity"],
        states={key: member["LifecycleState"] for key, member in members.items()},
        balancers=(*group.get("TargetGroupARNs", ()), *group.get("LoadBalancerNames", ())),
        has_warm_pool=bool(group.get("WarmPoolConfiguration")),
        weights=weights
        if weights or group.get("DesiredCapacityType", "units") == "units"
        else None,
        versions=len(versions),
        protected=frozenset(key for key in members if members[key].get("ProtectedFromScaleIn")),
    )


def _refresh(refresh: Json) -> Refresh | None:
    name = refresh["InstanceRefreshId"]
    launched_after = 0.0
    launched_before = timestamp(refresh, "StartTime") or math.inf
    if refresh.get("Status") == "RollbackInProgress":  # It replaces what the refresh has launched.
        name += " rollback"
        launched_after = launched_before
        rollback = refresh.get("RollbackDetails", {})
        launched_before = timestamp(rollback, "RollbackStartTime") or launched_after
    elif refresh.get("Status") not in ("Pending", "InProgress"):
        return None
    return Refresh(
        name,
        launched_after,
        launched_before,
        keeps_instances=refresh.get("Strategy") == "ReplaceRootVolume",
        skips_protected=refresh.get("Preferences", {}).get("ScaleInProtectedInstances") == "Ignore",
    )
