"""EC2: the ways from a VPC's subnets to AWS's APIs."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from lastcall.aws.session import Aws, calling

if TYPE_CHECKING:
    from mypy_boto3_ec2 import EC2Client


def subnets_with_a_way_out(aws: Aws, vpc_id: str, subnets: Sequence[str]) -> list[str]:
    """Those that reach out. An internet gateway is no use without a public address."""
    client: EC2Client = aws.client("ec2")
    with calling("ec2:DescribeRouteTables"):
        pages = client.get_paginator("describe_route_tables").paginate(
            Filters=[{"Name": "vpc-id", "Values": [vpc_id]}]
        )
        tables = [table for page in pages for table in page["RouteTables"]]
    leads_out = {
        "main" if link.get("Main") else link.get("SubnetId"): any(
            route.get("DestinationCidrBlock") == "0.0.0.0/0"
            and route.get("State") != "blackhole"
            and not route.get("GatewayId", "").startswith("igw-")
            for route in table["Routes"]
        )
        for table in tables
        for link in table["Associations"]
    }
    return [subnet for subnet in subnets if leads_out.get(subnet, leads_out.get("main"))]


def services_with_endpoints(aws: Aws, vpc_id: str) -> set[str]:
    """Those whose usual name leads to one. DynamoDB's does so only through a gateway."""
    client: EC2Client = aws.client("ec2")
    with calling("ec2:DescribeVpcEndpoints"):
        pages = client.get_paginator("describe_vpc_endpoints").paginate(
            Filters=[{"Name": "vpc-id", "Values": [vpc_id]}]
        )
        endpoints = [endpoint for page in pages for endpoint in page["VpcEndpoints"]]
    return {
        service
        for endpoint in endpoints
        if (service := endpoint["ServiceName"].rpartition(".")[2])
        and (
            endpoint.get("VpcEndpointType") == "Gateway"
            or (endpoint.get("PrivateDnsEnabled") and service != "dynamodb")
        )
    }


def one_subnet_in_each_zone(aws: Aws, subnets: Sequence[str]) -> list[str]:
    """An interface endpoint takes no two subnets of one zone."""
    client: EC2Client = aws.client("ec2")
    with calling("ec2:DescribeSubnets"):
        found = client.describe_subnets(SubnetIds=subnets)["Subnets"]
    return sorted({subnet["AvailabilityZone"]: subnet["SubnetId"] for subnet in found}.values())
