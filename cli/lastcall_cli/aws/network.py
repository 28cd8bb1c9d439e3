"""Reads how traffic leaves and enters a VPC.

`doctor` asks whether a Lambda function in the VPC's subnets can reach AWS's APIs. `drill` looks up
the load balancers of its test workloads, and the health of their targets.
"""

from collections.abc import Sequence

from lastcall.aws.session import Aws, call, items


def subnets_with_a_way_out(aws: Aws, vpc_id: str, subnets: Sequence[str]) -> list[str]:
    """The subnets whose default route lets a Lambda function reach the internet.

    A route to an internet gateway does not count, because a function has no public address.
    """
    in_vpc = [{"Name": "vpc-id", "Values": [vpc_id]}]
    leads_out = {
        "main" if link.get("Main") else link.get("SubnetId"): any(
            route.get("DestinationCidrBlock") == "0.0.0.0/0"
            and route.get("State") != "blackhole"
            and not route.get("GatewayId", "").startswith("igw-")
            for route in table["Routes"]
        )
        for table in items(aws, "ec2:DescribeRouteTables", "RouteTables", Filters=in_vpc)
        for link in table["Associations"]
    }
    return [subnet for subnet in subnets if leads_out.get(subnet, leads_out.get("main"))]


def services_with_endpoints(aws: Aws, vpc_id: str) -> set[str]:
    """The AWS services that the VPC reaches through a VPC endpoint, under their usual host names.

    For DynamoDB, only a gateway endpoint answers under the usual name.
    """
    in_vpc = [{"Name": "vpc-id", "Values": [vpc_id]}]
    services = set()
    for endpoint in items(aws, "ec2:DescribeVpcEndpoints", "VpcEndpoints", Filters=in_vpc):
        service = endpoint["ServiceName"].rpartition(".")[2]
        if endpoint.get("VpcEndpointType") == "Gateway" or (
            endpoint.get("PrivateDnsEnabled") and service != "dynamodb"
        ):
            services.add(service)
    return services


def one_subnet_in_each_zone(aws: Aws, subnets: Sequence[str]) -> list[str]:
    """Picks one subnet for each Availability Zone, because an interface endpoint takes no more."""
    pairs = "Subnets[].[AvailabilityZone, SubnetId]"
    return sorted(dict(items(aws, "ec2:DescribeSubnets", pairs, SubnetIds=subnets)).values())


def balancers_by_host(aws: Aws) -> dict[str, str]:
    """The ARNs of the region's NLBs and ALBs, by their DNS names in lower case."""
    pairs = "LoadBalancers[].[DNSName, LoadBalancerArn]"
    return {host.lower(): arn for host, arn in items(aws, "elbv2:DescribeLoadBalancers", pairs)}


def first_target_group(aws: Aws, balancer: str) -> str:
    """The ARN of a load balancer's first target group. Empty if it has no target group yet."""
    arns = "TargetGroups[].TargetGroupArn"
    return next(items(aws, "elbv2:DescribeTargetGroups", arns, LoadBalancerArn=balancer), "")


def target_states(aws: Aws, group: str) -> dict[str, str]:
    """The health state of each target in a target group, by instance ID or IP address."""
    reply = call(aws, "elbv2:DescribeTargetHealth", TargetGroupArn=group)
    return {
        description["Target"]["Id"]: description["TargetHealth"]["State"]
        for description in reply["TargetHealthDescriptions"]
    }
