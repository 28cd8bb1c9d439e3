"""Finds a network load balancer by its DNS name, and reads its targets' states."""

from typing import TYPE_CHECKING

from lastcall.aws.session import Aws, calling

if TYPE_CHECKING:
    from mypy_boto3_elbv2 import ElasticLoadBalancingv2Client


def balancers_by_host(aws: Aws) -> dict[str, str]:
    with calling("elasticloadbalancing:DescribeLoadBalancers"):
        pages = _client(aws).get_paginator("describe_load_balancers").paginate()
        return {
            balancer["DNSName"].lower(): balancer["LoadBalancerArn"]
            for page in pages
            for balancer in page["LoadBalancers"]
        }


def first_target_group(aws: Aws, balancer: str) -> str | None:
    with calling("elasticloadbalancing:DescribeTargetGroups"):
        groups = _client(aws).describe_target_groups(LoadBalancerArn=balancer)["TargetGroups"]
    return groups[0]["TargetGroupArn"] if groups else None


def target_states(aws: Aws, group: str) -> dict[str, str]:
    """The targets' states in AWS's own words, by instance id or address."""
    with calling("elasticloadbalancing:DescribeTargetHealth"):
        listed = _client(aws).describe_target_health(TargetGroupArn=group)
    return {
        description["Target"]["Id"]: description["TargetHealth"]["State"]
        for description in listed["TargetHealthDescriptions"]
    }


def _client(aws: Aws) -> "ElasticLoadBalancingv2Client":
    client: ElasticLoadBalancingv2Client = aws.client("elbv2")
    return client
