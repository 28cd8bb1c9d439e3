"""Creates and deletes the lifecycle hooks of an Auto Scaling group."""

from lastcall.aws.session import Aws, call
from lastcall.drain.model.observed import LifecycleHook
from lastcall.events import LAUNCHING, TERMINATING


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
