"""Pods that take balancer traffic on their own node."""

import pytest


def ingress(cluster, replicas, **options):
    app = cluster.apps.deployment("ingress", replicas, serves=True, start="10s", **options)
    port = cluster.apps.service(app, local=True)
    pool = cluster.add_balancer("edge", "alb", port=port, delay="30s")
    for target in pool.listed():
        target.health = "healthy" if cluster.network.passes_health_check(target) else "unhealthy"
    return app, pool


def left_at(cluster, pool):
    return pool.unused_at(*pool.of(cluster.leaving.id))


def test_a_pod_behind_a_local_service_waits_for_the_balancers(cluster):
    app, pool = ingress(cluster, 2)
    other = cluster.apps.deployment("other", on=cluster.node).first

    cluster.scale_in()

    assert other.signalled_at < left_at(cluster, pool) <= app.on(cluster.node)[0].signalled_at


@pytest.mark.parametrize("options", [{"host_port": 80}, {"spec": {"hostNetwork": True}}])
def test_a_pod_on_the_hosts_network_waits_for_the_balancers(cluster, options):
    app = cluster.apps.deployment("edge", on=cluster.node, **options)
    pool = cluster.add_balancer("edge", "alb", delay="20s")

    cluster.scale_in()

    assert app.first.signalled_at >= left_at(cluster, pool)


def test_one_replica_goes_ahead_so_that_the_service_never_goes_dark(cluster):
    app, pool = ingress(cluster, 2, on=cluster.node)
    cluster.groups.terminate(cluster.leaving)

    def released_and_never_dark():
        assert any(each.health == "healthy" and not each.leaving for each in pool.listed())
        return not cluster.is_held()

    cluster.run(released_and_never_dark)

    ahead, behind = sorted(each.signalled_at for each in app.on(cluster.node))
    assert ahead < cluster.record().labelled_at < left_at(cluster, pool) <= behind
    assert cluster.finish().outcome == "clean"


def test_two_leaving_nodes_cannot_stand_in_for_each_other(cluster):
    app, _ = ingress(cluster, 2)
    third = cluster.add_node()
    cluster.groups.terminate(cluster.staying)
    cluster.begin()
    cluster.run_for("5s")

    assert sum(each.signalled_at is not None for each in app.lives) == 1
    assert cluster.marks() == cluster.marks(cluster.staying) == {"cordon", "taint"}
    cluster.run(lambda: "label" in cluster.marks() and "label" in cluster.marks(cluster.staying))
    assert app.on(third.node)[0].running


def test_a_single_replica_is_evicted_at_once_with_a_warning(cluster):
    app, pool = ingress(cluster, 1, on=cluster.node)

    record = cluster.scale_in(replace=True)

    assert app.first.signalled_at < left_at(cluster, pool) - 20
    assert record.labelled_at - record.started_at < 20
    assert "SingleLocalEndpoint" in [each["reason"] for each in cluster.events_about(cluster.node)]
