"""Ordinary pods, budgets and refusals."""

from itertools import pairwise

import pytest

from lastcall.clock import format_time
from lastcall_sandbox.cluster.admin import path_of, pod_path
from tests.support.volumes import attach, mounting


@pytest.mark.also_real
def test_the_node_is_held_until_an_evicted_pod_is_gone(cluster):
    app = cluster.apps.deployment("app", on=cluster.node, pre_stop="60s")

    cluster.scale_in()

    assert app.first.signalled_at + 60 <= app.first.gone_at <= cluster.action().closed_at
    assert not app.first.killed


def test_pods_stop_while_the_balancer_drains_so_the_waits_do_not_add_up(cluster):
    app = cluster.apps.deployment("app", on=cluster.node, shutdown="8s")
    pool = cluster.add_balancer("web", "alb", delay="40s")

    cluster.scale_in()

    assert app.first.gone_at < pool.unused_at(*pool.of(cluster.leaving.id))


def test_strict_order_evicts_nothing_until_the_balancers_are_left(make_cluster):
    cluster = make_cluster(order="strict")
    app = cluster.apps.deployment("app", on=cluster.node)
    pool = cluster.add_balancer("web", "alb", delay="20s")

    cluster.scale_in()

    assert app.first.signalled_at >= pool.unused_at(*pool.of(cluster.leaving.id))


@pytest.mark.also_real
def test_a_budget_lets_pods_go_one_at_a_time(make_cluster):
    cluster = make_cluster(replace_pods="false")
    app = cluster.apps.deployment("app", 3, on=cluster.node, start="10s")
    cluster.apps.budget(app, max_unavailable=1)

    assert cluster.scale_in().outcome == "clean"

    signals = sorted(life.signalled_at for life in app.on(cluster.node))
    assert len(signals) == 3
    assert all(later - earlier >= 10 for earlier, later in pairwise(signals))


@pytest.mark.also_real
def test_a_new_pod_of_the_same_name_is_not_waited_for(cluster):
    database = cluster.apps.statefulset("db", on=cluster.node, shutdown="3s")

    cluster.scale_in()

    cluster.run(lambda: database.running)
    (again,) = database.running
    assert again.name == "db-0"
    assert again.node == cluster.staying.node
    assert again.signalled_at is None


@pytest.mark.also_real
def test_emptydir_pods_go_and_mirror_and_finished_pods_hold_nothing(cluster):
    apps = cluster.apps
    on = cluster.node
    scratch = apps.deployment("app", on=on, spec={"volumes": [{"name": "tmp", "emptyDir": {}}]})
    mirror = apps.pod(
        "static", annotations={"kubernetes.io/config.mirror": "1"}, spec={"nodeName": on}
    )
    done = apps.job("done", on=on)
    cluster.cluster.kubelet.exit(done.first)

    assert cluster.scale_in().outcome == "clean"

    assert not scratch.first.killed
    assert mirror.first.signalled_at is None
    assert done.first.signalled_at is None


@pytest.mark.also_real
def test_a_job_is_waited_for_up_to_its_limit(make_cluster):
    cluster = make_cluster(job_wait="40s")
    quick, slow = (cluster.apps.job(name, on=cluster.node).first for name in ("quick", "slow"))
    cluster.timers.after(20, lambda: cluster.cluster.kubelet.exit(quick))

    record = cluster.scale_in()

    assert quick.signalled_at is None
    assert slow.signalled_at >= record.started_at + 40
    (disruption,) = record.disruptions
    assert disruption.kind == "work-cut-short"
    assert slow.name in disruption.subject


@pytest.mark.also_real
def test_only_a_mark_that_is_not_in_the_template_holds_the_node(cluster):
    mark = {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}
    always = cluster.apps.deployment("always", on=cluster.node, annotations=mark).first
    busy = cluster.apps.deployment("busy", on=cluster.node).first
    cluster.admin.request("PATCH", pod_path(busy.pod), {"metadata": {"annotations": mark}})
    cluster.begin()
    cluster.run_for("20s")
    assert always.signalled_at is None
    assert busy.signalled_at is None

    cluster.admin.request(
        "PATCH", pod_path(busy.pod), {"metadata": {"annotations": dict.fromkeys(mark)}}
    )

    assert cluster.finish().outcome == "clean"
    assert busy.gone_at <= always.signalled_at


@pytest.mark.also_real
def test_a_pod_stuck_terminating_is_given_its_grace_and_a_margin(make_cluster):
    cluster = make_cluster(head_start="0s")
    app = cluster.apps.deployment("app", on=cluster.node, grace="10s")
    cluster.admin.request(
        "PATCH", pod_path(app.first.pod), {"metadata": {"finalizers": ["a.b/keep"]}}
    )
    cluster.cluster.kubelet.silent.add(cluster.node)

    record = cluster.scale_in()

    assert 65 <= cluster.held() < 120
    assert any("stuck terminating" in entry.text for entry in record.timeline)
    assert cluster.admin.request("GET", pod_path(app.first.pod))["metadata"]["finalizers"]


@pytest.mark.also_real
@pytest.mark.parametrize(("silent_for", "held"), [(600, False), (10, True)])
def test_a_node_that_stopped_reporting_minutes_ago_holds_nothing(cluster, silent_for, held):
    cluster.apps.pod("session", on=cluster.node)
    app = cluster.apps.deployment("app", on=cluster.node)
    cluster.cluster.kubelet.silent.add(cluster.node)
    since = format_time(cluster.clock.now() - silent_for)
    unknown = {"type": "Ready", "status": "Unknown", "lastTransitionTime": since}
    cluster.patch_node({"status": {"conditions": [unknown]}}, subresource="/status")

    cluster.begin()

    assert cluster.is_held() is held
    assert cluster.record().outcome == (None if held else "interrupted")
    assert (
        held
        or "deletionTimestamp" in cluster.admin.request("GET", pod_path(app.first.pod))["metadata"]
    )


@pytest.mark.also_real
def test_the_csi_driver_outlives_the_volumes_of_evicted_pods(cluster):
    cluster.apps.statefulset("db", on=cluster.node, spec=mounting(cluster, "pv-db"))
    stays = {"lastcall/drain": "skip"}
    cluster.apps.pod(
        "cache", on=cluster.node, annotations=stays, spec=mounting(cluster, "pv-cache")
    )
    (driver,) = cluster.apps.daemonset("ebs-csi-node").on(cluster.node)
    attachment = attach(cluster, "pv-db")
    _ = attach(cluster, "pv-cache")
    cluster.begin()
    cluster.run_for("15s")
    assert cluster.record().stage == "volumes"
    assert driver.signalled_at is None

    cluster.admin.request("DELETE", path_of(attachment))

    assert cluster.finish(limit="60s").outcome == "clean"
    assert not driver.killed


def test_the_wait_for_volumes_is_bounded(make_cluster):
    cluster = make_cluster(volume_wait="15s")
    attach(cluster, "pv-stuck")

    record = cluster.scale_in()

    assert 15 <= cluster.held() < 45
    assert any("pv-stuck" in entry.text and entry.warning for entry in record.timeline)
