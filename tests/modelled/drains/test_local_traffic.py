"""Pods that take balancer traffic on their own node."""

import pytest

from lastcall_sandbox.timing import wait_until
from tests.support.cases import slow


def ingress(cluster, replicas, **options):
    app = cluster.apps.deployment("ingress", replicas, serves=True, start="10s", **options)
    port = cluster.apps.service(app, local=True)
    pool = cluster.add_balancer("edge", "alb", port=port, delay="30s")
    passes = cluster.network.passes_health_check
    nodes = {life.node for life in app.running}
    wait_until(lambda: sum(map(passes, pool.listed())) == len(nodes), "kube-proxy to know the pods")
    for target in pool.listed():
        target.health = "healthy" if passes(target) else "unhealthy"
    return app, pool


def left_at(cluster, pool):
    return pool.unused_at(*pool.of(cluster.leaving.id))


@pytest.mark.also_real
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


def remove_and_keep_a_healthy_target(cluster, pool, *instances):
    def is_released():
        assert any(
            target.health == "healthy" and cluster.network.passes_health_check(target)
            for target in pool.listed()
            if not target.leaving
        )
        return not any(map(cluster.is_held, instances))

    cluster.run(is_released)


@pytest.mark.also_real
@pytest.mark.parametrize("replicas", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_no_replica_stops_while_its_node_is_registered(cluster, replicas):
    app, pool = ingress(cluster, replicas, on=cluster.node)
    cluster.groups.terminate(cluster.leaving)

    remove_and_keep_a_healthy_target(cluster, pool, cluster.leaving)

    assert all(left_at(cluster, pool) <= life.signalled_at for life in app.on(cluster.node))
    assert cluster.finish().outcome == "clean"


@pytest.mark.parametrize("apart", [4, *slow(0)])
def test_two_leaving_nodes_cannot_stand_in_for_each_other(cluster, apart):
    app, pool = ingress(cluster, 2)
    nodes = cluster.leaving, cluster.staying
    originals = [app.on(instance.node)[0] for instance in nodes]
    cluster.groups.terminate(cluster.leaving)
    cluster.run_for(apart)
    cluster.add_node()
    cluster.groups.terminate(cluster.staying)

    remove_and_keep_a_healthy_target(cluster, pool, *nodes)

    for instance, life in zip(nodes, originals, strict=True):
        assert pool.unused_at(*pool.of(instance.id)) <= life.signalled_at
        assert cluster.finish(instance).outcome == "clean"


def test_with_no_successor_one_replica_goes_ahead_so_that_the_service_stays_up(make_cluster):
    cluster = make_cluster(replace_pods="false")
    app, pool = ingress(cluster, 2, on=cluster.node)
    cluster.groups.terminate(cluster.leaving)

    remove_and_keep_a_healthy_target(cluster, pool, cluster.leaving)

    ahead, behind = sorted(life.signalled_at for life in app.on(cluster.node))
    assert ahead < cluster.record().closing.labelled_at < left_at(cluster, pool) <= behind
    assert cluster.finish().outcome == "clean"


def test_with_no_successor_a_single_replica_is_evicted_at_once_with_a_warning(make_cluster):
    cluster = make_cluster(replace_pods="false")
    app, pool = ingress(cluster, 1, on=cluster.node)

    record = cluster.scale_in(replace=True)

    assert app.first.signalled_at < left_at(cluster, pool) - 20
    assert app.first.signalled_at - record.started_at < 20
    assert app.first.signalled_at < record.closing.labelled_at
    assert "SingleLocalEndpoint" in [
        event["reason"] for event in cluster.events_about(cluster.node)
    ]


@pytest.mark.slow
def test_the_node_stays_in_its_balancers_while_a_pod_behind_them_is_kept(cluster):
    app, pool = ingress(cluster, 1, on=cluster.node, annotations={"lastcall/drain": "wait"})
    cluster.begin()
    cluster.run_for("7m")
    assert cluster.marks() == {"cordon", "taint"}
    assert not pool.of(cluster.leaving.id)[0].leaving

    cluster.cluster.kubelet.exit(app.first)

    assert cluster.finish().outcome == "clean"
