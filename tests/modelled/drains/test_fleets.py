"""Many nodes at once."""

import pytest

from lastcall.kube import pods
from lastcall_sandbox.aws.interceptor import Fault


def fleet(cluster, size):
    return [cluster.leaving, *(cluster.add_node() for _ in range(size - 1))]


def remove(cluster, nodes):
    for instance in nodes:
        cluster.groups.terminate(instance)
    cluster.run(lambda: len(cluster.lines("Drain finished")) == len(nodes), "30m")


@pytest.mark.slow
def test_calls_grow_with_groups_and_stay_under_the_rate(cluster):
    nodes = fleet(cluster, 12)
    pools = [cluster.add_balancer(f"web-{n}", "alb", delay="40s") for n in range(3)]
    for number in range(60):
        cluster.balancers.create(f"unrelated-{number}", "alb", 80, 300, {})
    elsewhere = cluster.cloud.backend("ec2").create_vpc("10.1.0.0/16").id
    foreign = cluster.balancers.create("other-vpc", "alb", 80, 300, {}, elsewhere)
    cluster.cluster.controller.honours_label = False

    remove(cluster, nodes)

    readings = [
        call.params["TargetGroupArn"]
        for call in cluster.interceptor.by_function("*:DescribeTargetHealth")
    ]
    assert foreign.id not in readings
    assert sum("unrelated" in arn for arn in readings) == 60
    assert sum("/web-" in arn for arn in readings) <= 3 * 6
    assert len(cluster.interceptor.by_function("*:DeregisterTargets")) == 3
    times = [call.at for call in cluster.interceptor.by_function("elasticloadbalancing:Describe*")]
    # A call is seen here a moment after its turn, which the allowance of 6 covers.
    assert all(count < 30 + 6 + 3 * (at - times[0]) for count, at in enumerate(times))
    for pool in pools:
        assert all(pool.quiet_at(*pool.of(instance.id)) <= instance.off_at for instance in nodes)


def test_throttled_never_means_deregistered(cluster):
    pool = cluster.add_balancer(
        "web", "alb", delay="10s", members=[cluster.leaving, cluster.staying]
    )
    cluster.begin()
    throttling = Fault("elasticloadbalancing:*", "throttle", until=cluster.clock.now() + 60)
    cluster.interceptor.faults.append(throttling)

    assert cluster.finish().outcome == "clean"

    assert (
        cluster.action().closed_at >= throttling.until > pool.quiet_at(*pool.of(cluster.leaving.id))
    )
    assert 0 < throttling.hits < 30


def test_a_cap_lets_the_oldest_drain_evict_first_and_holds_the_rest(make_cluster):
    cluster = make_cluster(max_parallel=1)
    cluster.groups.put_hook("workers", cluster.hook, timeout=30)
    second = cluster.add_node()
    older = cluster.apps.deployment("older", on=cluster.node, shutdown="40s").first
    newer = cluster.apps.deployment("newer", on=second.node).first
    cluster.begin()

    assert cluster.scale_in(second).outcome == "clean"

    assert newer.signalled_at >= older.gone_at
    cluster.assert_completed_once(second)


@pytest.mark.also_real
def test_no_pod_moves_onto_a_node_that_is_also_leaving(cluster):
    nodes = fleet(cluster, 14)  # More than one batch of events.
    app = cluster.apps.deployment("app", 30)
    first = {life.uid for life in app.lives}

    remove(cluster, nodes)

    assert {life.node for life in app.lives if life.uid not in first} == {cluster.staying.node}


def test_the_first_invocation_heartbeats_all_though_balancers_are_throttled(cluster):
    nodes = fleet(cluster, 25)
    cluster.interceptor.faults.append(Fault("elasticloadbalancing:*", "throttle"))
    for instance in nodes:
        cluster.groups.terminate(instance)

    cluster.trigger.deliver()

    assert all(
        cluster.action(instance).heartbeats and cluster.is_held(instance) for instance in nodes
    )


@pytest.mark.slow
def test_passes_that_run_out_of_time_still_get_to_every_drain(make_cluster, monkeypatch):
    # The threads' jumps add up, so chance would decide whether a Deployment is ever read.
    cluster = make_cluster(replace_pods="false")
    nodes = fleet(cluster, 20)
    app = cluster.apps.deployment("app", 21)
    pods_on = pods.pods_on

    def slowly(kube, node):
        cluster.clock.jump_to(cluster.clock.now() + 1.5)
        return pods_on(kube, node)

    monkeypatch.setattr(pods, "pods_on", slowly)
    remove(cluster, nodes)

    assert [drain.reason for drain in cluster.finished_drains() if drain.outcome != "clean"] == []
    assert not any(life.killed for life in app.lives)


def test_a_node_over_the_pod_limit_is_held_and_stops_no_other(cluster, monkeypatch):
    monkeypatch.setattr(pods, "MAX_PODS_PER_NODE", 2)
    cluster.apps.deployment("app", 3, on=cluster.node)
    cluster.begin()

    assert cluster.scale_in(cluster.add_node()).outcome == "clean"
    assert "more than 2 unfinished pods" in cluster.blockers()


def test_instances_over_the_limit_of_open_drains_are_held_until_there_is_room(cluster, monkeypatch):
    monkeypatch.setattr("lastcall.reconcile.intake.admission.MAX_OPEN_DRAINS", 1)
    nodes = fleet(cluster, 2)

    remove(cluster, nodes)

    assert cluster.lines("Too many open drains")
    assert max(len(cluster.action(instance).heartbeats) for instance in nodes) == 2


def test_a_node_that_leaves_moments_later_shares_the_readings_that_listed_it(cluster):
    later = cluster.add_node()
    shared = cluster.add_balancer("shared", "alb", delay="20s", members=[cluster.leaving, later])
    joined = cluster.add_balancer("joined", "alb", delay="20s", members=[cluster.leaving])
    cluster.begin()
    joined.register(later.id, joined.port, healthy=True)
    cluster.interceptor.calls.clear()

    cluster.begin(later)

    read = [
        call.params["TargetGroupArn"] for call in cluster.interceptor.by_function("*TargetHealth")
    ]
    assert read == [joined.id]
    assert shared.of(later.id)[0].leaving
    assert joined.of(later.id)[0].leaving
