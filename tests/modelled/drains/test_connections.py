"""A replaced pod runs on for its open connections."""

import pytest

from lastcall.drain.pods.verdicts import CONNECTION_DRAINING
from tests.support.cases import slow


def chat(cluster, asks_for=None):
    annotations = {CONNECTION_DRAINING: asks_for} if asks_for else {}
    app = cluster.apps.deployment(
        "chat", on=cluster.node, serves=True, start="5s", annotations=annotations
    )
    cluster.apps.service(app)
    return app.first, cluster.add_ip_balancer(app, "alb")


def ran_on_for(old, pool):
    """Returns for how many seconds the pod kept running after its target was deregistered."""
    (target,) = pool.of(old.address)
    return old.signalled_at - target.deregistered_at


@pytest.mark.also_real
def test_a_pod_runs_on_while_a_balancer_holds_its_node_and_that_costs_no_time(cluster):
    old, pool = chat(cluster)
    cluster.add_balancer("ingress", "alb", delay="300s")

    record = cluster.scale_in()

    assert ran_on_for(old, pool) > 200
    assert cluster.held() < 310
    assert record.outcome == "clean"


@pytest.mark.also_real
def test_a_pod_holds_no_node_for_its_connections_unless_it_asks(cluster):
    chat(cluster)
    cluster.scale_in()
    assert cluster.held() < 60


@pytest.mark.also_real
def test_a_pod_gets_the_time_that_it_asks_for_and_status_says_so(cluster, lastcall):
    old, pool = chat(cluster, "4m")
    cluster.begin()
    cluster.run_for("2m")

    assert f"the open connections of {cluster.apps.namespace}/{old.name}" in lastcall("status").out
    assert cluster.finish().outcome == "clean"
    assert 238 < ran_on_for(old, pool) < 260


@pytest.mark.also_real
def test_the_plan_counts_the_time_that_a_pod_asks_for(cluster, lastcall):
    chat(cluster, "4m")
    assert "its open connections get 4m" in " ".join(lastcall("plan", cluster.node).out.split())


@pytest.mark.slow
def test_the_deadline_comes_before_the_connections(make_cluster):
    cluster = make_cluster(max_hold="5m")
    old, _ = chat(cluster, "2h")

    record = cluster.scale_in()

    assert 200 < cluster.held() <= 305
    assert not old.killed
    assert record.outcome == "clean"


@pytest.mark.parametrize("value", ["soon", *slow("-5m")])
def test_a_value_that_is_not_a_duration_is_named_and_ignored(cluster, value):
    chat(cluster, value)

    record = cluster.scale_in()

    assert any(f"{CONNECTION_DRAINING}={value!r}" in entry.text for entry in record.timeline)
    assert cluster.held() < 60
