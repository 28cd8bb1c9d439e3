"""One harmless call for each IAM action.

A write names something that does not exist, or carries a condition that cannot hold. AWS then
either denies the call, or refuses it with an error that only a permitted caller gets.
"""

import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from botocore.exceptions import ClientError

from lastcall.aws.autoscaling import AutoScaling
from lastcall.aws.session import Aws, calling
from lastcall.clock import Clock
from lastcall.drain.groups.fleet import ownership_tags
from lastcall.errors import ApiError, LastcallError
from lastcall.settings import Settings
from lastcall.tasks import Memo

_NO_INSTANCE = "i-00000000000000000"
_NO_ITEM = {"pk": {"S": "doctor"}, "sk": {"S": "doctor"}}
_NEVER = "attribute_exists(pk) AND attribute_not_exists(sk)"


class NothingToProbeError(LastcallError):
    """The account has nothing that the function would use the action on."""


class Prober:
    def __init__(self, aws: Aws, settings: Settings) -> None:
        self.aws = aws
        self.settings = settings
        self.no_name = f"lastcall-doctor-{secrets.token_hex(8)}"
        self._memo = Memo(Clock(), keep_errors=True)

    def attempt(self, action: str, probe: "Probe") -> None:
        """Returns if the action is allowed, and raises DeniedError if it is not."""
        with calling(action):
            probe(self)

    @property
    def no_target_group(self) -> str:
        region = self.aws.session.region_name
        partition = self.aws.session.get_partition_for_region(region)
        account = self.settings.queue_url.split("/")[-2]
        resource = f"targetgroup/{self.no_name}/{'0' * 16}"
        return f"arn:{partition}:elasticloadbalancing:{region}:{account}:{resource}"

    def sample_groups(self) -> list[str]:
        """One for each way of being tagged, since the policy has a statement for each."""
        name = self.settings.cluster_name
        try:
            found = self._memo.get("groups", lambda: AutoScaling(self.aws).groups_of(name))
        except ApiError as error:
            raise LastcallError("the cluster's groups could not be listed") from error
        if not found:
            raise NothingToProbeError("the cluster has no group")
        by_key, by_value = ownership_tags(name)
        kinds = {
            (by_key in group.tags, group.tags.get(by_value) == name): group.name
            for group in found.values()
        }
        return list(kinds.values())


Probe = Callable[[Prober], None]


def groups(on: Prober) -> None:
    on.aws.client("autoscaling").describe_auto_scaling_groups(AutoScalingGroupNames=[on.no_name])


def group_instances(on: Prober) -> None:
    on.aws.client("autoscaling").describe_auto_scaling_instances(InstanceIds=[_NO_INSTANCE])


def hooks(on: Prober) -> None:
    with _expecting("ValidationError"):
        on.aws.client("autoscaling").describe_lifecycle_hooks(AutoScalingGroupName=on.no_name)


def warm_pool(on: Prober) -> None:
    with _expecting("ValidationError"):
        on.aws.client("autoscaling").describe_warm_pool(AutoScalingGroupName=on.no_name)


def refreshes(on: Prober) -> None:
    with _expecting("ValidationError"):
        on.aws.client("autoscaling").describe_instance_refreshes(AutoScalingGroupName=on.no_name)


def heartbeat(on: Prober) -> None:
    _on_no_action(on, on.aws.client("autoscaling").record_lifecycle_action_heartbeat)


def complete(on: Prober) -> None:
    call = on.aws.client("autoscaling").complete_lifecycle_action
    _on_no_action(on, call, LifecycleActionResult="CONTINUE")


def query(on: Prober) -> None:
    on.aws.client("dynamodb").query(
        TableName=on.settings.table_name,
        KeyConditionExpression="pk = :pk",
        ExpressionAttributeValues={":pk": _NO_ITEM["pk"]},
    )


def put_item(on: Prober) -> None:
    with _expecting("ConditionalCheckFailedException"):
        on.aws.client("dynamodb").put_item(
            TableName=on.settings.table_name, Item=_NO_ITEM, ConditionExpression=_NEVER
        )


def delete_item(on: Prober) -> None:
    with _expecting("ConditionalCheckFailedException"):
        on.aws.client("dynamodb").delete_item(
            TableName=on.settings.table_name, Key=_NO_ITEM, ConditionExpression=_NEVER
        )


def delete_items(on: Prober) -> None:
    requests = [{"DeleteRequest": {"Key": _NO_ITEM}}]
    on.aws.client("dynamodb").batch_write_item(RequestItems={on.settings.table_name: requests})


def instances(on: Prober) -> None:
    on.aws.client("ec2").describe_instances(
        Filters=[{"Name": "instance-id", "Values": [_NO_INSTANCE]}]
    )


def scheduled_events(on: Prober) -> None:
    on.aws.client("ec2").describe_instance_status(
        Filters=[{"Name": "event.code", "Values": ["instance-retirement"]}], MaxResults=5
    )


def cluster(on: Prober) -> None:
    with _expecting("ResourceNotFoundException"):
        on.aws.client("eks").describe_cluster(name=on.settings.cluster_name)


def node_group(on: Prober) -> None:
    with _expecting("ResourceNotFoundException"):
        on.aws.client("eks").describe_nodegroup(
            clusterName=on.settings.cluster_name, nodegroupName=on.no_name
        )


def classic_balancers(on: Prober) -> None:
    on.aws.client("elb").describe_load_balancers(PageSize=1)


def classic_health(on: Prober) -> None:
    _on_no_classic(on, on.aws.client("elb").describe_instance_health)


def classic_attributes(on: Prober) -> None:
    client = on.aws.client("elb")
    try:
        found = client.describe_load_balancers(PageSize=1)["LoadBalancerDescriptions"]
    except ClientError as error:
        raise LastcallError("the Classic load balancers could not be listed") from error
    if not found:
        raise NothingToProbeError("there is no Classic load balancer")
    client.describe_load_balancer_attributes(LoadBalancerName=found[0]["LoadBalancerName"])


def deregister_classic(on: Prober) -> None:
    _without_tag(on)
    call = on.aws.client("elb").deregister_instances_from_load_balancer
    _on_no_classic(on, call, Instances=[{"InstanceId": _NO_INSTANCE}])


def register_classic(on: Prober) -> None:
    _without_tag(on)
    call = on.aws.client("elb").register_instances_with_load_balancer
    _on_no_classic(on, call, Instances=[{"InstanceId": _NO_INSTANCE}])


def target_groups(on: Prober) -> None:
    on.aws.client("elbv2").describe_target_groups(PageSize=1)


def target_group_tags(on: Prober) -> None:
    with _expecting("TargetGroupNotFound"):
        on.aws.client("elbv2").describe_tags(ResourceArns=[on.no_target_group])


def target_group_attributes(on: Prober) -> None:
    _on_no_target_group(on, on.aws.client("elbv2").describe_target_group_attributes)


def target_health(on: Prober) -> None:
    _on_no_target_group(on, on.aws.client("elbv2").describe_target_health)


def deregister_targets(on: Prober) -> None:
    _without_tag(on)
    call = on.aws.client("elbv2").deregister_targets
    _on_no_target_group(on, call, Targets=[{"Id": _NO_INSTANCE}])


def register_targets(on: Prober) -> None:
    _without_tag(on)
    call = on.aws.client("elbv2").register_targets
    _on_no_target_group(on, call, Targets=[{"Id": _NO_INSTANCE}])


def send_message(on: Prober) -> None:
    """Sends a message with no group, which a FIFO queue refuses."""
    with _expecting("MissingParameter"):
        on.aws.client("sqs").send_message(QueueUrl=on.settings.queue_url, MessageBody="{}")


def _without_tag(on: Prober) -> None:
    if on.settings.balancer_tag:
        raise NothingToProbeError("only a real balancer can have the BalancerTag")


def _on_no_action(on: Prober, call: Callable[..., object], **more: Any) -> None:
    for group in on.sample_groups():
        with _expecting("ValidationError"):
            call(
                AutoScalingGroupName=group,
                LifecycleHookName=on.settings.hook_name,
                InstanceId=_NO_INSTANCE,
                **more,
            )


def _on_no_classic(on: Prober, call: Callable[..., object], **more: Any) -> None:
    with _expecting("LoadBalancerNotFound"):
        call(LoadBalancerName=on.no_name, **more)


def _on_no_target_group(on: Prober, call: Callable[..., object], **more: Any) -> None:
    with _expecting("TargetGroupNotFound"):
        call(TargetGroupArn=on.no_target_group, **more)


@contextmanager
def _expecting(code: str) -> Iterator[None]:
    try:
        yield
    except ClientError as error:
        if error.response.get("Error", {}).get("Code") != code:
            raise
