"""`extend`, `force` and `release`, on a drain that is stuck on a budget."""

import time

import pytest

from lastcall.events import Command, write_command


@pytest.fixture
def stuck(make_cluster, monkeypatch):
    def make(**settings):
        cluster = make_cluster(head_start="1m", **settings)
        cluster.cart = cluster.apps.deployment("cart", on=cluster.node, shutdown="5s")
        cluster.apps.budget(cluster.cart, max_unavailable=0)
        cluster.begin()
        cluster.run_for("2s")

        class Time:
            """The function runs while the command waits for it."""

            time, monotonic = staticmethod(cluster.clock.now), staticmethod(cluster.clock.now)
            sleep = staticmethod(cluster.run_for)

        monkeypatch.setattr("lastcall.cli.intervene.time", Time)
        return cluster

    return make


def test_extend_moves_the_deadline_and_records_who_asked(stuck, lastcall):
    cluster = stuck()
    before = cluster.record().deadline

    result = lastcall("extend", cluster.node, "2h")

    record = cluster.record()
    assert (result.code, record.deadline) == (0, before + 7200)
    assert "the hook's ceiling" in result.out
    assert record.commands[0].caller == cluster.cloud.client("sts").get_caller_identity()["Arn"]


def test_extend_stops_at_the_hooks_ceiling(stuck, lastcall):
    cluster = stuck()

    first, second = (lastcall("extend", cluster.node, "100h", "-o", "json") for _ in range(2))

    assert first.json["drain"]["deadline"] == first.json["drain"]["ceiling"]
    assert cluster.record().deadline < cluster.action().opened_at + 48 * 3600
    assert (first.code, second.code, second.json["accepted"]) == (0, 1, False)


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
        write_command(Command("1", "force", cluster.leaving.id, "me", time.time()))
    )

    assert cluster.finish().outcome == "clean"
    assert edge.signalled_at >= pool.unused_at(*pool.of(cluster.leaving.id))


def test_release_completes_the_action_now(stuck, lastcall):
    cluster = stuck()

    result = lastcall("release", cluster.node, "--yes")

    assert (result.code, cluster.record().outcome) == (0, "released-by-operator")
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
    before, now = cluster.record().deadline, cluster.clock.now()
    extend = write_command(Command("1", "extend", cluster.leaving.id, "me", now, 600))
    stale = write_command(Command("2", "release", cluster.leaving.id, "me", now - 300))

    for message in (extend, extend, stale):
        cluster.function.invoke(message)

    assert cluster.record().deadline == before + 600
    assert cluster.is_held()


def test_a_function_that_does_not_answer_is_reported(stuck, lastcall, monkeypatch):
    cluster = stuck()
    monkeypatch.setattr(cluster.trigger, "deliver", lambda: False)

    result = lastcall("extend", cluster.node, "1h")

    assert result.code == 3
    assert "did not answer" in result.err
