"""The gate stays shut, and the queue stays short, however many evictions come."""

import pytest

from lastcall.aws import eks
from lastcall_sandbox.aws.interceptor import Fault
from tests.support.cases import slow
from tests.support.evictions import ask, cordon, keep_asking, web


def sessions(cluster, count):
    lives = [cluster.apps.pod(f"session-{n}", on=cluster.node).first for n in range(count)]
    cluster.tick()
    return lives


def sent_by_gate(cluster):
    return len(cluster.interceptor.sent_by_gate)


def by_gate(call):
    return call.by_gate


def test_a_nodes_evictions_share_a_few_messages_and_each_is_taken_in(cluster):
    lives = sessions(cluster, 30)
    cluster.cluster.autoscaler.taint(cluster.node)
    began = cluster.clock.now()

    for life in lives:
        ask(cluster, life)
    periods = (cluster.clock.now() - began) // 2 + 2
    cluster.run_for("3s")

    assert sent_by_gate(cluster) <= periods
    assert len(cluster.record().gate.asks) == 30
    assert cluster.journal.read_hints(100) == {}


def test_a_hint_that_shares_a_message_which_has_been_handled_is_taken_in_within_seconds(cluster):
    first, second = sessions(cluster, 2)
    cluster.cluster.autoscaler.taint(cluster.node)
    cordon(cluster)
    cluster.run_for(2.01 - cluster.clock.now() % 2)
    cluster.interceptor.faults.append(Fault("sqs:SendMessage", "throttle", when=by_gate, until=0))

    ask(cluster, first)
    cluster.interceptor.faults[0].until = float("inf")  # As if the queue took it for a duplicate.
    ask(cluster, second)
    cluster.run_for("3s")

    assert len(cluster.record().gate.asks) == 2


def test_retries_that_bring_no_news_cost_the_queue_nothing_and_keep_their_ask(cluster):
    life = web(cluster, start="10m").first
    cordon(cluster)
    keep_asking(cluster, life, "20s")
    sent = sent_by_gate(cluster)
    since = cluster.record().gate.since

    assert keep_asking(cluster, life, "2m") == 429
    assert sent_by_gate(cluster) == sent
    assert cluster.record().gate.since == since
    assert cluster.record().outcome is None


@pytest.mark.parametrize("kind", ["deny", *slow("throttle")])
def test_a_queue_that_refuses_does_not_open_the_gate_and_the_tick_finds_the_hints(cluster, kind):
    app = web(cluster)
    cluster.tick()
    cordon(cluster)
    cluster.interceptor.faults.append(Fault("sqs:SendMessage", kind, when=by_gate))

    assert keep_asking(cluster, app.first, "3m") == 201
    assert app.first.signalled_at >= app.lives[1].ready_at
    assert "WARNING" in {line["level"] for line in cluster.webhook.lines}


def test_a_throttled_journal_refuses_what_it_would_have_owed(cluster):
    (life,) = sessions(cluster, 1)
    cluster.cluster.autoscaler.taint(cluster.node)
    cluster.interceptor.faults.append(Fault("dynamodb:PutItem", "throttle", when=by_gate))

    assert ask(cluster, life)[0] == 429


def test_a_hint_stays_until_a_pass_could_read_its_node(cluster):
    (life,) = sessions(cluster, 1)
    cluster.cluster.autoscaler.taint(cluster.node)
    cluster.interceptor.faults.append(
        Fault("autoscaling:*", "deny", until=cluster.clock.now() + 20)
    )

    assert ask(cluster, life)[0] == 201  # As a dry run, so nobody asks again.
    cluster.run_for("10s")
    assert len(cluster.journal.read_hints(100)) == 1
    cluster.run_for("30s")

    (owed,) = cluster.record().gate.asks.values()
    assert owed.is_owed
    assert cluster.journal.read_hints(100) == {}


def test_a_warm_gate_keeps_its_token_for_minutes_and_then_signs_another(cluster, monkeypatch):
    life = web(cluster).first
    signed = []
    make_token = eks.make_token

    def noting(aws, name):
        signed.append(aws)
        return make_token(aws, name)

    monkeypatch.setattr(eks, "make_token", noting)
    for _ in range(5):
        ask(cluster, life, preconditions={"uid": "another"})
    assert signed.count(cluster.cloud.as_gate) == 1

    cluster.run_for("7m")
    assert signed.count(cluster.cloud.as_gate) == 2


@pytest.mark.slow
def test_a_try_that_the_api_server_has_delayed_is_a_retry_if_its_drain_goes_on(cluster):
    retried = web(cluster, start="10m")
    delayed = web(cluster, name="delayed")
    cordon(cluster)
    ask(cluster, delayed.first)
    keep_asking(cluster, retried.first, "90s")

    assert ask(cluster, delayed.first)[0] == 429
    cluster.run_for("30s")

    assert ask(cluster, delayed.first)[0] == 201
    assert delayed.lives[1].ready_at
