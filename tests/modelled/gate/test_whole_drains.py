"""A cordoned node leaves its balancers only for a whole drain, and can then be rebooted."""

import pytest

from lastcall_sandbox.cluster.kubelet import APP_LABEL
from tests.support.evictions import (
    cordon,
    finish,
    has_healthy_target,
    holds_throughout,
    is_in,
    keep_asking,
    kinds,
    local_web,
    until_over,
    web,
)


def test_one_pod_of_a_local_service_does_not_take_the_node_out_for_the_others(cluster):
    asked, _ = local_web(cluster, "asked")
    other, pool = local_web(cluster, "other")
    cordon(cluster)

    assert keep_asking(cluster, asked.first, "2m") == 201

    assert asked.lives[1].ready_at <= asked.first.signalled_at
    assert other.first.signalled_at is None
    assert is_in(pool, cluster.leaving)


def test_a_balancers_only_target_stays_and_the_drain_still_ends(make_cluster):
    cluster = make_cluster(gate="true", replacement_wait="40s")
    web(cluster)
    pool = cluster.add_balancer("web", "classic", members=[cluster.leaving])

    removal = cluster.kubectl_drain(cluster.leaving)

    assert until_over(cluster, removal, "2m") == "succeeded"
    assert is_in(pool, cluster.leaving)


@pytest.mark.slow
def test_a_node_stays_in_its_balancer_until_the_one_before_it_is_healthy_again(cluster):
    port = cluster.apps.service(cluster.apps.deployment("web", 2, on=cluster.node, serves=True))
    pool = cluster.add_balancer("web", "classic", port=port, delay="5s")
    until_over(cluster, cluster.kubectl_drain(cluster.leaving))
    cordon(cluster, on=False)

    removal = cluster.kubectl_drain(cluster.staying)

    assert holds_throughout(cluster, lambda: has_healthy_target(pool), "2m")
    assert until_over(cluster, removal) == "succeeded"
    assert not is_in(pool, cluster.staying)


def test_a_drained_node_stays_out_while_someone_debugs_it(cluster):
    web(cluster)
    pool = cluster.add_balancer("web", "alb", delay="5s")
    until_over(cluster, cluster.kubectl_drain(cluster.leaving))

    cluster.apps.pod("debugger", spec={"nodeName": cluster.node})
    cluster.run_for("7m")

    assert not is_in(pool, cluster.leaving)


@pytest.mark.also_real
def test_a_finished_job_keeps_kubectl_waiting_until_the_node_has_left_its_balancer(cluster):
    job = cluster.apps.job("job", on=cluster.node).first
    pool = cluster.add_balancer("web", "alb", delay="40s")
    removal = cluster.kubectl_drain(cluster.leaving)
    cluster.run_for("12s")

    finish(cluster, job)

    assert until_over(cluster, removal) == "succeeded"
    assert 0 <= removal.ended_at - pool.quiet_at(*pool.of(cluster.leaving.id)) < 10


def test_a_reboot_after_a_drain_of_some_pods_is_recorded(cluster):
    web(cluster)
    cluster.apps.deployment("left", on=cluster.node)
    cluster.add_balancer("web", "alb")
    until_over(cluster, cluster.kubectl_drain(cluster.leaving, selector=f"{APP_LABEL}=web"))

    cluster.reboot(cluster.leaving, "30s")
    cluster.run_for("40s")
    cordon(cluster, on=False)

    assert kinds(cluster.finish()) == ["died-in-balancer"]


def test_a_reboot_is_unverified_if_a_session_ended_before_the_node_had_left(cluster):
    session = cluster.apps.pod("session", on=cluster.node, shutdown="0s").first
    cluster.add_balancer("web", "alb", delay="60s")
    removal = cluster.kubectl_drain(cluster.leaving)
    cluster.run_for("12s")
    cluster.admin.request("DELETE", f"/api/v1/namespaces/{cluster.apps.namespace}/pods/session")
    until_over(cluster, removal)

    cluster.reboot(cluster.leaving, "2m")
    cluster.run_for("130s")
    cordon(cluster, on=False)

    assert session.gone_at
    assert cluster.finish().unvouched == ["its load balancers"]


def test_a_cordon_of_ours_stays_once_kubectl_has_drained_the_node_under_it(cluster):
    job = cluster.apps.job("job", retries=0, on=cluster.node).first
    cluster.cluster.autoscaler.longest_grace = 30
    assert until_over(cluster, cluster.scale_down(cluster.leaving)) == "gave up"
    cluster.run(lambda: "cordon" in cluster.marks())
    removal = cluster.kubectl_drain(cluster.leaving)
    cluster.run_for("20s")

    cluster.cluster.kubelet.exit(job)
    assert until_over(cluster, removal) == "succeeded"
    cluster.run_for("3m")

    assert "cordon" in cluster.marks()
