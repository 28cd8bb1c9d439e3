"""Auto Scaling: the lifecycle hooks of a group, as the commands read and change them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from lastcall.aws.autoscaling import AutoScaling
from lastcall.aws.session import Aws, calling
from lastcall.durations import format_duration
from lastcall.events import LAUNCHING, TERMINATING

if TYPE_CHECKING:
    from mypy_boto3_autoscaling import AutoScalingClient


@dataclass(frozen=True)
class LifecycleHook:
    heartbeat_timeout: int
    default_result: str
    on_termination: bool = True

    def __str__(self) -> str:
        when = "" if self.on_termination else "on launch, "
        return (
            f"{when}timeout {format_duration(self.heartbeat_timeout)}, then {self.default_result}"
        )


def hooks_on(aws: Aws, group: str) -> dict[str, LifecycleHook]:
    """The group's hooks by name. Launch hooks too, since all share one set of names."""
    with calling("autoscaling:DescribeLifecycleHooks"):
        reply = _client(aws).describe_lifecycle_hooks(AutoScalingGroupName=group)
    return {
        hook["LifecycleHookName"]: LifecycleHook(
            heartbeat_timeout=hook.get("HeartbeatTimeout", 3600),
            default_result=hook.get("DefaultResult", "ABANDON"),
            on_termination=hook.get("LifecycleTransition") == TERMINATING,
        )
        for hook in reply["LifecycleHooks"]
    }


def put_hook(aws: Aws, group: str, name: str, hook: LifecycleHook) -> None:
    with calling("autoscaling:PutLifecycleHook"):
        _client(aws).put_lifecycle_hook(
            AutoScalingGroupName=group,
            LifecycleHookName=name,
            LifecycleTransition=TERMINATING if hook.on_termination else LAUNCHING,
            HeartbeatTimeout=hook.heartbeat_timeout,
            DefaultResult=hook.default_result,
        )


def delete_hook(aws: Aws, group: str, name: str) -> None:
    """Deletes the hook. AWS first releases its waiting terminations, and abandons its launches."""
    with calling("autoscaling:DeleteLifecycleHook"):
        _client(aws).delete_lifecycle_hook(AutoScalingGroupName=group, LifecycleHookName=name)


def groups_by_instance(aws: Aws, instance_ids: Sequence[str]) -> dict[str, str]:
    """Each instance's group. One that is in no group is left out."""
    members = AutoScaling(aws).members(instance_ids)
    return {member["InstanceId"]: member["AutoScalingGroupName"] for member in members}


def _client(aws: Aws) -> "AutoScalingClient":
    client: AutoScalingClient = aws.client("autoscaling")
    return client
