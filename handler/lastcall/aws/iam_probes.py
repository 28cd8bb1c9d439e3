"""Tests each IAM action that the function needs, with an API call that changes nothing.

Such a call is a probe. A probe of a write names something that does not exist, or carries a
condition that cannot hold. AWS then either denies the call, or refuses it with an error that only
a permitted caller gets. A test keeps the actions here equal to the role in template.yaml.
"""

import secrets
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import PurePosixPath

from botocore import xform_name
from botocore.exceptions import UnknownRegionError

from lastcall.aws.autoscaling import AutoScaling
from lastcall.aws.session import Aws, call, calling
from lastcall.drain.groups.fleet import ownership_tags
from lastcall.errors import ApiError, LastcallError
from lastcall.settings import Settings
from lastcall.type_aliases import Json

_NO_INSTANCE = "i-00000000000000000"
_NO_ITEM = {"pk": {"S": "doctor"}, "sk": {"S": "doctor"}}
_NEVER = "attribute_exists(pk) AND attribute_not_exists(sk)"
# For each boto3 client, the error code with which AWS refuses a probe that it has permitted.
_PERMITTED = {
    "autoscaling": "ValidationError",
    "dynamodb": "ConditionalCheckFailedException",
    "eks": "ResourceNotFoundException",
    "elb": "LoadBalancerNotFound",
    "elbv2": "TargetGroupNotFound",
    "sqs": "MissingParameter",
}
_CHANGES_BALANCERS = ("Register", "Deregister")


class NothingToProbeError(LastcallError):
    """An IAM action cannot be tested, because there is no resource to test it on."""


def actions_without_probe(settings: Settings) -> list[str]:
    """Returns the IAM actions that the function needs, but that no harmless call can test."""
    actions = [
        "events:PutEvents",  # Any call would publish a real event.
        # The load balancing guide requires these for its calls. The function never makes them.
        "ec2:DescribeAccountAttributes",
        "ec2:DescribeClassicLinkInstances",
        "ec2:DescribeInternetGateways",
        "ec2:DescribeSecurityGroups",
        "ec2:DescribeSubnets",
        "ec2:DescribeVpcClassicLink",
        "ec2:DescribeVpcs",
        # Lambda makes these calls for the function.
        "logs:CreateLogStream",
        "logs:PutLogEvents",
        "sqs:DeleteMessage",
        "sqs:GetQueueAttributes",
        "sqs:ReceiveMessage",
    ]
    if settings.outcome_topic_arn:
        actions.append("sns:Publish")
    return actions


@dataclass(frozen=True)
class Prober:
    """Makes the harmless AWS calls that show which IAM actions are allowed."""

    aws: Aws
    settings: Settings

    def probes(self) -> dict[str, Callable[[], None]]:
        """Returns, for each IAM action, a test call that raises DeniedError if AWS denies it."""
        return {
            _action(client, operation): partial(self._probe, client, operation, arguments)
            for client, operations in self._arguments().items()
            for operation, arguments in operations.items()
            if not (self.settings.watch_only and operation.startswith(_CHANGES_BALANCERS))
            if self.settings.follow_maintenance or operation != "DescribeInstanceStatus"
        }

    def _arguments(self) -> dict[str, dict[str, Json]]:
        """Returns the arguments of each test call, by boto3 client and API operation."""
        settings = self.settings
        table = settings.table_name
        no_name = f"lastcall-doctor-{secrets.token_hex(8)}"
        region = self.aws.session.region_name
        try:
            partition = self.aws.session.get_partition_for_region(region)
        except UnknownRegionError:  # The region is newer than this botocore.
            partition = "aws"
        account = PurePosixPath(settings.queue_url).parent.name
        no_target_group = (
            f"arn:{partition}:elasticloadbalancing:{region}:{account}"
            f":targetgroup/{no_name}/0000000000000000"
        )
        no_action = {"LifecycleHookName": settings.hook_name, "InstanceId": _NO_INSTANCE}
        no_target = {
            "TargetGroupArn": no_target_group,
            "Targets": [{"Id": _NO_INSTANCE}],
        }
        no_member = {
            "LoadBalancerName": no_name,
            "Instances": [{"InstanceId": _NO_INSTANCE}],
        }
        return {
            "autoscaling": {
                "CompleteLifecycleAction": no_action | {"LifecycleActionResult": "CONTINUE"},
                "RecordLifecycleActionHeartbeat": no_action,
                "DescribeAutoScalingGroups": {"AutoScalingGroupNames": [no_name]},
                "DescribeAutoScalingInstances": {"InstanceIds": [_NO_INSTANCE]},
                "DescribeInstanceRefreshes": {"AutoScalingGroupName": no_name},
                "DescribeLifecycleHooks": {"AutoScalingGroupName": no_name},
                "DescribeWarmPool": {"AutoScalingGroupName": no_name},
            },
            "dynamodb": {
                "BatchWriteItem": {"RequestItems": {table: [{"DeleteRequest": {"Key": _NO_ITEM}}]}},
                "DeleteItem": {"TableName": table, "Key": _NO_ITEM, "ConditionExpression": _NEVER},
                "PutItem": {"TableName": table, "Item": _NO_ITEM, "ConditionExpression": _NEVER},
                "Query": {
                    "TableName": table,
                    "KeyConditionExpression": "pk = :pk",
                    "ExpressionAttributeValues": {":pk": _NO_ITEM["pk"]},
                },
            },
            "ec2": {
                "DescribeInstanceStatus": {"MaxResults": 5},
                "DescribeInstances": {
                    "Filters": [{"Name": "instance-id", "Values": [_NO_INSTANCE]}]
                },
            },
            "eks": {
                "DescribeCluster": {"name": settings.cluster_name},
                "DescribeNodegroup": {
                    "clusterName": settings.cluster_name,
                    "nodegroupName": no_name,
                },
            },
            "elb": {
                "DeregisterInstancesFromLoadBalancer": no_member,
                "DescribeInstanceHealth": {"LoadBalancerName": no_name},
                "DescribeLoadBalancerAttributes": {},
                "DescribeLoadBalancers": {"PageSize": 1},
                "RegisterInstancesWithLoadBalancer": no_member,
            },
            "elbv2": {
                "DeregisterTargets": no_target,
                "DescribeTags": {"ResourceArns": [no_target_group]},
                "DescribeTargetGroupAttributes": {"TargetGroupArn": no_target_group},
                "DescribeTargetGroups": {"PageSize": 1},
                "DescribeTargetHealth": {"TargetGroupArn": no_target_group},
                "RegisterTargets": no_target,
            },
            # A FIFO queue refuses a message that has no message group.
            "sqs": {"SendMessage": {"QueueUrl": settings.queue_url, "MessageBody": "{}"}},
        }

    def _probe(self, client: str, operation: str, arguments: Json) -> None:
        """Makes one action's test call, on real resources if the action needs them."""
        if self.settings.balancer_tag and operation.startswith(_CHANGES_BALANCERS):
            raise NothingToProbeError("only a real load balancer can have the BalancerTag")
        calls = [arguments]
        if "LifecycleHookName" in arguments:
            calls = [arguments | {"AutoScalingGroupName": name} for name in self._sample_groups()]
        elif operation == "DescribeLoadBalancerAttributes":
            calls = [{"LoadBalancerName": self._sample_classic_balancer()}]
        for params in calls:
            try:
                with calling(_action(client, operation)):
                    getattr(self.aws.client(client), xform_name(operation))(**params)
            except ApiError as error:
                if error.code != _PERMITTED.get(client):
                    raise

    def _sample_groups(self) -> list[str]:
        """Returns one of the cluster's Auto Scaling groups for each way of tagging a group.

        The role's policy has a separate statement for each of the two ownership tags.
        """
        cluster = self.settings.cluster_name
        try:
            groups = AutoScaling(self.aws).groups_of(cluster)
        except ApiError as error:
            raise LastcallError("the cluster's Auto Scaling groups could not be listed") from error
        if not groups:
            raise NothingToProbeError("the cluster has no Auto Scaling group")
        by_key, by_value = ownership_tags(cluster)
        samples = {
            (by_key in group.tags, group.tags.get(by_value) == cluster): name
            for name, group in groups.items()
        }
        return list(samples.values())

    def _sample_classic_balancer(self) -> str:
        """Returns the name of any Classic Load Balancer in the region."""
        try:
            reply = call(self.aws, "elb:DescribeLoadBalancers", PageSize=1)
        except ApiError as error:
            raise LastcallError("the Classic Load Balancers could not be listed") from error
        if balancers := reply["LoadBalancerDescriptions"]:
            return str(balancers[0]["LoadBalancerName"])
        raise NothingToProbeError("the region has no Classic Load Balancer")


def _action(client: str, operation: str) -> str:
    """Returns the IAM action that allows an API operation of a boto3 client."""
    return f"{'elasticloadbalancing' if client.startswith('elb') else client}:{operation}"
