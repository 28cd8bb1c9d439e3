"""Set-up that several of doctor's test modules share."""

import json

from werkzeug import Response

from lastcall.aws.iam_probes import Prober
from lastcall.probes.in_function import answer
from lastcall.settings import load_settings

DELAY = "--node-delete-delay-after-taint"


def hooks_of(cluster, group):
    """Returns the timeout and the default result of each of a group's hooks, by name."""
    reply = cluster.cloud.client("autoscaling").describe_lifecycle_hooks(AutoScalingGroupName=group)
    return {
        hook["LifecycleHookName"]: (hook["HeartbeatTimeout"], hook["DefaultResult"])
        for hook in reply["LifecycleHooks"]
    }


def run_image(cluster, name, image, *args, replicas=1, **options):
    """Creates a Deployment that runs the image, and returns its namespace/name."""
    container = {"name": "main", "image": f"registry.invalid/{image}", "args": list(args)}
    cluster.apps.deployment(name, replicas, spec={"containers": [container]}, **options)
    return f"{cluster.apps.namespace}/{name}"


def probed_actions(cluster):
    """Returns the IAM actions that doctor tests with a call."""
    settings = load_settings(cluster.stack.variables)
    return set(Prober(cluster.cloud.as_function, settings).probes())


def limit_concurrency(cluster, limit):
    """Answers Lambda's GetAccountSettings, which moto lacks. With None, the call is denied."""
    body = json.dumps({"AccountLimit": {"UnreservedConcurrentExecutions": limit}})
    denied = Response("{}", 403, {"x-amzn-ErrorType": "AccessDeniedException"})
    cluster.interceptor.routes["/2016-08-19/account-settings/?"] = lambda *_: (
        denied if limit is None else Response(body)
    )


def answer_as_the_function(cluster):
    """Answers doctor's invocation in this process, with the function's role."""
    settings = load_settings(cluster.stack.variables)
    cluster.interceptor.stand_ins["lambda:InvokeFunction"] = lambda request: Response(
        json.dumps(answer(cluster.cloud.as_function, settings, {}, 200))
    )
