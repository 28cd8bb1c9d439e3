"""Instance refresh, the launch hook, and a cluster's last nodes."""

import pytest

from lastcall.drain.model.marks import STEERING_TAINT
from lastcall_sandbox.aws.interceptor import Fault
from lastcall_sandbox.timing import wait_until
from tests.support.auto_scaling import LAUNCH_FIRST, start_refresh
from tests.support.shinyproxy import log_out, session


def steered(cluster):
    """Returns the names of the Nodes that have the taint that steers new pods away."""
    nodes = cluster.admin.items("/api/v1/nodes")
    return {
        node["metadata"]["name"]
        for node in nodes
        if STEERING_TAINT in node["spec"].get("taints", [])
    }


def launch(cluster):
    cluster.add_launch_hook()
    cluster.groups.launch_time = 0
    instance = cluster.groups.launch("workers")
    cluster.run(lambda: instance.actions)
    return instance, instance.actions[0]


@pytest.mark.also_real
@pytest.mark.parametrize("lost", [False, True], ids=["by its events", "events lost"])
def test_a_refresh_that_terminates_first_moves_each_pod_once(cluster, lost):
    cluster.lose_events = lost
    cluster.groups.launch_time = 65 if lost else 10
    app = cluster.apps.deployment("app", 2)

    refresh = start_refresh(cluster)
    cluster.run(lambda: refresh.status == "Successful")

    assert len(app.lives) == 4
    assert [drain.outcome for drain in cluster.finished_drains()] == ["clean"] * 2


@pytest.mark.also_real
def test_steering_is_taken_off_when_the_refresh_stops(cluster):
    cluster.groups.launch_time = 3600
    start_refresh(cluster, Preferences=LAUNCH_FIRST)
    cluster.run_for("2s")
    assert steered(cluster) == {cluster.node, cluster.staying.node}

    cluster.lose_events = True
    cluster.cloud.client("autoscaling").cancel_instance_refresh(AutoScalingGroupName="workers")
    cluster.tick()

    assert steered(cluster) == set()
    assert cluster.journal.read_open().reminders == []


@pytest.mark.parametrize("lost", [False, True], ids=["with a launch hook", "events lost"])
def test_each_node_is_reopened_after_its_new_root_volume(cluster, lost):
    cluster.lose_events = lost
    cluster.groups.launch_time = 10
    if not lost:
        cluster.add_launch_hook()
    app = cluster.apps.deployment("app", 2)
    both = [cluster.leaving, cluster.staying]
    pool = cluster.add_balancer("by-hand", "alb", delay="2s", members=both)

    refresh = start_refresh(cluster, Strategy="ReplaceRootVolume")
    cluster.run(lambda: refresh.status == "Successful")
    cluster.tick()

    assert [drain.outcome for drain in cluster.finished_drains()] == ["clean"] * 2
    assert cluster.marks(cluster.leaving) == set()
    assert cluster.marks(cluster.staying) == set()
    assert steered(cluster) == set()
    assert [target.leaving for target in pool.listed()] == [False] * 2
    assert not any(life.killed for life in app.lives)


def test_a_node_that_an_earlier_release_left_closed_is_reopened(cluster):
    annotations = {"lastcall/marks": '{"cordon": true, "format": 1}'}
    cluster.patch_node({"metadata": {"annotations": annotations}, "spec": {"unschedulable": True}})
    cluster.patch_node({"spec": {"unschedulable": True}}, cluster.staying)

    cluster.tick()

    assert cluster.marks() == set()
    assert cluster.marks(cluster.staying) == {"cordon"}


@pytest.mark.also_real
def test_a_launch_is_held_until_its_daemonsets_run(cluster):
    shipper = cluster.apps.daemonset("shipper", start="20s")
    cluster.groups.join_time = 10
    instance, action = launch(cluster)
    cluster.run(
        lambda: instance.node in {node["metadata"]["name"] for node in cluster.cluster.nodes.all()}
    )
    wait_until(lambda: shipper.on(instance.node), "the DaemonSet's pod")

    cluster.run(lambda: action.closed_at)

    assert action.result == "CONTINUE"
    assert action.closed_by == "api"
    assert 0 < action.closed_at - shipper.on(instance.node)[0].ready_at < 10


def test_with_an_image_whose_nodes_never_join_no_old_node_is_lost(make_cluster):
    cluster = make_cluster(launch_wait="20s")
    cluster.add_launch_hook()
    cluster.groups.image_joins = False
    cluster.groups.launch_time = 5

    start_refresh(cluster, Preferences=LAUNCH_FIRST)
    cluster.run(lambda: cluster.metric("LaunchesAbandoned") == 2)

    assert cluster.leaving.leaving_at is None
    assert cluster.staying.leaving_at is None


def make_unready(cluster, node):
    status = {"conditions": [{"type": "Ready", "status": "False"}]}
    cluster.admin.request("PATCH", f"/api/v1/nodes/{node}/status", {"status": status})


@pytest.fixture
def unready_new_nodes(make_cluster, monkeypatch):
    cluster = make_cluster(launch_wait="20s")
    cluster.add_launch_hook()
    cluster.groups.launch_time = 5
    join = cluster.cluster.join

    def join_unready(node, instance_id):
        join(node, instance_id)
        make_unready(cluster, node)

    monkeypatch.setattr(cluster.cluster, "join", join_unready)
    return cluster


@pytest.mark.parametrize(
    ("preferences", "lost"), [(LAUNCH_FIRST, 0), ({}, 1)], ids=["launch first", "terminate first"]
)
def test_an_image_whose_nodes_are_never_ready_stops_the_refresh(
    unready_new_nodes, preferences, lost
):
    cluster = unready_new_nodes

    start_refresh(cluster, Preferences=preferences)
    cluster.run(lambda: cluster.metric("LaunchesAbandoned") == 2, "3m")

    assert sum(bool(old.leaving_at) for old in (cluster.leaving, cluster.staying)) == lost


def test_an_image_that_breaks_a_daemonset_stops_the_refresh(make_cluster):
    cluster = make_cluster(launch_wait="20s")
    cluster.add_launch_hook()
    cluster.groups.launch_time = 5
    driver = cluster.apps.daemonset("driver", start="60s")
    cluster.run(lambda: [bool(life.ready_at) for life in driver.lives] == [True] * 2)

    start_refresh(cluster, Preferences=LAUNCH_FIRST)
    cluster.run(lambda: len(cluster.cluster.nodes.all()) == 3)
    wait_until(lambda: len(driver.lives) == 3, "the DaemonSet's pod")
    cluster.run(lambda: cluster.metric("LaunchesAbandoned"), "1m")

    assert cluster.leaving.leaving_at is None
    assert cluster.staying.leaving_at is None


@pytest.mark.parametrize("refreshing", [False, True], ids=["new nodes only", "all, in a refresh"])
def test_a_fault_of_the_cluster_blocks_no_scale_out(unready_new_nodes, refreshing):
    cluster = unready_new_nodes
    cluster.cloud.client("autoscaling").set_desired_capacity(
        AutoScalingGroupName="workers", DesiredCapacity=3
    )
    new = cluster.groups.members("workers")[-1]
    if refreshing:
        start_refresh(cluster, Preferences=LAUNCH_FIRST)
        for old in (cluster.leaving, cluster.staying):
            make_unready(cluster, old.node)

    cluster.run(lambda: new.actions and new.actions[0].closed_at, "1m")

    assert new.actions[0].result == "CONTINUE"
    assert cluster.metric("LaunchesUnproven") == 1


@pytest.mark.parametrize("broken", ["journal", "kubernetes"])
def test_a_new_instance_goes_into_service_if_lastcall_is_broken(make_cluster, broken):
    cluster = make_cluster(launch_wait="30s")
    cluster.groups.image_joins = False
    if broken == "journal":
        cluster.interceptor.faults.append(Fault("dynamodb:*", "deny"))
    else:
        cluster.rig.control_plane.authenticator.groups = None
    instance, action = launch(cluster)

    cluster.run(lambda: action.closed_at, "4m")

    assert action.result == "CONTINUE"
    assert instance.state.lifecycle_state == "InService"


def test_an_instance_that_is_launched_into_a_warm_pool_is_not_held(cluster):
    cluster.lose_events = True
    _, action = launch(cluster)
    action.destination = "WarmPool"
    cluster.function.invoke(cluster.hook_event(action))
    assert action.result == "CONTINUE"
    assert cluster.journal.read_open().reminders == []


def test_scaling_to_zero_waits_for_sessions_but_not_for_budgets(cluster):
    dns = cluster.apps.deployment("coredns", 2, on=cluster.node, critical=True)
    cluster.apps.budget(dns, max_unavailable=1)
    life = session(cluster, "sp-pod-1", cluster.staying.node)

    cluster.cloud.client("autoscaling").set_desired_capacity(
        AutoScalingGroupName="workers", DesiredCapacity=0
    )
    cluster.run_for("20s")

    assert not cluster.is_held()
    assert cluster.is_held(cluster.staying)
    assert not any(life.killed for life in dns.lives)
    log_out(cluster, life)
    assert cluster.finish(cluster.staying, "1m").outcome == "clean"
