"""Pods that end only when their operator moves them, and nodes that Karpenter is launching."""

import pytest

from lastcall_sandbox.cluster.admin import pod_path
from tests.support.webhook import eviction_webhook


def operators_pod(cluster):
    life = cluster.apps.pod("machine", on=cluster.node, spec={"restartPolicy": "Never"}).first
    made = cluster.admin.create(
        {
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": "machine", "namespace": cluster.apps.namespace},
        }
    )
    owner = {"apiVersion": "v1", "kind": "ConfigMap", "name": "machine", "controller": True}
    patch = {"metadata": {"ownerReferences": [owner | {"uid": made["metadata"]["uid"]}]}}
    cluster.admin.request("PATCH", pod_path(life.pod), patch)
    return life


def test_an_operator_that_guards_its_pod_by_a_webhook_gets_a_real_eviction(cluster):
    machine = operators_pod(cluster)
    with eviction_webhook(cluster, machine, 429, "the machine will be migrated") as evicted:
        cluster.begin()
        cluster.run_for("30s")
        assert machine.name in evicted

        cluster.cluster.kubelet.exit(machine)
        assert cluster.finish().outcome == "clean"


def test_an_operators_pod_that_nothing_guards_is_left_to_finish(cluster):
    runner = operators_pod(cluster)
    cluster.begin()
    cluster.run_for("3m")
    assert runner.signalled_at is None


@pytest.mark.slow
def test_the_only_pod_waits_for_the_node_that_karpenter_is_launching(cluster):
    spare = cluster.add_karpenter_node()
    web = cluster.apps.deployment("web", on=cluster.node, serves=True, start="5s")
    cluster.apps.service(web)
    reserved = {"spec": {"taints": [{"key": "reserved", "effect": "NoSchedule"}]}}
    for instance in (cluster.staying, spare):
        cluster.patch_node(reserved, instance)
    cluster.admin.create(
        {
            "apiVersion": "karpenter.sh/v1",
            "kind": "NodeClaim",
            "metadata": {"name": "new"},
            "spec": {"nodeClassRef": {"group": "karpenter.k8s.aws"}},
        }
    )

    cluster.begin()
    cluster.run_for("2m")
    assert web.first.signalled_at is None

    cluster.add_node()
    assert cluster.finish().outcome == "clean"
