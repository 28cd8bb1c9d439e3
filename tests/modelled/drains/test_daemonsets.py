"""The order of the waves."""

import pytest

EVERYTHING = {"tolerations": [{"operator": "Exists"}]}


@pytest.mark.also_real
def test_each_wave_starts_when_the_one_before_is_gone(cluster):
    apps = cluster.apps
    on = cluster.node
    waves = [
        apps.deployment("app", on=on, shutdown="4s").first,
        apps.deployment("coredns", on=on, shutdown="4s", critical=True).first,
        *apps.daemonset("fluent-bit", shutdown="4s").on(on),
        *apps.daemonset("node-local-dns", shutdown="4s", critical=True).on(on),
    ]

    assert cluster.scale_in().outcome == "clean"

    times = [time for life in waves for time in (life.signalled_at, life.gone_at)]
    assert times == sorted(times)
    assert not any(life.killed for life in waves)


@pytest.mark.slow
def test_a_log_shipper_outlives_a_five_minute_pre_stop_hook(cluster):
    app = cluster.apps.deployment("app", on=cluster.node, pre_stop="5m", grace="6000s").first
    (shipper,) = cluster.apps.daemonset("fluent-bit", shutdown="25s").on(cluster.node)

    cluster.scale_in()

    assert app.signalled_at + 300 <= app.gone_at < shipper.signalled_at
    assert not shipper.killed


def test_daemonsets_wait_for_sessions_and_for_the_balancers(cluster):
    session = cluster.apps.pod("session", on=cluster.node).first
    (agent,) = cluster.apps.daemonset("agent").on(cluster.node)
    pool = cluster.add_balancer("web", "alb", delay="60s")
    cluster.begin()
    cluster.run_for("10s")

    cluster.cluster.kubelet.exit(session)
    cluster.finish()

    assert agent.signalled_at >= pool.unused_at(*pool.of(cluster.leaving.id))


@pytest.mark.also_real
def test_a_daemonset_that_would_come_back_keeps_running_and_gets_its_pause(make_cluster):
    cluster = make_cluster(flush_pause="15s")
    app = cluster.apps.deployment("app", on=cluster.node, shutdown="3s").first
    (proxy,) = cluster.apps.daemonset("kube-proxy", spec=EVERYTHING).on(cluster.node)

    assert cluster.scale_in().outcome == "clean"

    assert proxy.signalled_at is None
    assert cluster.action().closed_at >= app.gone_at + 15


def test_the_deadline_leaves_room_for_daemonsets_to_flush_after_a_forced_session(make_cluster):
    cluster = make_cluster(max_hold="5m")
    session = cluster.apps.pod("session", on=cluster.node, shutdown="28s", grace="30s").first
    (shipper,) = cluster.apps.daemonset("fluent-bit", shutdown="25s", grace="30s").on(cluster.node)

    assert cluster.scale_in().outcome == "forced"

    assert session.gone_at < shipper.signalled_at
    assert not session.killed
    assert not shipper.killed
