"""A managed group's upgrade, cluster-autoscaler and Karpenter."""

import pytest

from lastcall.drain.model.marks import NO_SCALE_DOWN
from lastcall_sandbox.cluster.admin import pod_path
from lastcall_sandbox.timing import wait_until
from tests.support.evictions import (
    KARPENTER_TAINT,
    annotations,
    ask,
    cordon,
    finish,
    keep_asking,
    kinds,
    until_over,
    web,
)

TOLERATES_ALL = {"tolerations": [{"operator": "Exists"}]}


def test_an_upgrade_never_fails_for_a_session_and_the_record_says_what_it_cost(cluster):
    cluster.add_managed_group("managed")
    old = cluster.add_node("managed")
    session = cluster.apps.pod("session", on=old.node, shutdown="5m").first

    removal = cluster.upgrade(old)

    assert until_over(cluster, removal) == "succeeded"
    assert (
        5 * 60 < session.signalled_at - removal.began_at < session.gone_at - removal.began_at < 840
    )
    assert not session.killed
    assert kinds(cluster.finish(old)) == ["session-lost"]


def test_the_hook_of_a_managed_scale_in_keeps_a_session_past_ekss_15_minutes(cluster):
    cluster.add_managed_group("managed")
    old = cluster.add_node("managed")
    session = cluster.apps.pod("session", on=old.node).first

    cluster.begin(old)
    cluster.run_for("16m")

    assert session.signalled_at is None
    assert cluster.record(old).gate.evictor == "eks"


@pytest.mark.also_real
def test_the_autoscaler_needs_no_flag_and_daemons_outlive_the_apps(cluster):
    app = web(cluster, start="3m")  # Longer than it accepts a refusal.
    (shipper,) = cluster.apps.daemonset("shipper").on(cluster.node)

    removal = cluster.scale_down(cluster.leaving)
    record = cluster.finish()

    assert removal.ending == "succeeded"
    assert record.outcome == "clean"
    assert app.lives[1].ready_at <= app.first.signalled_at
    assert app.first.gone_at <= shipper.signalled_at


@pytest.mark.also_real
def test_a_job_that_ends_after_the_autoscalers_dry_run_is_removed_for_it(cluster):
    job = cluster.apps.job("job", retries=0, on=cluster.node).first
    removal = cluster.scale_down(cluster.leaving)
    cluster.run_for("20s")

    finish(cluster, job)

    assert until_over(cluster, removal, "1m") == "succeeded"
    assert cluster.finish().outcome == "clean"


def test_the_autoscaler_does_not_loop_on_work_that_outlasts_its_patience(cluster):
    job = cluster.apps.job("job", retries=0, on=cluster.node).first
    cluster.cluster.autoscaler.longest_grace = 60
    removal = cluster.scale_down(cluster.leaving)
    assert until_over(cluster, removal) == "gave up"
    assert NO_SCALE_DOWN in annotations(cluster)  # Or it would pick the node again at once.
    cluster.run_for("2m")
    assert job.signalled_at is None
    assert "cordon" in cluster.marks()

    cluster.cluster.kubelet.exit(job)

    assert cluster.finish().outcome == "called-off"
    assert cluster.marks() == set()
    assert NO_SCALE_DOWN not in annotations(cluster)


@pytest.mark.also_real
def test_karpenters_instance_lives_until_it_has_left_its_balancers(cluster):
    cluster.karpenter.termination_delay = 0
    node = cluster.add_karpenter_node(labels={"lastcall/max-hold": "1h"})
    app = web(cluster, on=node.node)
    pool = cluster.add_balancer("web", "alb", delay="60s")

    removal = cluster.disrupt(node)
    assert until_over(cluster, removal) == "succeeded"
    record = cluster.finish(node)

    assert app.lives[1].ready_at <= app.first.signalled_at
    assert 0 <= node.off_at - pool.quiet_at(*pool.of(node.id)) < 20
    assert record.outcome == "clean"
    assert record.group == ""
    assert round(record.deadline - record.gate.since) == 3600


@pytest.mark.also_real
def test_a_finished_job_that_kubectl_deletes_is_clean(cluster):
    job = cluster.apps.job("job", retries=0, on=cluster.node).first
    cordon(cluster)
    keep_asking(cluster, job, "30s")

    cluster.cluster.kubelet.exit(job)
    wait_until(
        lambda: cluster.admin.request("GET", pod_path(job.pod))["status"]["phase"] == "Succeeded",
        "its end",
    )
    keep_asking(cluster, job, "10s")

    # The Job's controller removes its finalizer in its own time.
    wait_until(lambda: cluster.admin.attempt("GET", pod_path(job.pod)) is None, "its deletion")
    assert cluster.scale_in().outcome == "clean"


def test_a_karpenter_node_with_no_pod_to_hold_is_held_by_its_node(cluster):
    node = cluster.add_karpenter_node()
    cluster.apps.daemonset("kube-proxy", spec=TOLERATES_ALL)
    pool = cluster.add_balancer("web", "alb", delay="20s")

    until_over(cluster, cluster.disrupt(node))

    assert pool.quiet_at(*pool.of(node.id)) <= node.off_at
    assert cluster.finish(node).outcome == "clean"


def test_a_karpenter_node_with_no_pod_that_is_deleted_by_hand_is_recorded_as_harmed(cluster):
    node = cluster.add_karpenter_node()
    cluster.add_balancer("web", "alb", delay="60s")

    cluster.admin.request("DELETE", f"/api/v1/nodes/{node.node}")

    assert kinds(cluster.finish(node)) == ["died-in-balancer"]


def test_a_pod_gets_its_grace_period_within_the_nodeclaims_deadline(cluster):
    node = cluster.add_karpenter_node()
    session = cluster.apps.pod("session", on=node.node, shutdown="20s").first

    removal = cluster.disrupt(node, grace=180)
    record = cluster.finish(node)

    assert 60 < session.signalled_at - removal.began_at < session.gone_at - removal.began_at < 180
    assert kinds(record) == ["session-lost"]


def test_a_spot_warning_that_came_first_bounds_a_karpenter_drain(cluster):
    node = cluster.add_karpenter_node()
    session = cluster.apps.pod("session", on=node.node, shutdown="20s").first
    cluster.interrupt(node)
    cluster.run_for("2s")

    cluster.disrupt(node)
    cluster.run(lambda: node.off_at)

    assert session.gone_at < node.off_at
    assert not session.killed


def test_karpenters_taint_alone_holds_nobody_elses_eviction(cluster):
    """The taint takes the node out of its balancers, so a Local Service may need that eviction."""
    node = cluster.add_karpenter_node()
    app = web(cluster, on=node.node)
    cluster.patch_node({"spec": {"taints": [KARPENTER_TAINT]}}, node)

    assert ask(cluster, app.first) == (201, "")
    cluster.run_for("15s")
    assert cluster.marks(node) == set()
