"""`drain`, `reopen`, and `status NODE --watch`."""

import time
from types import SimpleNamespace

import pytest

from tests.support.commands import run_function_while_waiting


@pytest.fixture
def cluster(make_cluster, monkeypatch):
    cluster = make_cluster(head_start="1m")
    run_function_while_waiting(monkeypatch, cluster)
    return cluster


@pytest.mark.parametrize(("flags", "desired"), [([], 2), (["--decrement"], 1)])
def test_drain_shows_the_plan_asks_and_terminates_through_the_group(
    cluster, lastcall, flags, desired
):
    app = cluster.apps.deployment("app", on=cluster.node).first

    result = lastcall("drain", cluster.node, "--wait", *flags, stdin="y\n")

    assert result.code == 0
    assert cluster.groups.desired("workers") == desired
    assert app.name in result.out
    assert "ended as clean" in result.out
    assert not app.killed
    assert cluster.interceptor.by_function("autoscaling:Terminate*") == []


def test_waiting_exits_with_1_for_a_drain_that_has_disruptions(cluster, lastcall):
    cluster.apps.service(cluster.apps.statefulset("db", on=cluster.node))

    result = lastcall("drain", cluster.leaving.id, "--wait", "--yes", "-o", "json")

    (node,) = result.json["nodes"]
    assert result.code == 1
    assert node["drain"]["outcome"] == "disrupted"
    assert node["plan"]["disruptions"][0]["kind"] == node["drain"]["disruptions"][0]["kind"]
    assert lastcall("status", cluster.node, "--watch").code == 1


def test_nodes_that_go_together_cannot_stand_in_for_each_other_in_the_plan(cluster, lastcall):
    cluster.add_node()
    cluster.apps.deployment("app", 2, pre_stop=5)

    alone = lastcall("drain", cluster.node, stdin="n\n")
    both = lastcall(
        "drain", *(life.node for life in cluster.cluster.kubelet.lives.values()), stdin="n\n"
    )

    assert "would get a successor" not in alone.out
    assert "would get a successor" in both.out
    assert alone.code == 1
    assert both.code == 1
    assert cluster.groups.desired("workers") == 3
    assert cluster.leaving.leaving_at is None


def test_nothing_is_terminated_if_one_node_would_die_undrained(cluster, lastcall):
    cluster.add_group("bare", hook_timeout=None)
    cluster.add_group(
        "watched", tags={"eks:cluster-name": cluster.name, "lastcall/mode": "observe"}
    )

    for group, cause in (("bare", "has no lifecycle hook"), ("watched", "is observe")):
        result = lastcall("drain", cluster.node, cluster.add_node(group).node, "--yes")
        assert result.code == 3
        assert cause in result.err
    assert lastcall("drain", cluster.node, "--keep", "--decrement").code == 2
    assert cluster.leaving.leaving_at is None


def test_keep_empties_the_node_until_it_is_reopened(cluster, lastcall):
    app = cluster.apps.deployment("app", on=cluster.node).first

    kept = lastcall("drain", cluster.node, "--keep", "--wait", "--yes")

    assert kept.code == 0
    assert "is empty" in kept.out
    assert not app.running
    assert cluster.marks() == {"cordon", "taint", "label"}
    assert cluster.leaving.leaving_at is None
    assert "deadline" not in lastcall("status").out

    assert "is open again" in lastcall("reopen", cluster.node).out
    assert cluster.marks() == set()


def test_a_kept_node_is_terminated_in_the_same_drain(cluster, lastcall):
    assert lastcall("drain", cluster.node, "--keep", "--yes").code == 0

    assert lastcall("drain", cluster.node, "--yes", "--wait").code == 0

    assert [list(drain.causes) for drain in cluster.finished_drains()] == [["operator"]]


def test_watching_a_node_ends_with_its_outcome(cluster, lastcall):
    cluster.apps.deployment("app", on=cluster.node, shutdown="5s")
    cluster.begin()

    result = lastcall("status", cluster.node, "--watch")

    assert result.code == 0
    assert "waiting for" in result.out
    assert "ended as clean" in result.out.splitlines()[-1]


def test_watching_finds_a_drain_of_days_ago_unless_a_new_node_has_its_name(
    make_cluster, lastcall, monkeypatch
):
    cluster = make_cluster(head_start="72h")
    cluster.scale_in()

    def interrupt(seconds):
        raise KeyboardInterrupt

    monkeypatch.setattr(
        "lastcall_cli.commands.drains.status.time", SimpleNamespace(time=time.time, sleep=interrupt)
    )
    old = lastcall("status", cluster.node, "--watch")
    cluster.run(lambda: len(cluster.cluster.nodes.all()) == 1)
    cluster.cluster.join(cluster.node, "i-0123456789abcdef0")
    monkeypatch.setattr("lastcall_cli.commands.drains.status._KUBE_PATIENCE", None)

    assert old.code == 0
    assert "ended as clean" in old.out
    assert "The last drain" in old.err
    assert lastcall("status", cluster.node, "--watch").code == 130
    assert lastcall("status", cluster.leaving.id, "--watch").code == 0
