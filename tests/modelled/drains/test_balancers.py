"""Leaving load balancers."""

import pytest

from lastcall_sandbox.aws.interceptor import Fault
from lastcall_sandbox.timing import wait_until


def both(cluster):
    return [cluster.leaving, cluster.staying]


def assert_outlived(cluster, *pools):
    """Asserts that the instance was held until these balancers had stopped sending it traffic."""
    targets = [(pool, target) for pool in pools for target in pool.of(cluster.leaving.id)]
    assert targets
    assert all(pool.quiet_at(target) <= cluster.action().closed_at for pool, target in targets)


@pytest.mark.parametrize("kind", ["nlb", "alb", "classic"])
def test_an_empty_node_is_held_until_its_target_has_left(cluster, kind):
    pool = cluster.add_balancer("web", kind, delay="150s", members=both(cluster))
    pool.of(cluster.leaving.id)[0].connections = 1

    assert cluster.scale_in().outcome == "clean"

    assert_outlived(cluster, pool)
    assert 150 <= cluster.held() < 180
    assert not pool.of(cluster.staying.id)[0].leaving


def test_a_classic_balancer_is_left_as_soon_as_its_requests_end(cluster):
    cluster.add_balancer("web", "classic", delay="300s", members=both(cluster))
    cluster.scale_in()
    assert cluster.held() < 60


def test_a_classic_target_that_was_draining_before_we_looked_is_waited_for(cluster):
    pool = cluster.add_balancer("web", "classic", delay="30s", members=both(cluster))
    pool.of(cluster.leaving.id)[0].connections = 1
    pool.deregister(cluster.leaving.id, pool.port, by="controller")
    dead = cluster.add_node()
    cluster.groups.power_off(dead)
    cluster.groups.terminate(dead)

    cluster.scale_in()

    assert_outlived(cluster, pool)


def test_each_port_of_an_instance_is_deregistered(cluster):
    pool = cluster.add_balancer("web", "alb", port=31001, delay="10s", members=both(cluster))
    pool.register(cluster.leaving.id, 31002, healthy=True)

    cluster.scale_in()

    assert_outlived(cluster, pool)


@pytest.mark.parametrize("kind", ["alb", "nlb"])
def test_an_unhealthy_target_is_deregistered_once_since_balancers_fail_open(cluster, kind):
    pool = cluster.add_balancer("web", kind, delay="40s", members=[cluster.leaving])
    pool.of(cluster.leaving.id)[0].health = "unhealthy"
    pool.check_time = 3600
    cluster.scale_in()
    assert_outlived(cluster, pool)
    assert len(cluster.interceptor.by_function("*:DeregisterTargets")) == 1


def test_a_controller_that_ignores_the_label_is_overruled_while_the_drain_lasts(cluster):
    cluster.cluster.controller.honours_label = False
    pool = cluster.add_balancer("web", "alb", delay="30s")
    cluster.begin()

    cluster.add_node()  # Each change of the nodes makes it register them all.
    cluster.run(lambda: not pool.of(cluster.leaving.id)[0].leaving, "5s", "The registration")

    assert cluster.finish().outcome == "clean"
    assert len(cluster.interceptor.by_function("*:DeregisterTargets")) == 2
    assert_outlived(cluster, pool)


def test_a_target_that_is_registered_again_is_deregistered_again(cluster):
    pool = cluster.add_balancer("web", "alb", delay="30s", members=both(cluster))
    cluster.begin()
    cluster.run_for("10s")

    pool.register(cluster.leaving.id, pool.port, healthy=True)

    assert cluster.finish().outcome == "clean"
    assert_outlived(cluster, pool)


def test_a_target_that_comes_back_during_a_session_is_noticed_before_the_release(cluster):
    pool = cluster.add_balancer("web", "alb", delay="5s", members=both(cluster))
    session = cluster.apps.pod("session", on=cluster.node).first
    cluster.begin()
    cluster.run_for("3m")

    pool.register(cluster.leaving.id, pool.port, healthy=True)
    cluster.cluster.kubelet.exit(session)

    cluster.finish()
    assert_outlived(cluster, pool)


@pytest.mark.also_real
def test_watch_only_leaves_deregistering_to_the_controller(make_cluster):
    cluster = make_cluster(watch_only="true")
    cluster.cluster.controller.lag = 8
    pool = cluster.add_balancer("web", "alb", delay="10s")

    assert cluster.scale_in().outcome == "clean"

    assert cluster.interceptor.by_function("*:Deregister*") == []
    assert_outlived(cluster, pool)


def test_a_denied_deregistration_falls_back_to_the_controller_and_names_the_group(cluster):
    cluster.interceptor.faults.append(Fault("*:DeregisterTargets", "deny"))
    pool = cluster.add_balancer("web", "alb", delay="10s")

    record = cluster.scale_in()

    assert record.outcome == "clean"
    assert any("not deregister the instance from web" in entry.text for entry in record.timeline)
    assert len(cluster.interceptor.by_function("*:DeregisterTargets")) == 1
    assert_outlived(cluster, pool)


def test_the_wait_for_a_controller_is_bounded_and_never_clean(make_cluster):
    cluster = make_cluster(watch_only="true", controller_wait="30s")
    cluster.add_balancer("forgotten", "alb", members=both(cluster))

    record = cluster.scale_in()

    assert record.outcome == "timed-out"
    assert record.reason == "the instance is still registered in forgotten"
    assert 30 <= cluster.held() < 60


def test_an_nlb_with_no_delay_still_gets_its_minimum_drain(cluster):
    pool = cluster.add_balancer("web", "nlb", delay="0s", nlb_lag="120s")
    cluster.scale_in()

    assert_outlived(cluster, pool)
    assert cluster.held() < 150


@pytest.mark.parametrize(("kind", "minimum"), [("alb", "120s"), ("nlb", "0s")])
def test_the_minimum_drain_is_for_nlbs_only_and_can_be_turned_off(make_cluster, kind, minimum):
    cluster = make_cluster(nlb_min_drain=minimum)
    cluster.add_balancer("web", kind, delay="0s")
    cluster.scale_in()
    assert cluster.held() < 60


@pytest.mark.parametrize("delay", ["0s", "70s"])
def test_the_minimum_counts_from_the_autoscalers_taint(cluster, delay):
    cluster.cluster.controller.lag = 0
    (target,) = cluster.add_balancer("web", "nlb", delay=delay).of(cluster.leaving.id)
    tainted = cluster.clock.now()
    cluster.cluster.autoscaler.taint(cluster.node)
    wait_until(lambda: target.leaving, "the controller")
    cluster.run_for("60s")

    cluster.scale_in()

    assert 119 <= cluster.action().closed_at - tainted < 150


def test_an_autoscaled_node_does_not_wait_for_other_peoples_nlbs(cluster):
    cluster.balancers.create("theirs", "nlb", 80, 0, {"elbv2.k8s.aws/cluster": "sandbox-2"})
    cluster.balancers.create("database", "nlb", 80, 0, {}).register("i-0aaaaaaaaaaaaaaaa", 80)
    cluster.cluster.autoscaler.taint(cluster.node)

    cluster.scale_in()

    assert cluster.function.invocations == 1


def test_a_node_that_was_in_no_group_does_not_wait(cluster):
    cluster.add_balancer("web", "nlb", delay="0s", members=[cluster.staying])
    cluster.scale_in()
    assert cluster.function.invocations == 1


def test_ip_targets_are_never_waited_on(cluster):
    app = cluster.apps.deployment("app", on=cluster.node)
    pool = cluster.balancers.create(
        "pods", "ip", 8080, 300, {"elbv2.k8s.aws/cluster": cluster.name}
    )
    pool.register(app.first.pod["status"]["podIP"], 8080, healthy=True)

    assert cluster.scale_in().outcome == "clean"

    assert cluster.held() < 60
    assert cluster.interceptor.by_function("*:DescribeTargetHealth") == []


def test_a_group_attached_to_the_auto_scaling_group_gets_no_second_wait(cluster):
    pool = cluster.add_balancer("web", "nlb", delay="30s", members=both(cluster))
    cluster.cloud.backend("autoscaling").autoscaling_groups["workers"].target_group_arns.append(
        pool.id
    )
    cluster.cluster.autoscaler.taint(cluster.node)

    assert cluster.scale_in().outcome == "unverified"  # The autoscaler had it first.

    assert pool.of(cluster.leaving.id)[0].deregistered_by == "group"
    assert cluster.function.invocations == 1


def test_a_group_that_is_deleted_in_mid_drain_is_no_longer_waited_for(cluster):
    pool = cluster.add_balancer("web", "alb", delay="50m", members=both(cluster))
    cluster.begin()

    cluster.cloud.client("elbv2").delete_target_group(TargetGroupArn=pool.id)

    assert cluster.finish(limit="3m").outcome == "clean"


def test_the_last_healthy_target_waits_for_the_replacement(cluster):
    cluster.scale_in(cluster.staying)
    pool = cluster.add_balancer("web", "alb", delay="5s")
    cluster.begin(replace=True)
    cluster.run_for("25s")
    assert cluster.marks() == {"cordon", "taint"}

    cluster.run(lambda: pool.of(cluster.leaving.id)[0].leaving)

    assert [target.health for target in pool.listed() if not target.leaving] == ["healthy"]
    assert cluster.finish().outcome == "clean"


def test_a_launching_replacement_is_waited_for_during_half_of_the_hold(make_cluster):
    cluster = make_cluster(replacement_wait="5s", max_hold="80s")
    cluster.groups.launch_time = 3600
    cluster.add_balancer("web", "alb", delay="5s", members=[cluster.leaving])

    record = cluster.scale_in(replace=True)

    assert 40 <= record.closing.labelled_at - record.started_at < 60
    assert "NoReplacement" in [entry.reason for entry in record.timeline]


def test_the_last_target_does_not_wait_when_nothing_will_replace_it(cluster):
    cluster.add_balancer("web", "alb", members=[cluster.leaving])
    cluster.begin()
    assert "label" in cluster.marks()
