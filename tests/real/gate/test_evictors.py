"""A managed group's upgrade, cluster-autoscaler and Karpenter."""

import pytest

from tests.support.evictions import (
    ask,
    log_out,
)


# The model drops a node's pods with its Node.
@pytest.mark.parametrize("end", ["by itself", "past the gate", "never"])
@pytest.mark.slow
def test_a_job_is_clean_only_if_it_had_ended_when_karpenter_terminated(cluster, end):
    cluster.karpenter.termination_delay = 0
    node = cluster.add_karpenter_node()
    job = cluster.apps.job("job", retries=0, on=node.node, shutdown="0s").first
    cluster.admin.request("DELETE", f"/api/v1/nodes/{node.node}")  # So only the pod holds it.
    cluster.run_for("3m")

    if end == "by itself":
        cluster.cluster.kubelet.exit(job)
    elif end == "past the gate":
        cluster.webhook.turn_off()
        ask(cluster, job)
    else:
        cluster.groups.power_off(node)
    cluster.run_for("10s")
    cluster.tick()  # While a finished pod has not been collected yet.

    assert (cluster.finish(node).outcome == "clean") == (end == "by itself")


@pytest.mark.slow
@pytest.mark.parametrize("has_ended", [True, False])
def test_a_session_is_clean_only_if_it_had_ended_when_karpenter_terminated(cluster, has_ended):
    cluster.karpenter.termination_delay = 0
    node = cluster.add_karpenter_node()
    session = cluster.apps.pod("session", on=node.node, shutdown="0s").first
    cluster.admin.request("DELETE", f"/api/v1/nodes/{node.node}")
    cluster.run_for("15s")

    if has_ended:
        log_out(cluster, session)
    else:
        cluster.groups.power_off(node)

    assert (cluster.finish(node).outcome == "clean") == has_ended
