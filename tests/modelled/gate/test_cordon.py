"""`kubectl drain`, kured, and whoever else evicts under a plain cordon."""

import pytest

from lastcall.drain.model.marks import MARKS_ANNOTATION, NO_SCALE_DOWN
from lastcall.verbs import Verb
from tests.support.early import send
from tests.support.evictions import (
    annotations,
    ask,
    cordon,
    keep_asking,
    kinds,
    log_out,
    until_over,
    web,
)


@pytest.mark.also_real
def test_a_drain_and_the_hook_that_follows_are_one_clean_record(cluster):
    app = web(cluster)
    (shipper,) = cluster.apps.daemonset("shipper").on(cluster.node)
    pool = cluster.add_balancer("web", "alb", delay="30s")

    removal = cluster.kubectl_drain(cluster.leaving)
    assert until_over(cluster, removal) == "succeeded"

    assert app.lives[1].ready_at <= app.first.signalled_at
    assert pool.quiet_at(*pool.of(cluster.leaving.id)) <= removal.ended_at  # A reboot may follow.
    assert shipper.signalled_at is None
    assert any("deregistration delay of web" in refusal.message for refusal in removal.refusals)
    assert NO_SCALE_DOWN not in annotations(cluster)

    record = cluster.scale_in()

    assert record.outcome == "clean"
    assert record.gate.evictor == "kubectl"
    assert shipper.gone_at <= record.released_at
    assert len(cluster.finished_drains()) == 1


def test_only_the_pod_that_was_asked_for_goes_and_the_node_stays_in_its_balancer(cluster):
    asked = web(cluster)
    other = web(cluster, name="other")
    pool = cluster.add_balancer("web", "alb", delay="5s")
    cordon(cluster)

    assert keep_asking(cluster, asked.first, "1m") == 201
    record = cluster.finish()

    assert asked.lives[1].ready_at <= asked.first.signalled_at
    assert other.first.signalled_at is None
    assert not any(target.leaving for target in pool.of(cluster.leaving.id))
    assert record.outcome == "called-off"
    assert kinds(record) == []
    assert cluster.marks() == {"cordon"}


def test_an_uncordon_undoes_our_marks_and_a_second_drain_is_held_again(cluster):
    session = cluster.apps.pod("session", on=cluster.node).first
    pool = cluster.add_balancer(
        "web", "alb", delay="5s", members=[cluster.leaving, cluster.staying]
    )
    removal = cluster.kubectl_drain(cluster.leaving)
    cluster.run_for("20s")
    assert cluster.marks() == {"cordon", "taint", "label"}

    removal.call_off()
    record = cluster.finish()

    assert record.outcome == "called-off"
    assert record.reason == "it was uncordoned"
    assert cluster.marks() == set()
    assert MARKS_ANNOTATION not in annotations(cluster)
    assert not any(target.leaving for target in pool.of(cluster.leaving.id))
    cordon(cluster)
    assert ask(cluster, session)[0] == 429
    assert session.signalled_at is None


@pytest.mark.also_real
def test_a_retry_by_name_spares_a_statefulsets_new_pod(cluster):
    app = cluster.apps.statefulset("db", on=cluster.node, shutdown="0s")

    assert until_over(cluster, cluster.kubectl_drain(cluster.leaving)) == "succeeded"
    cluster.run(lambda: len(app.lives) > 1 and app.lives[1].ready_at)
    cluster.run_for("10s")

    assert app.lives[1].signalled_at is None


@pytest.mark.also_real
def test_a_session_that_ends_just_before_a_retry_was_not_cut(cluster):
    session = cluster.apps.pod("session", on=cluster.node, shutdown="20s").first
    removal = cluster.kubectl_drain(
        cluster.leaving, lambda: cluster.groups.terminate(cluster.leaving)
    )
    cluster.run_for("30s")
    assert "no owner to start it again" in removal.refusals[-1].message

    log_out(cluster, session)
    assert ask(cluster, session)[0] == 201

    assert cluster.finish().outcome == "clean"


def test_no_budget_is_overruled_and_no_refusal_outlasts_the_deadline(make_cluster):
    cluster = make_cluster(gate="true", max_hold="2m")
    app = web(cluster)
    cluster.apps.budget(app, 0)
    cordon(cluster)
    keep_asking(cluster, app.first, "60s")
    assert "lastcall is draining" in ask(cluster, app.first)[1]

    keep_asking(cluster, app.first, "61s")
    status, message = ask(cluster, app.first)
    cluster.run_for("2m")

    assert status == 429
    assert "lastcall" not in message
    assert app.first.signalled_at is None


@pytest.mark.parametrize(
    ("verb", "outcome"), [(Verb.RELEASE, "released-by-operator"), (Verb.FORCE, "forced")]
)
def test_an_operator_can_end_the_wait(cluster, verb, outcome):
    cluster.apps.pod("session", on=cluster.node)
    removal = cluster.kubectl_drain(
        cluster.leaving, lambda: cluster.groups.terminate(cluster.leaving)
    )
    cluster.run_for("10s")
    send(cluster, Verb.REOPEN)
    assert not cluster.record().commands[-1].accepted

    send(cluster, verb)

    assert until_over(cluster, removal, "30s") == "succeeded"
    record = cluster.finish()
    assert record.outcome == outcome
    assert kinds(record) == ["session-lost"]
