"""Replies that AWS documents, and that the sandbox does not give."""

import base64
from datetime import UTC, datetime
from urllib.parse import urlsplit

import boto3
import pytest
from botocore.exceptions import ClientError
from botocore.retries.standard import ThrottledRetryableChecker
from botocore.stub import Stubber

from lastcall.aws import eks
from lastcall.aws.autoscaling import AutoScaling
from lastcall.aws.session import Aws, calling
from lastcall.drain.model.observed import LifecycleHook
from lastcall.errors import ApiError, DeniedError, ThrottledError

MEMBER = {"AvailabilityZone": "a", "HealthStatus": "Healthy", "ProtectedFromScaleIn": False}


def aws_in(region):
    return Aws(boto3.Session("dummy", "dummy", region_name=region), "http://127.0.0.1:9")


def test_lifecycle_states_are_read_from_every_page():
    aws = aws_in("eu-west-1")
    waiting = {"LifecycleState": "Terminating:Wait"}
    with Stubber(aws.client("autoscaling")) as replies:
        for instance_id, more in (("i-1", {"NextToken": "next"}), ("i-2", {})):
            member = MEMBER | waiting | {"InstanceId": instance_id, "AutoScalingGroupName": "g"}
            replies.add_response(
                "describe_auto_scaling_instances", {"AutoScalingInstances": [member], **more}
            )

        assert list(AutoScaling(aws).states(["i-1", "i-2"])) == ["i-1", "i-2"]


@pytest.mark.parametrize(("reported", "limit"), [({"GlobalTimeout": 900}, 900), ({}, 3000)])
def test_a_hooks_limit_is_what_aws_reports_or_else_100_timeouts(reported, limit):
    aws = aws_in("eu-west-1")
    described = reported | {
        "LifecycleHookName": "lastcall",
        "LifecycleTransition": "autoscaling:EC2_INSTANCE_TERMINATING",
        "HeartbeatTimeout": 30,
        "DefaultResult": "CONTINUE",
    }
    with Stubber(aws.client("autoscaling")) as replies:
        replies.add_response("describe_lifecycle_hooks", {"LifecycleHooks": [described]})

        hook = AutoScaling(aws).hook("g", "lastcall")

    assert hook.global_timeout == limit
    assert hook == LifecycleHook(30)


@pytest.mark.parametrize(
    ("desired", "unit", "weight", "is_growing"),
    [
        (2, "units", None, False),
        (3, "units", None, True),
        (8, "units", "4", False),
        (9, "units", "4", True),
        (16, "vcpu", None, False),
    ],
)
def test_desired_capacity_counts_weights_not_instances(desired, unit, weight, is_growing):
    aws = aws_in("eu-west-1")
    member = (
        MEMBER | {"LifecycleState": "InService"} | ({"WeightedCapacity": weight} if weight else {})
    )
    group = {
        "AutoScalingGroupName": "g",
        "MinSize": 0,
        "MaxSize": 99,
        "DesiredCapacity": desired,
        "DesiredCapacityType": unit,
        "DefaultCooldown": 0,
        "AvailabilityZones": ["a"],
        "HealthCheckType": "EC2",
        "CreatedTime": datetime.now(UTC),
        "Instances": [member | {"InstanceId": key} for key in ("i-1", "i-2")],
        "Tags": [{"Key": "eks:cluster-name", "Value": "prod"}],
    }
    with Stubber(aws.client("autoscaling")) as replies:
        replies.add_response("describe_auto_scaling_groups", {"AutoScalingGroups": [group]})

        assert AutoScaling(aws).groups_of("prod")["g"].is_growing is is_growing


@pytest.mark.parametrize(
    ("region", "domain"),
    [
        ("us-east-1", "amazonaws.com"),
        ("eu-west-1", "amazonaws.com"),
        ("us-gov-west-1", "amazonaws.com"),
        ("cn-north-1", "amazonaws.com.cn"),
        ("us-iso-east-1", "c2s.ic.gov"),
        ("eusc-de-east-1", "amazonaws.eu"),
    ],
)
def test_a_token_names_the_regions_own_sts_host(region, domain):
    token = eks.make_token(aws_in(region), "prod").removeprefix("k8s-aws-v1.")
    url = base64.urlsafe_b64decode(token + "==").decode()
    assert urlsplit(url).hostname == f"sts.{region}.{domain}"


@pytest.mark.parametrize(
    ("code", "status", "kind"),
    [
        *((code, 400, ThrottledError) for code in ThrottledRetryableChecker._THROTTLED_ERROR_CODES),
        ("Throttled", 400, ThrottledError),
        ("NewSpelling", 429, ThrottledError),
        ("AuthorizationError", 403, DeniedError),
        ("ValidationError", 400, ApiError),
    ],
)
def test_each_services_spelling_of_a_refusal_is_known(code, status, kind):
    reply = {"Error": {"Code": code}, "ResponseMetadata": {"HTTPStatusCode": status}}
    with pytest.raises(ApiError) as raised, calling("a call"):
        raise ClientError(reply, "Call")
    assert type(raised.value) is kind
