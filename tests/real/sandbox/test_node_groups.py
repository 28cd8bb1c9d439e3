"""What EKS reports about a managed node group, to the function's role."""

import pytest

from lastcall.aws.eks import nodegroup_status
from lastcall.errors import ApiError


@pytest.fixture
def node(cluster):
    cluster.add_managed_group("managed")
    return cluster.add_node("managed")


def status(cluster, name="managed"):
    return nodegroup_status(cluster.cloud.as_function, cluster.name, name)


def test_a_group_is_updating_until_its_upgrade_has_terminated_the_instance(cluster, node):
    assert status(cluster) == "ACTIVE"

    removal = cluster.upgrade(node)
    cluster.run(lambda: removal.ending)
    assert status(cluster) == "UPDATING"

    cluster.run(lambda: node.off_at)
    assert status(cluster) == "ACTIVE"


def test_a_group_is_active_as_soon_as_its_upgrade_is_called_off(cluster, node):
    cluster.upgrade(node).call_off()

    assert status(cluster) == "ACTIVE"


def test_a_status_can_be_set_by_hand(cluster, node):
    cluster.node_groups.set_status("managed", "DELETING")

    assert status(cluster) == "DELETING"


def test_an_unknown_group_is_an_error(cluster):
    with pytest.raises(ApiError) as raised:
        status(cluster, "other")

    assert raised.value.code == "ResourceNotFoundException"


def test_the_role_cannot_read_another_clusters_groups(cluster, node):
    with pytest.raises(ApiError) as raised:
        nodegroup_status(cluster.cloud.as_function, f"{cluster.name}-2", "managed")

    assert raised.value.code == "AccessDeniedException"


def test_a_scale_in_holds_the_instance_before_eks_evicts(cluster, node):
    cluster.groups.terminate(node)

    reply = cluster.cloud.client("autoscaling").describe_auto_scaling_instances(
        InstanceIds=[node.id]
    )

    assert reply["AutoScalingInstances"][0]["LifecycleState"] == "Terminating:Wait"
    assert not cluster.cluster.node(node.node)["spec"].get("unschedulable")
