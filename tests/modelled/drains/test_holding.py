"""Heartbeats, the deadline, and the end of an action."""

from itertools import pairwise

import pytest
from moto.core.exceptions import ServiceException


def add_node_with_max_hold(cluster, value):
    tags = {f"kubernetes.io/cluster/{cluster.name}": "owned", "lastcall/max-hold": value}
    cluster.add_group("tagged", tags=tags)
    return cluster.add_node("tagged")


def test_a_drain_that_was_completed_by_hand_stops_quietly(cluster):
    cluster.apps.pod("session", on=cluster.node)
    cluster.begin()

    cluster.groups.close(cluster.action(), "CONTINUE", by="api")

    assert cluster.finish().outcome == "released-elsewhere"
    assert cluster.action().completions == 0
    assert cluster.metric("Errors") == 0


def test_other_validation_errors_surface_and_end_nothing(cluster):
    def refuse(params):
        raise ServiceException("ValidationError", "Something else is wrong")

    cluster.cloud.answer("autoscaling", "CompleteLifecycleAction", refuse)
    cluster.groups.terminate(cluster.leaving)
    cluster.run_for("20s")

    assert "Something else is wrong" in cluster.lines("Drain not saved or released")[0]["error"]
    assert cluster.finished_drains() == []
    assert len(cluster.open_drains()) == 1


def test_the_chain_of_wake_ups_outlasts_the_recursion_guard(cluster):
    cluster.apps.deployment("app", on=cluster.node, shutdown="45s")

    assert cluster.scale_in().outcome == "clean"
    assert cluster.trigger.longest_chain > 16
    assert cluster.trigger.crashes == []


def test_heartbeats_carry_a_long_shutdown_past_the_hooks_timeout(cluster):
    cluster.groups.put_hook("workers", cluster.hook, timeout=30)
    app = cluster.apps.deployment("app", on=cluster.node, shutdown="100s", grace="3h")

    cluster.scale_in()

    action = cluster.action()
    assert not app.first.killed
    assert (
        max(b - a for a, b in pairwise([action.opened_at, *action.heartbeats, action.closed_at]))
        < 30
    )
    cluster.assert_completed_once()


def test_redeliveries_neither_move_the_deadline_nor_add_heartbeats(cluster):
    cluster.apps.budget(cluster.apps.deployment("app", on=cluster.node), max_unavailable=0)
    cluster.begin()
    deadline = cluster.record().deadline

    for _ in range(4):
        cluster.trigger.send(cluster.hook_event(cluster.action()))
        cluster.run_for("20s")

    assert [drain.deadline for drain in cluster.open_drains()] == [deadline]
    assert len(cluster.action().heartbeats) == 1


def test_the_groups_tag_sets_the_deadline(cluster):
    instance = add_node_with_max_hold(cluster, "1h30m")
    cluster.apps.pod("session", on=instance.node)
    cluster.begin(instance)

    record = cluster.record(instance)
    assert record.deadline - record.started_at == pytest.approx(5400)


def test_a_bad_tag_is_named_and_the_default_applies(cluster):
    record = cluster.scale_in(add_node_with_max_hold(cluster, "2 days"))

    assert record.deadline - record.started_at == pytest.approx(6 * 3600)
    assert "lastcall/max-hold of group tagged cannot be '2 days'" in record.timeline[0].text


def test_the_hooks_ceiling_caps_the_deadline(cluster):
    cluster.groups.put_hook("workers", cluster.hook, timeout=60)
    record = cluster.scale_in()

    assert 5800 < record.deadline - cluster.action().opened_at < 6000


@pytest.mark.also_real
def test_a_pod_that_a_budget_blocks_is_stopped_in_time(make_cluster):
    cluster = make_cluster(max_hold="2m")
    app = cluster.apps.deployment("app", on=cluster.node, shutdown="25s", grace="30s")
    cluster.apps.budget(app, max_unavailable=0)

    record = cluster.scale_in()

    assert record.outcome == "forced"
    assert record.forced == [f"{cluster.apps.namespace}/{app.first.name}"]
    assert record.started_at + 70 < app.first.signalled_at < record.deadline - 30
    assert not app.first.killed
    assert cluster.action().result == "CONTINUE"


def test_abandon_stops_no_pod(make_cluster):
    cluster = make_cluster(max_hold="1m", at_deadline="abandon")
    session = cluster.apps.pod("session", on=cluster.node).first
    app = cluster.apps.deployment("app", on=cluster.node)
    cluster.apps.budget(app, max_unavailable=0)

    record = cluster.scale_in()

    assert record.outcome == "timed-out"
    assert cluster.action().result == "ABANDON"
    assert session.signalled_at is None
    assert app.first.signalled_at is None
    assert cluster.action().closed_at >= record.deadline
