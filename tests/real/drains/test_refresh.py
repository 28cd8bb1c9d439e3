"""Instance refresh, the launch hook, and a cluster's last nodes."""

from collections import Counter

import pytest

from tests.support.auto_scaling import LAUNCH_FIRST, start_refresh


@pytest.mark.demo
@pytest.mark.timeout(600)
@pytest.mark.parametrize("preferences", [LAUNCH_FIRST, {}], ids=["launch first", "terminate first"])
@pytest.mark.release
def test_a_refresh_of_six_nodes_under_load_harms_nothing_and_moves_no_pod_twice(
    make_cluster, preferences
):
    cluster = make_cluster(fast=False, nlb_min_drain="3s")
    old = {instance.node for instance in (cluster.leaving, cluster.staying)}
    old |= {cluster.add_node().node for _ in range(4)}
    cluster.groups.launch_time = 2
    cluster.add_launch_hook()
    spec = {"schedulerName": cluster.rig.control_plane.start_scheduler()}
    sizes = {"single": 1, "pair": 2, "many": 9}
    apps = [
        cluster.apps.deployment(name, size, serves=True, start="1s", spec=spec)
        for name, size in sizes.items()
    ]
    pools = [
        cluster.add_balancer(app.name, port=cluster.apps.service(app), delay="4s", nlb_lag="2s")
        for app in apps
    ]
    for pool in pools:
        pool.check_time = 1
    cluster.start_trigger()
    cluster.run_for("2s")
    loads = [cluster.network.start_steady_load(pool, 10) for pool in pools]

    refresh = start_refresh(cluster, Preferences=preferences)
    cluster.run(lambda: refresh.status == "Successful", "8m")

    assert [load.failures for load in loads] == [0, 0, 0]
    assert all(load.requests > 200 for load in loads)
    assert [drain.outcome for drain in cluster.finished_drains()] == ["clean"] * 6
    assert Counter(life.node in old for app in apps for life in app.lives) == {True: 12, False: 12}
