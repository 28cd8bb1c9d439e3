"""What the marker changes for a drain."""

from dataclasses import replace

import pytest

from lastcall.drain.model.teardown_marker import Marker, Step
from tests.support.teardown import MARKER


@pytest.fixture
def cluster(make_cluster):
    return make_cluster()


def publish(cluster, /, **changes):
    now = cluster.clock.now()
    marker = replace(Marker("sandbox", "a1", Step.RELEASE, now, now, now + 600), **changes)
    folder, _, name = MARKER.rpartition("/")
    cluster.admin.request("POST", folder, {"metadata": {"name": name}, "data": marker.to_data()})
    return marker


@pytest.mark.also_real
def test_a_controllers_node_is_held_until_the_balancers_are_released(cluster):
    controller = cluster.apps.deployment("aws-load-balancer-controller", on=cluster.node)
    app = cluster.apps.deployment("app", on=cluster.node)
    cluster.apps.budget(app, max_unavailable=0)
    shipper = cluster.apps.daemonset("fluent-bit")
    publish(cluster)

    cluster.begin()
    cluster.run_for("2m")

    assert app.first.gone_at
    assert controller.first.running
    assert shipper.on(cluster.node)[0].running
    assert "teardown still needs it" in cluster.blockers()
    cluster.admin.request("PATCH", MARKER, {"data": {"step": "workloads"}})
    assert cluster.finish(limit="3m").outcome == "clean"


def test_the_hold_ends_at_the_teardowns_deadline(cluster):
    driver = cluster.apps.deployment("ebs-csi-controller", on=cluster.node)
    deadline = int(cluster.clock.now()) + 120
    publish(cluster, step=Step.WORKLOADS, delete_volumes=True, deadline=deadline)

    cluster.scale_in(limit="5m")

    assert driver.first.signalled_at >= deadline


def test_another_clusters_marker_changes_nothing(cluster):
    app = cluster.apps.deployment("app", on=cluster.node)
    cluster.apps.budget(app, max_unavailable=0)
    publish(cluster, cluster="sandbox-2")

    cluster.begin()
    cluster.run_for("10s")

    assert app.first.running
    assert "budget" in cluster.blockers()
    assert "sandbox-2" in cluster.lines("Teardown marker not read")[0]["error"]


def test_the_last_healthy_target_does_not_wait_for_a_replacement(cluster):
    cluster.add_balancer("web", "alb", members=[cluster.leaving])
    publish(cluster)

    cluster.begin(replace=True)

    assert "label" in cluster.marks()
