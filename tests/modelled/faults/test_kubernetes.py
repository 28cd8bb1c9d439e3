"""The API server is down, slow or unwilling, and others change the Node."""

import pytest

from tests.support.cluster import EXCLUDE
from tests.support.shop import Shop


@pytest.mark.also_real
def test_a_node_that_is_deleted_in_mid_drain_still_waits_for_its_pods_and_balancers(cluster):
    shop = Shop(cluster, shutdown="20s")
    cluster.begin()

    cluster.admin.request("DELETE", f"/api/v1/nodes/{cluster.node}")

    shop.assert_drained_safely("no-node")


@pytest.mark.also_real
def test_a_node_that_is_reopened_is_closed_again_and_its_new_pods_are_drained(cluster):
    shop = Shop(cluster, delay="30s")
    cluster.begin()

    reopened = {"unschedulable": False, "taints": []}
    cluster.patch_node({"metadata": {"labels": {EXCLUDE: None}}, "spec": reopened})
    late = cluster.apps.deployment("late", shutdown="3s", spec={"nodeName": cluster.node}).first
    another = cluster.add_balancer("new", "alb", delay="40s", members=[cluster.leaving])
    cluster.run_for("5s")

    assert cluster.marks() == {"cordon", "taint", "label"}
    shop.assert_drained_safely()
    assert not late.killed
    assert another.quiet_at(*another.of(cluster.leaving.id)) <= cluster.action().closed_at
