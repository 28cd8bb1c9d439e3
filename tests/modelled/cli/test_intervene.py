"""`extend`, `force` and `release`, on a drain that is stuck on a budget."""

import time

import pytest

from lastcall.events import Command
from lastcall.messages import write_message
from tests.support.cases import slow
from tests.support.commands import run_function_while_waiting
from tests.support.shinyproxy import server, session


@pytest.fixture
def stuck(make_cluster, monkeypatch):
    def make(more=lambda cluster: None, **settings):
        cluster = make_cluster(head_start="1m", **settings)
        cluster.cart = cluster.apps.deployment("cart", on=cluster.node, shutdown="5s")
        cluster.apps.budget(cluster.cart, max_unavailable=0)
        more(cluster)
        cluster.begin()
        cluster.run_for("2s")
        run_function_while_waiting(monkeypatch, cluster)
        return cluster

    return make


def test_extend_moves_the_deadline_and_records_who_asked(stuck, lastcall):
    cluster = stuck()
    before = cluster.record().deadline

    result = lastcall("extend", cluster.node, "2h")

    record = cluster.record()
    assert result.code == 0
    assert record.deadline == before + 7200
    assert "the hook's ceiling" in result.out
    assert record.commands[0].caller == cluster.cloud.client("sts").get_caller_identity()["Arn"]


def test_extend_stops_at_the_hooks_ceiling(stuck, lastcall):
    cluster = stuck()

    first, second = (lastcall("extend", cluster.node, "100h", "-o", "json") for _ in range(2))

    assert first.json["drain"]["deadline"] == first.json["drain"]["ceiling"]
    assert cluster.record().deadline < cluster.action().opened_at + 48 * 3600
    assert first.code == 0
    assert second.code == 1
    assert not second.json["accepted"]


@pytest.mark.parametrize("at_deadline", ["stop", "abandon"])
def test_force_stops_the_blockers_gracefully_and_keeps_the_order(stuck, lastcall, at_deadline):
    cluster = stuck(at_deadline=at_deadline)

    result = lastcall("force", cluster.leaving.id, stdin="y\n")

    assert result.code == 0
    assert "The disruption budget cart" in result.err
    assert cluster.finish().outcome == "forced"
    assert not cluster.cart.first.killed


def test_force_does_not_cut_a_balancers_traffic(make_cluster):
    cluster = make_cluster()
    edge = cluster.apps.deployment("edge", on=cluster.node, host_port=80).first
    pool = cluster.add_balancer("web", "alb", delay="30s")
    cluster.begin()

    cluster.trigger.send(
        write_message(Command("1", "force", cluster.leaving.id, "me", time.time()))
    )

    assert cluster.finish().outcome == "clean"
    assert edge.signalled_at >= pool.unused_at(*pool.of(cluster.leaving.id))


def test_force_stops_a_shinyproxy_server_after_the_sessions_beside_it(cluster):
    life = server(cluster, cluster.node)
    beside = session(cluster, "sp-pod-1", cluster.node, shutdown="10s")
    session(cluster, "sp-pod-2", cluster.staying.node)
    cluster.begin()

    cluster.trigger.send(
        write_message(Command("1", "force", cluster.leaving.id, "me", time.time()))
    )

    assert cluster.finish(limit="1m").outcome == "forced"
    assert beside.gone_at <= life.signalled_at


def test_release_completes_the_action_now(stuck, lastcall):
    cluster = stuck()

    result = lastcall("release", cluster.node, "--yes")

    assert result.code == 0
    assert cluster.record().outcome == "released-by-operator"
    assert "is released" in result.out
    assert "budget cart" in cluster.record().reason
    cluster.assert_completed_once()


@pytest.mark.parametrize("verb", ["force", "release"])
@pytest.mark.parametrize(("answer", "code"), [("n\n", 1), ("\n", 1), ("", 3)])
def test_nothing_destructive_happens_without_a_yes(stuck, lastcall, verb, answer, code):
    cluster = stuck()

    assert lastcall(verb, cluster.node, stdin=answer).code == code

    cluster.run_for("3s")
    assert cluster.record().commands == []


def test_a_redelivered_command_works_once_and_a_stale_one_not_at_all(stuck):
    cluster = stuck()
    before = cluster.record().deadline
    now = cluster.clock.now()
    extend = write_message(Command("1", "extend", cluster.leaving.id, "me", now, 600))
    stale = write_message(Command("2", "release", cluster.leaving.id, "me", now - 300))

    for message in (extend, extend, stale):
        cluster.function.invoke(message)

    assert cluster.record().deadline == before + 600
    assert cluster.is_held()


def test_a_function_that_does_not_answer_is_reported(stuck, lastcall, monkeypatch):
    cluster = stuck()
    monkeypatch.setattr(cluster.trigger, "deliver", lambda: False)
    monkeypatch.setattr("lastcall_cli.commands.drains.intervene._POLL", 20)

    result = lastcall("extend", cluster.node, "1h")

    assert result.code == 3
    assert "did not answer" in result.err


def test_force_can_pass_the_budgets_or_one_pod_and_spare_the_sessions(stuck, lastcall):
    cluster = stuck(
        lambda cluster: [session(cluster, name, cluster.node) for name in ("ada", "bo")]
    )

    assert "does not wait for a pod 'cy'" in lastcall("force", cluster.node, "--pod", "cy").err
    assert lastcall("force", cluster.node, "--budgets", "--yes").code == 0
    assert lastcall("force", cluster.node, "--pod", "ada", stdin="y\n").code == 0

    stopped = {life.name for life in cluster.cluster.kubelet.on(cluster.node) if life.signalled_at}
    assert stopped == {cluster.cart.first.name, "ada"}


def test_an_earlier_deadline_is_asked_about_and_a_time_needs_its_zone(stuck, lastcall):
    cluster = stuck()
    before = cluster.record().deadline

    assert lastcall("extend", cluster.node, "--deadline", "10m", stdin="n\n").code == 1
    assert lastcall("extend", cluster.node, "--deadline", "2031-01-01T10:00").code == 2
    assert cluster.record().deadline == before

    assert lastcall("extend", cluster.node, "--deadline", "10m", "--yes").code == 0
    assert cluster.record().deadline == pytest.approx(cluster.clock.now() + 600, abs=10)
    assert "lastcall extend" in lastcall("status").out
    assert lastcall("extend", cluster.node, "--deadline", "2099-01-01T10:00Z").code == 0
    assert "lastcall extend" not in lastcall("status").out


@pytest.mark.parametrize("words", [["extend", "2h"], ["force"], *slow(["release"])])
def test_a_command_for_a_group_reaches_each_of_its_drains_and_no_other(stuck, lastcall, words):
    nodes = {}

    def more(cluster):
        cluster.add_managed_group("managed")
        nodes.update(same=cluster.add_node(), other=cluster.add_node("managed"))
        for name, instance in nodes.items():
            cluster.apps.pod(name, on=instance.node)
            cluster.begin(instance)

    cluster = stuck(more)

    result = lastcall(*words, "--group", "workers", "-o", "json", stdin="y\n")

    assert result.code == 0, result.err
    assert {answer["drain"]["node"] for answer in result.json["nodes"]} == {
        cluster.node,
        nodes["same"].node,
    }
    assert result.err.count("[y/N]") == (words[0] != "extend")
    assert cluster.record(nodes["other"]).commands == []


def test_a_group_with_no_open_drain_and_a_wrong_mix_are_refused(cluster, lastcall):
    assert "No drain is open in 'workers'" in lastcall("release", "--group", "workers").err
    assert "has no group 'typo'" in lastcall("release", "--group", "typo").err
    for words in (
        ["force"],
        ["force", "a", "--group", "b"],
        ["force", "--group", "b", "--pod", "c"],
    ):
        assert lastcall(*words).code == 2
