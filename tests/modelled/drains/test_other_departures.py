"""Spot, warm pools, instance refresh, deleted groups and managed node groups."""

import pytest

from lastcall.clock import format_time
from lastcall.drain.model.reminders import Parked
from lastcall_sandbox.aws.interceptor import Fault
from tests.support.cluster import EXCLUDE
from tests.support.shinyproxy import log_out, session


@pytest.mark.parametrize("hook_timeout", [None, 1800], ids=["no hook", "hook"])
def test_a_spot_warning_stops_everything_gracefully_in_two_minutes(cluster, hook_timeout):
    cluster.add_group("spot", hook_timeout)
    spot = cluster.add_node("spot")
    lives = [
        cluster.apps.deployment("edge", on=spot.node, host_port=80, shutdown="20s").first,
        cluster.apps.pod("session", on=spot.node, shutdown="20s", grace="30s").first,
        *cluster.apps.daemonset("shipper", shutdown="10s", grace="15s").on(spot.node),
    ]
    pool = cluster.add_balancer("web", delay="300s")
    warned = cluster.clock.now()

    cluster.interrupt(spot)
    cluster.run_for("10s")
    if hook_timeout:
        cluster.groups.terminate(spot)
    record = cluster.finish(spot)

    assert record.deadline <= warned + 120
    assert record.outcome == "forced"
    assert pool.of(spot.id)[0].leaving
    assert lives[0].signalled_at < warned + 30  # It does not wait for a balancer that takes 300s.
    assert not any(life.killed for life in lives)


def test_after_a_spot_warning_a_balancer_that_can_finish_is_still_waited_for(cluster):
    edge = cluster.apps.deployment("edge", on=cluster.node, host_port=80).first
    pool = cluster.add_balancer("web", "alb", delay="20s")

    cluster.interrupt(cluster.leaving)

    assert cluster.finish().outcome == "clean"
    assert edge.signalled_at >= pool.unused_at(*pool.of(cluster.leaving.id))


def test_a_spot_warning_shortens_an_open_drain(cluster):
    life = session(cluster, "sp-pod-1", cluster.node, shutdown="10s")
    cluster.begin()
    cluster.run_for("5m")

    cluster.interrupt(cluster.leaving)

    assert cluster.finish(limit="2m").outcome == "forced"
    assert not life.killed
    assert len(cluster.events_about("sp-pod-1", for_its_owner=False)) == 2


def test_a_spot_warning_is_not_lost_while_the_journal_is_down(cluster):
    cluster.interceptor.faults.append(Fault("dynamodb:*", "deny", until=cluster.clock.now() + 25))
    warned = cluster.clock.now()

    cluster.interrupt(cluster.leaving)

    assert cluster.finish().deadline <= warned + 121


def test_a_foreign_or_expired_spot_warning_touches_nothing(cluster):
    kind = "EC2 Spot Instance Interruption Warning"
    expired = cluster.stack.event("aws.ec2", kind, {"instance-id": cluster.leaving.id})
    cluster.function.invoke(expired | {"time": format_time(cluster.clock.now() - 600)})
    cluster.function.invoke(cluster.stack.event("aws.ec2", kind, {"instance-id": "i-0aaaaaaaa"}))

    assert cluster.metric("EventsIgnored") == 2
    assert cluster.marks() == set()


def add_warm_pool(cluster):
    cluster.cloud.client("autoscaling").put_warm_pool(AutoScalingGroupName="workers")


@pytest.mark.parametrize("lost", [False, True], ids=["by its event", "by the sweep"])
def test_a_node_that_returns_to_the_pool_is_drained_and_reopened_in_service(cluster, lost):
    add_warm_pool(cluster)
    cluster.lose_events = lost
    app = cluster.apps.deployment("app", on=cluster.node, shutdown="3s").first
    assert cluster.scale_in(to_pool=True).outcome == "clean"
    assert not app.killed
    cluster.run_for("2m")
    assert cluster.marks() == {"cordon", "taint", "label"}

    cluster.groups.return_to_service(cluster.leaving)
    cluster.run_for("65s")

    assert cluster.marks() == set()
    assert "lastcall/marks" not in cluster.cluster.node(cluster.node)["metadata"].get(
        "annotations", {}
    )
    assert cluster.reminders(Parked) == []


@pytest.mark.also_real
def test_only_our_own_marks_are_taken_off(cluster):
    taint = {"key": "gpu", "effect": "NoSchedule"}
    theirs = {"unschedulable": True, "taints": [taint]}
    cluster.patch_node({"metadata": {"labels": {EXCLUDE: "true"}}, "spec": theirs})
    cluster.scale_in(to_pool=True)
    cluster.run_for("5s")

    cluster.groups.return_to_service(cluster.leaving)
    cluster.run_for("65s")

    assert cluster.marks() == {"cordon", "label"}
    assert cluster.cluster.node(cluster.node)["spec"]["taints"] == [taint]


def test_an_instance_that_leaves_the_pool_without_joining_is_released_at_once(cluster):
    add_warm_pool(cluster)
    instance = cluster.groups.add("workers")
    cluster.scale_in(instance, to_pool=True)
    cluster.interceptor.faults.append(Fault("elasticloadbalancing:*", "throttle"))

    cluster.groups.terminate(instance)
    cluster.trigger.deliver()

    assert cluster.action(instance).origin == "WarmPool"
    cluster.assert_completed_once(instance)


@pytest.mark.slow
def test_an_instance_refresh_always_leaves_a_healthy_target(cluster):
    pool = cluster.add_balancer("web", "alb", delay="10s")
    app = cluster.apps.deployment("app", 4, shutdown="2s")
    old = [cluster.leaving, cluster.staying]
    for instance in old:
        cluster.groups.terminate(instance, replace=True)

    def are_replaced():
        assert any(target.health == "healthy" and not target.leaving for target in pool.listed())
        return all(instance.off_at for instance in old)

    cluster.run(are_replaced)

    assert not any(life.killed for life in app.lives)


def test_a_group_that_is_deleted_drains_all_its_nodes(cluster):
    app = cluster.apps.deployment("app", 4, shutdown="3s")
    cluster.apps.service(app)
    cluster.add_balancer("web", "alb", delay="10s")
    autoscaling = cluster.cloud.client("autoscaling")

    autoscaling.set_desired_capacity(AutoScalingGroupName="workers", DesiredCapacity=0)
    autoscaling.delete_auto_scaling_group(AutoScalingGroupName="workers")

    for instance in (cluster.leaving, cluster.staying):
        assert cluster.finish(instance).outcome == "disrupted"  # No node is left for the app.
    assert not any(life.killed for life in app.lives)


def test_a_group_that_is_deleted_by_force_ends_its_drains(cluster):
    cluster.apps.pod("session", on=cluster.node)
    cluster.begin()

    cluster.cloud.client("autoscaling").delete_auto_scaling_group(
        AutoScalingGroupName="workers", ForceDelete=True
    )

    assert cluster.finish(limit="2m").outcome == "released-elsewhere"


@pytest.mark.also_real
@pytest.mark.parametrize("shutdown", ["0s", "25s"], ids=["unseen", "seen"])
def test_a_session_that_eks_cuts_is_never_recorded_as_clean(cluster, shutdown):
    cluster.add_managed_group("managed")
    instance = cluster.add_node("managed")
    session(cluster, "sp-pod-1", instance.node, shutdown=shutdown)

    record = cluster.scale_in(instance)

    assert record.outcome == "interrupted"
    assert record.cut == [f"{cluster.apps.namespace}/sp-pod-1"]
    assert [action.completions for action in instance.actions] == [1, 0]


def test_a_managed_node_without_sessions_is_clean(cluster):
    cluster.add_managed_group("managed")
    instance = cluster.add_node("managed")
    cluster.apps.deployment("app", on=instance.node, shutdown="15s")
    assert cluster.scale_in(instance).outcome == "clean"


@pytest.mark.also_real
def test_a_session_that_someone_evicts_is_not_clean_but_one_that_ends_is(cluster):
    session(cluster, "sp-pod-1", cluster.node, shutdown="25s")
    ends = session(cluster, "sp-pod-2", cluster.node)
    cluster.begin()
    log_out(cluster, ends)

    cluster.cluster.drainers.drain_as_kubectl(cluster.node, lambda: None)

    assert cluster.finish().cut == [f"{cluster.apps.namespace}/sp-pod-1"]


def test_a_second_termination_gets_its_own_drain_though_the_first_was_never_filed(cluster):
    add_warm_pool(cluster)
    cluster.interceptor.faults.append(Fault("dynamodb:DeleteItem", "deny"))
    cluster.groups.terminate(cluster.leaving, to_pool=True)
    cluster.run(lambda: not cluster.is_held())
    cluster.groups.return_to_service(cluster.leaving)
    cluster.run(lambda: not cluster.marks(), "2m")
    cluster.apps.pod("session", spec={"nodeName": cluster.node})

    cluster.groups.terminate(cluster.leaving)
    cluster.run_for("10s")

    assert cluster.is_held()
    assert cluster.record().outcome is None
    assert [drain.outcome for drain in cluster.finished_drains()] == ["clean"]
