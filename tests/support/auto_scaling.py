"""Helpers that start an instance refresh and read a group's lifecycle hooks."""

LAUNCH_FIRST = {"MinHealthyPercentage": 100, "MaxHealthyPercentage": 110}


def start_refresh(cluster, **how):
    cluster.run_for("1.1s")  # Launch times are in whole seconds.
    cluster.cloud.client("autoscaling").start_instance_refresh(
        AutoScalingGroupName="workers", **how
    )
    return cluster.refreshes.all[-1]


def hooks_of(cluster, group):
    """Returns the heartbeat timeout and default result of the group's hooks, by hook name."""
    reply = cluster.cloud.client("autoscaling").describe_lifecycle_hooks(AutoScalingGroupName=group)
    return {
        hook["LifecycleHookName"]: (hook["HeartbeatTimeout"], hook["DefaultResult"])
        for hook in reply["LifecycleHooks"]
    }
