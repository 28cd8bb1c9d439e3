"""EKS: the cluster's endpoint, a token for it, and the status of its node groups."""

import base64
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

from botocore.auth import SigV4QueryAuth
from botocore.awsrequest import AWSRequest
from botocore.loaders import create_loader
from botocore.regions import EndpointResolver

from lastcall.aws.session import Aws, call, calling, items
from lastcall.errors import ApiError, ClusterGoneError, suppress_codes


@dataclass(frozen=True)
class ClusterAddress:
    """Where a cluster's API server is, and who can reach it, as EKS describes them."""

    endpoint: str
    ca_bundle: str
    deleting: bool
    # For `doctor`, to say why the cluster cannot be reached or refuses a role.
    public_to: tuple[str, ...] | None = None  # Address ranges. None if EKS did not say.
    authentication_mode: str = ""
    has_private_endpoint: bool = False
    vpc_id: str = ""
    subnets: tuple[str, ...] = ()
    security_group: str = ""  # The cluster security group, which reaches the control plane.
    added_groups: tuple[str, ...] = ()  # The control plane's other security groups.


def describe_cluster(aws: Aws, name: str) -> ClusterAddress:
    """How to reach the cluster's API server. Raises ClusterGoneError if the cluster is deleted."""
    cluster = None
    with suppress_codes("ResourceNotFoundException"):
        cluster = call(aws, "eks:DescribeCluster", name=name)["cluster"]
    if cluster is None:
        raise ClusterGoneError(f"cluster {name} no longer exists")
    deleting = cluster.get("status") == "DELETING"
    bundle = cluster.get("certificateAuthority", {}).get("data")
    if not (cluster.get("endpoint") and bundle):
        if deleting:
            raise ClusterGoneError(f"cluster {name} is being deleted")
        raise ApiError("eks:DescribeCluster", f"cluster {name} has no endpoint yet")
    network = cluster.get("resourcesVpcConfig", {})
    ranges = network.get("publicAccessCidrs") if network.get("endpointPublicAccess", True) else []
    return ClusterAddress(
        cluster["endpoint"],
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


def cluster_exists(aws: Aws, name: str) -> bool:
    # The name may come from a tag, which can hold text that EKS refuses as a name.
    with suppress_codes("ResourceNotFoundException", "InvalidParameterException"):
        return bool(call(aws, "eks:DescribeCluster", name=name))
    return False


def list_clusters(aws: Aws) -> Iterator[str]:
    return items(aws, "eks:ListClusters", "clusters")


def nodegroup_status(aws: Aws, cluster: str, name: str) -> str:
    """A managed node group's status, such as ACTIVE, UPDATING or DELETING."""
    reply = call(aws, "eks:DescribeNodegroup", clusterName=cluster, nodegroupName=name)
    return str(reply["nodegroup"].get("status"))


def make_token(aws: Aws, cluster: str) -> str:
    """A bearer token for the cluster: a presigned STS request, valid for 15 minutes.

    Signing is local, and needs no permission.
    """
    with calling("signing an EKS token"):
        credentials = aws.session.get_credentials()
        if credentials is None:
            raise ApiError("signing an EKS token", "there are no AWS credentials")
        region = aws.session.region_name
        request = AWSRequest(
            "GET",
            f"https://{sts_host(region)}/?Action=GetCallerIdentity&Version=2011-06-15",
            headers={"x-k8s-aws-id": cluster},
        )
        SigV4QueryAuth(credentials.get_frozen_credentials(), "sts", region, 60).add_auth(request)
    return "k8s-aws-v1." + base64.urlsafe_b64encode(str(request.url).encode()).decode().rstrip("=")


@cache
def sts_host(region: str) -> str:
    """The region's own STS host. EKS accepts no other, whatever endpoint the SDK is given."""
    endpoint = EndpointResolver(create_loader().load_data("endpoints")).construct_endpoint(
        "sts", region
    )
    if endpoint is None:
        raise ApiError("signing an EKS token", f"botocore knows no STS host for region {region}")
    return str(endpoint["hostname"])
