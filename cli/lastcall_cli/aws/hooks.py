"""Reads, creates and deletes the lifecycle hooks of an Auto Scaling group."""

from dataclasses import dataclass

from lastcall.aws.session import Aws, call
from lastcall.durations import format_duration
from lastcall.events import LAUNCHING, TERMINATING


@dataclass(frozen=True)
class LifecycleHook:
    """The settings of an Auto Scaling lifecycle hook, on termination or on launch."""

    heartbeat_timeout: int
    default_result: str
    on_termination: bool = True

    def __str__(self) -> str:
        text = f"timeout {format_duration(self.heartbeat_timeout)}, then {self.default_result}"
        return text if self.on_termination else f"on launch, {text}"


def hooks_on(aws: Aws, group: str) -> dict[str, LifecycleHook]:
    """Returns a group's termination and launch hooks by name. Both kinds share one set of names."""
    reply = call(aws, "autoscaling:DescribeLifecycleHooks", AutoScalingGroupName=group)
    return {
        hook["LifecycleHookName"]: LifecycleHook(
            heartbeat_timeout=hook.get("HeartbeatTimeout", 3600),
            default_result=hook.get("DefaultResult", "ABANDON"),
            on_termination=hook.get("LifecycleTransition") == TERMINATING,
        )
        for hook in reply["LifecycleHooks"]
    }


def put_hook(aws: Aws, group: str, name: str, hook: LifecycleHook) -> None:
    """Creates a lifecycle hook on an Auto Scaling group, or updates the hook of that name."""
    call(
        aws,
        "autoscaling:PutLifecycleHook",
        AutoScalingGroupName=group,
        LifecycleHookName=name,
        LifecycleTransition=TERMINATING if hook.on_termination else LAUNCHING,
        HeartbeatTimeout=hook.heartbeat_timeout,
        DefaultResult=hook.default_result,
    )


def delete_hook(aws: Aws, group: str, name: str) -> None:
    """Deletes a lifecycle hook. AWS then terminates every instance that was waiting on it."""
    call(aws, "autoscaling:DeleteLifecycleHook", AutoScalingGroupName=group, LifecycleHookName=name)
