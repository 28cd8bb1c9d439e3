"""EKS: the cluster's endpoint, a token for it, and the status of its node groups."""

import base64
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

from botocore.auth import SigV4QueryAuth
from botocore.awsrequest import AWSRequest
from botocore.loaders import create_loader
from botocore.regions import EndpointResolver

from lastcall.aws.session import Aws, calling
from lastcall.errors import ApiError, ClusterGoneError

if TYPE_CHECKING:
    from mypy_boto3_eks import EKSClient


@dataclass(frozen=True)
class ClusterAddress:
    endpoint: str
    ca_bundle: str
    deleting: bool
    # For `doctor`, to say why the cluster cannot be reached or refuses a role.
    public_to: tuple[str, ...] | None = None  # Empty for a private endpoint. None: not told.
    authentication_mode: str = ""
    has_private_endpoint: bool = False
    vpc_id: str = ""
    subnets: tuple[str, ...] = ()
    security_group: str = ""  # The one that EKS made. Its members may reach the control plane.
    added_groups: tuple[str, ...] = ()  # Those that its creator gave the control plane.


def describe_cluster(aws: Aws, name: str) -> ClusterAddress:
    client: EKSClient = aws.client("eks")
    try:
        with calling("eks:DescribeCluster"):
            cluster = client.describe_cluster(name=name)["cluster"]
    except ApiError as error:
        if error.code == "ResourceNotFoundException":
            raise ClusterGoneError(f"cluster {name} no longer exists") from error
        raise
    deleting = cluster.get("status") == "DELETING"
    endpoint = cluster.get("endpoint")
    bundle = cluster.get("certificateAuthority", {}).get("data")
    if endpoint and bundle:
        network = cluster.get("resourcesVpcConfig", {})
        ranges = (
            network.get("publicAccessCidrs") if network.get("endpointPublicAccess", True) else []
        )
        return ClusterAddress(
            endpoint,
            base64.b64decode(bundle).decode(),
            deleting,
            public_to=None if ranges is None else tuple(ranges),
            authentication_mode=cluster.get("accessConfig", {}).get("authenticationMode", ""),
            has_private_endpoint=network.get("endpointPrivateAccess", False),
            vpc_id=network.get("vpcId", ""),
            subnets=tuple(network.get("subnetIds", ())),
            security_group=network.get("clusterSecurityGroupId", ""),
            added_groups=tuple(network.get("securityGroupIds", ())),
        )
    if deleting:
        raise ClusterGoneError(f"cluster {name} is being deleted")
    raise ApiError("eks:DescribeCluster", f"cluster {name} has no endpoint yet")


def cluster_exists(aws: Aws, name: str) -> bool:
    try:
        with calling("eks:DescribeCluster"):
            aws.client("eks").describe_cluster(name=name)
    except ApiError as error:
        # A tag can hold what is no cluster's name.
        if error.code not in ("ResourceNotFoundException", "InvalidParameterException"):
            raise
        return False
    return True


def list_clusters(aws: Aws) -> list[str]:
    client: EKSClient = aws.client("eks")
    with calling("eks:ListClusters"):
        pages = client.get_paginator("list_clusters").paginate()
        return [name for page in pages for name in page["clusters"]]


def nodegroup_status(aws: Aws, cluster: str, name: str) -> str:
    """A managed node group's status, such as ACTIVE, UPDATING or DELETING."""
    client: EKSClient = aws.client("eks")
    with calling("eks:DescribeNodegroup"):
        reply = client.describe_nodegroup(clusterName=cluster, nodegroupName=name)
    return reply["nodegroup"].get("status", "")


def make_token(aws: Aws, cluster: str) -> str:
    """A presigned STS request, valid for 15 minutes. Signing is local and needs no permission."""
    session = aws.session
    with calling("signing an EKS token"):
        credentials = session.get_credentials()
        if credentials is None:
            raise ApiError("signing an EKS token", "there are no AWS credentials")
        region = session.region_name
        request = AWSRequest(
            "GET",
            f"https://{sts_host(region)}/?Action=GetCallerIdentity&Version=2011-06-15",
            headers={"x-k8s-aws-id": cluster},
        )
        SigV4QueryAuth(credentials.get_frozen_credentials(), "sts", region, 60).add_auth(request)
    return "k8s-aws-v1." + base64.urlsafe_b64encode(str(request.url).encode()).decode().rstrip("=")


@cache
def sts_host(region: str) -> str:
    """The region's own. EKS accepts only a real STS host, whatever endpoint the SDK is given."""
    endpoint = EndpointResolver(create_loader().load_data("endpoints")).construct_endpoint(
        "sts", region
    )
    if endpoint is None:
        raise ApiError("signing an EKS token", f"botocore knows no STS host for region {region}")
    return str(endpoint["hostname"])
