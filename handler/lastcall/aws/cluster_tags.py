"""The tags by which controllers and EKS mark an AWS resource as one cluster's."""

from lastcall.type_aliases import Labels

CLUSTER_TAG_PREFIX = "kubernetes.io/cluster/"  # The cluster's name follows, in the tag's key.
# Tags whose value is a cluster's name.
NAMING_TAGS = (
    "elbv2.k8s.aws/cluster",
    "ingress.k8s.aws/cluster",
    "aws:eks:cluster-name",
    "eks:cluster-name",
    "eks:eks-cluster-name",
    "cluster.k8s.amazonaws.com/name",
    "ebs.csi.aws.com/cluster-name",
    "KubernetesCluster",
)


def clusters_named_by(tags: Labels) -> set[str]:
    """The names of the clusters that a resource is tagged for."""
    by_key = {
        key.removeprefix(CLUSTER_TAG_PREFIX) for key in tags if key.startswith(CLUSTER_TAG_PREFIX)
    }
    return by_key.union(filter(None, map(tags.get, NAMING_TAGS)))
