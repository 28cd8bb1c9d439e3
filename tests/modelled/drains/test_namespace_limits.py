"""The platform team limits for how long a namespace's pods may hold a node."""

import pytest

from lastcall.drain.pods.verdicts import CONNECTION_DRAINING
from lastcall.verbs import Verb
from tests.support.early import send
from tests.support.evictions import cordon, keep_asking, kinds, web


def test_a_session_is_stopped_at_the_limit_and_the_history_says_who_held(make_cluster, lastcall):
    cluster = make_cluster(namespace_max_hold="*=10m")
    cluster.apps.deployment("app", on=cluster.node, annotations={"lastcall/drain": "wait"})

    record = cluster.scale_in()

    assert 600 <= cluster.held() < 660
    assert kinds(record) == ["session-lost"]
    assert "NamespaceMaxHold" in record.disruptions[0].remedy
    summary = lastcall("history", "--summary", "-o", "json").json["summary"]
    assert 590 < summary["namespace_seconds"][cluster.apps.namespace] < 610
    assert f"By namespace: {cluster.apps.namespace} " in lastcall("history", "--summary").out


@pytest.mark.slow
def test_a_budget_is_overruled_at_the_limit(make_cluster):
    cluster = make_cluster(namespace_max_hold="*=10m")
    cluster.apps.budget(cluster.apps.statefulset("db", on=cluster.node), max_unavailable=0)

    assert cluster.scale_in().outcome == "forced"
    assert 600 <= cluster.held() < 660


def test_connections_are_waited_for_up_to_the_limit(make_cluster):
    cluster = make_cluster(namespace_max_hold="*=3m")
    web(cluster, annotations={CONNECTION_DRAINING: "5h"})

    cluster.scale_in()

    assert 180 <= cluster.held() < 240


def test_under_a_cordon_the_evictor_gets_the_session_at_the_limit(make_cluster):
    cluster = make_cluster(gate="true", namespace_max_hold="*=3m")
    session = cluster.apps.pod("session", on=cluster.node).first
    cordon(cluster)
    began = cluster.clock.now()

    keep_asking(cluster, session, "1m")
    cluster.run(lambda: session.signalled_at, "5m")

    assert 180 <= session.signalled_at - began < 190


def test_an_operators_extension_lifts_the_limit(make_cluster):
    cluster = make_cluster(namespace_max_hold="*=3m")
    session = cluster.apps.pod("session", on=cluster.node).first
    cluster.begin()

    send(cluster, Verb.EXTEND, seconds=60)
    cluster.run_for("10m")

    assert session.signalled_at is None
