"""`status` and `history`."""

import json
import time
from types import SimpleNamespace

import pytest

from lastcall_cli.connect import Connection
from tests.support.scenes.cli_status import cluster as cluster


def test_status_says_what_is_waited_for_and_what_happens_then(cluster, lastcall):
    cart = cluster.apps.deployment("cart", on=cluster.node)
    cluster.apps.budget(cart, max_unavailable=0)
    cluster.apps.pod("notebook", on=cluster.node)
    cluster.add_balancer("web", delay="300s")
    cluster.begin()
    cluster.run_for("3s")
    cluster.eks = None  # It needs neither EKS nor the cluster.

    result = lastcall("status")

    assert result.code == 0
    assert f"{cluster.node} ({cluster.leaving.id})  stage leave-balancers" in result.out
    assert "the 5m deregistration delay of web (" in result.out
    assert f"{cart.first.name}: The disruption budget cart needs 1" in result.out
    assert "notebook: it has no owner to start it again (will be stopped in 5h" in result.out
    assert f"lastcall force {cluster.leaving.id}" in result.out
    assert "\x1b" not in result.out


def test_a_node_can_be_named_in_any_way_and_flags_can_come_first(cluster, lastcall):
    cluster.apps.pod("notebook", on=cluster.node)
    cluster.begin()

    for name in (
        cluster.leaving.id,
        cluster.node,
        f"node/{cluster.node}",
        cluster.node.split(".")[0],
    ):
        (drain,) = lastcall("--region", "eu-west-1", "-o", "json", "status", name).json["drains"]
        assert drain["instance"] == cluster.leaving.id
        assert drain["blockers"][0]["kind"] == "session"


def test_watch_prints_once_for_each_change(cluster, lastcall, monkeypatch):
    session = cluster.apps.pod("notebook", on=cluster.node).first
    cluster.begin()

    def end():
        cluster.cluster.kubelet.exit(session)
        cluster.finish()

    def interrupt():
        raise KeyboardInterrupt

    steps = iter([lambda: None, end, lambda: None, interrupt])

    class Time:
        time = time.time

        def sleep(self, seconds):
            next(steps)()

    monkeypatch.setattr("lastcall_cli.commands.drains.status.time", Time())
    result = lastcall("status", "--watch", "-o", "json")

    assert [len(json.loads(line)["drains"]) for line in result.out.splitlines()] == [1, 0]
    assert result.code == 130


def test_history_shows_each_finished_drain_as_a_timeline(cluster, lastcall):
    other = cluster.add_node()
    app = cluster.apps.deployment("app", on=cluster.node, shutdown="3s")
    cluster.add_balancer("web", "alb", delay="5s")
    cluster.scale_in()
    cluster.scale_in(other)

    shown = lastcall("history", cluster.node).out

    steps = [
        "clean",
        "Found node",
        "cordoned",
        "Deregistered from web",
        f"{app.first.name} is gone",
        "Left web",
        "Releasing",
    ]
    assert [shown.index(step) for step in steps] == sorted(shown.index(step) for step in steps)
    assert other.id not in shown
    assert [
        drain["instance"]
        for drain in lastcall("history", "--limit", "1", "-o", "json").json["drains"]
    ] == [other.id]
    assert "No drain is open" in lastcall("status").out


def test_history_shows_unknown_words_and_counts_records_of_a_newer_format(cluster, lastcall):
    record = cluster.scale_in()
    table = cluster.cloud.client("dynamodb")
    (item,) = table.scan(TableName="lastcall-Journal")["Items"]
    body = item["body"]["S"].replace('"outcome":"clean"', '"outcome":"splendid"')
    table.put_item(TableName="lastcall-Journal", Item=item | {"body": {"S": body}})
    newer = item | {"sk": {"S": "2999#i-new"}, "format": {"N": "3"}}
    table.put_item(TableName="lastcall-Journal", Item=newer)

    result = lastcall("history", "-o", "json")

    (shown,) = result.json["drains"]
    assert shown["instance"] == record.instance_id
    assert shown["outcome"] == "splendid"
    assert result.code == 0
    assert result.json["skipped"] == 1
    assert "its format is 3" in result.err


def test_the_pod_that_holds_the_node_comes_before_those_that_wait_for_it(cluster, lastcall):
    for number in range(9):
        cluster.apps.daemonset(f"agent-{number}")
    job = cluster.apps.job("report", on=cluster.node).first
    cluster.apps.deployment("slow", 2, on=cluster.node, shutdown="20s")
    cluster.begin()
    cluster.run_for("5s")

    first = next(line for line in lastcall("status").out.splitlines() if "waiting for" in line)

    assert job.name in first


def test_watch_ends_with_a_drain_that_has_just_been_called_off(make_cluster, lastcall, monkeypatch):
    cluster = make_cluster(gate="true")
    cluster.apps.pod("notebook", on=cluster.node)
    cluster.tick()
    cluster.kubectl_drain(cluster.leaving, timeout="20s")
    cluster.run_for("30s")
    cluster.patch_node({"spec": {"unschedulable": False}})
    cluster.finish()

    def never(seconds):
        pytest.fail("It waits on")

    clock = SimpleNamespace(time=cluster.clock.now, sleep=never)
    monkeypatch.setattr("lastcall_cli.commands.drains.status.time", clock)
    result = lastcall("status", cluster.node, "--watch")

    assert result.code == 0
    assert "ended as called-off" in result.out


def test_a_teardown_is_part_of_the_status_that_is_watched(cluster, lastcall, monkeypatch):
    def interrupt(seconds):
        raise KeyboardInterrupt

    monkeypatch.setattr(Connection, "teardown_notes", lambda connection: ["A teardown runs."])
    clock = SimpleNamespace(time=time.time, sleep=interrupt)
    monkeypatch.setattr("lastcall_cli.commands.drains.status.time", clock)

    assert lastcall("status", "--watch", "-o", "json").json["teardown"] == ["A teardown runs."]
