from typing import NamedTuple

import pytest

from lastcall_sandbox.aws.template import Template


class Surveyed(NamedTuple):
    code: int
    parameters: dict
    problems: str


@pytest.fixture
def survey(cluster, lastcall):
    def run(*flags):
        result = lastcall(
            "doctor", "--before-install", "--cluster", "sandbox", "-o", "json", *flags
        )
        findings = [finding for check in result.json["checks"] for finding in check["findings"]]
        Template(result.json["parameters"])  # Which refuses what the stack would.
        problems = " ".join(f"{finding['problem']} {finding['fix']}" for finding in findings)
        return Surveyed(result.code, result.json["parameters"], problems)

    return run


def test_an_ordinary_cluster_needs_only_its_name(cluster, survey):
    assert "installed for this cluster already" in survey().problems
    cluster.stack.delete()
    code, parameters, problems = survey()
    assert code == 0
    assert parameters == {"ClusterName": "sandbox"}
    assert problems == ""


def test_a_config_map_cluster_whose_first_deploy_rolled_back(cluster, survey, lastcall):
    cluster.eks["accessConfig"]["authenticationMode"] = "CONFIG_MAP"
    cluster.stack.status = "ROLLBACK_COMPLETE"
    cluster.groups.put_hook("workers", "termination-handler")

    code, parameters, problems = survey()
    text = lastcall("doctor", "--before-install", "--cluster", "sandbox").out

    assert code == 1
    assert parameters["CreateAccessEntry"] == "false"
    assert parameters["Mode"] == "observe"
    assert "sam delete --stack-name lastcall" in problems
    assert "--parameter-overrides ClusterName=sandbox CreateAccessEntry=false Mode=observe" in text
    assert "create_access_entry = false" in text


def test_a_private_endpoint_gets_the_subnets_that_can_reach_aws(cluster, survey):
    cluster.stack.delete()
    ec2 = cluster.cloud.client("ec2")
    vpc = ec2.create_vpc(CidrBlock="10.9.0.0/16")["Vpc"]["VpcId"]
    public, private = (
        ec2.create_subnet(VpcId=vpc, CidrBlock=f"10.9.{n}.0/24")["Subnet"]["SubnetId"]
        for n in (1, 2)
    )

    def route(subnet, **way):
        table = ec2.create_route_table(VpcId=vpc)["RouteTable"]["RouteTableId"]
        ec2.associate_route_table(RouteTableId=table, SubnetId=subnet)
        ec2.create_route(RouteTableId=table, DestinationCidrBlock="0.0.0.0/0", **way)

    route(public, GatewayId=ec2.create_internet_gateway()["InternetGateway"]["InternetGatewayId"])
    for service in ("dynamodb", "sqs"):
        ec2.create_vpc_endpoint(
            VpcId=vpc,
            ServiceName=f"com.amazonaws.eu-west-1.{service}",
            VpcEndpointType="Interface",
            PrivateDnsEnabled=True,
        )
    cluster.eks["resourcesVpcConfig"] = {
        "endpointPublicAccess": False,
        "endpointPrivateAccess": True,
        "vpcId": vpc,
        "subnetIds": [public, private],
        "clusterSecurityGroupId": "sg-1",
    }
    assert "autoscaling, dynamodb, ec2, eks, elasticloadbalancing, events." in survey().problems

    route(
        private, NatGatewayId=ec2.create_nat_gateway(SubnetId=public)["NatGateway"]["NatGatewayId"]
    )
    wanted = {"ClusterName": "sandbox", "SubnetIds": private, "SecurityGroupIds": "sg-1"}
    code, parameters, problems = survey()
    assert code == 0
    assert parameters == wanted
    assert problems == ""


@pytest.mark.parametrize(("added", "source"), [(["sg-a"], "sg-a"), ([], "sg-c")])
def test_a_private_gate_gets_a_subnet_in_each_zone_and_the_control_planes_own_group(
    cluster, survey, lastcall, added, source
):
    ec2 = cluster.cloud.client("ec2")
    vpc = ec2.create_vpc(CidrBlock="10.9.0.0/16")["Vpc"]["VpcId"]
    subnets = [
        ec2.create_subnet(
            VpcId=vpc, CidrBlock=f"10.9.{number}.0/24", AvailabilityZone=f"eu-west-1{zone}"
        )["Subnet"]["SubnetId"]
        for number, zone in enumerate("aab")
    ]
    cluster.eks["resourcesVpcConfig"] = {
        "vpcId": vpc,
        "subnetIds": subnets,
        "securityGroupIds": added,
        "clusterSecurityGroupId": "sg-c",
    }
    cluster.add_managed_group("managed")
    cluster.stack.delete()

    parameters = survey().parameters
    text = lastcall("doctor", "--before-install", "--cluster", "sandbox").out

    chosen = set(parameters["GateSubnetIds"].split(","))
    assert chosen in ({subnets[0], subnets[2]}, {subnets[1], subnets[2]})
    assert parameters["GateVpcId"] == vpc
    assert parameters["GateSourceGroupId"] == source
    assert ("pods can reach the gate too" in text) == (not added)
    assert 'gate = "private"' in text
    assert "`lastcall setup --cluster sandbox" in text.splitlines()[-1]
