"""Pods that cannot be moved."""

import json

import pytest

from lastcall.clock import parse_time
from tests.support.shinyproxy import log_out, server, session


@pytest.mark.slow
def test_a_four_hour_session_costs_little_and_its_end_is_noticed_within_a_tick(cluster):
    life = session(cluster, "sp-pod-1", cluster.node)
    cluster.begin()
    cluster.run_for("4h")
    assert life.running
    assert cluster.function.invocations <= 300

    log_out(cluster, life)
    ticks = cluster.metric("Ticks")

    assert cluster.finish().outcome == "clean"
    assert cluster.metric("Ticks") <= ticks + 1
    assert "private-user-name" not in json.dumps(cluster.function.lines)
    cluster.assert_completed_once()


@pytest.mark.also_real
def test_a_session_is_told_when_it_will_be_stopped_and_is_stopped_then(make_cluster):
    cluster = make_cluster(max_hold="10m")
    life = session(cluster, "sp-pod-1", cluster.node, shutdown="50s", grace="60s")

    record = cluster.scale_in()

    told = life.pod["metadata"]["annotations"]["lastcall/stop-at"]
    (event,) = cluster.events_about("sp-pod-1", for_its_owner=False)
    assert told in event["message"]
    assert parse_time(told) <= life.signalled_at <= record.deadline - 60
    assert not life.killed
    assert record.outcome == "forced"
    assert record.forced == [f"{cluster.apps.namespace}/sp-pod-1"]


@pytest.mark.also_real
def test_a_server_waits_for_its_sessions_on_other_nodes_but_for_no_others(cluster):
    life = server(cluster, cluster.node)
    mine = session(cluster, "sp-pod-1", cluster.staying.node)
    session(cluster, "sp-pod-2", cluster.staying.node, realm="another")
    cluster.begin()
    cluster.run_for("5m")
    assert life.signalled_at is None
    assert "(1 running)" in cluster.blockers()

    log_out(cluster, mine)

    assert cluster.finish().outcome == "clean"
    assert not life.killed


def test_a_server_whose_sessions_survive_it_goes_at_once(make_cluster):
    cluster = make_cluster(shinyproxy_sessions_survive="true")
    life = server(cluster, cluster.node)
    session(cluster, "sp-pod-1", cluster.staying.node)

    assert cluster.scale_in(limit="1m").outcome == "clean"
    assert not life.killed


def test_a_server_is_stopped_at_the_deadline_after_the_sessions_beside_it(make_cluster):
    cluster = make_cluster(max_hold="5m")
    life = server(cluster, cluster.node)
    beside = session(cluster, "sp-pod-1", cluster.node, shutdown="10s")
    session(cluster, "sp-pod-2", cluster.staying.node)

    record = cluster.scale_in()

    assert record.outcome == "forced"
    assert len(record.forced) == 2
    assert beside.gone_at < life.signalled_at


def overdue(cluster):
    long_ago = str(int(cluster.clock.now() - 9 * 3600) * 1000)
    times = {"sp-proxy-created-timestamp": long_ago, "sp-max-lifetime": "60"}
    life = session(cluster, "sp-pod-1", cluster.node, annotations=times)
    cluster.clock.jump_to(cluster.clock.now() + 2 * 3600)
    return life


def test_a_proven_orphan_holds_its_node_by_default(cluster):
    life = overdue(cluster)
    cluster.begin()
    cluster.run_for("10s")
    assert life.running


def test_a_setting_lets_a_drain_stop_proven_orphans_only(make_cluster):
    cluster = make_cluster(stop_orphans="true")
    orphan = overdue(cluster)
    in_use = session(cluster, "sp-pod-2", cluster.node)
    cluster.begin()
    cluster.run_for("10s")
    assert not orphan.running
    assert in_use.running


@pytest.mark.also_real
def test_an_unknown_annotation_value_waits_and_warns_once(cluster):
    life = cluster.apps.deployment(
        "app", on=cluster.node, annotations={"lastcall/drain": "nevr"}
    ).first
    cluster.begin()
    cluster.run_for("20s")

    (warning,) = [
        e for e in cluster.events_about(life.name) if e["reason"] == "UnknownAnnotationValue"
    ]
    assert warning["type"] == "Warning"
    assert f"{life.name} has the annotation lastcall/drain='nevr'" in warning["message"]
    assert "wait, evict and skip" in warning["message"]
    assert life.running


def test_karpenters_protection_ends_when_its_duration_does(cluster):
    protected = {"karpenter.sh/do-not-disrupt": "5m"}
    life = cluster.apps.deployment("app", on=cluster.node, annotations=protected).first

    assert cluster.scale_in().outcome == "clean"
    assert 299 <= life.signalled_at - life.ready_at < 330
