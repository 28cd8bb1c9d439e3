"""The platform team limits for how long a namespace's pods may hold a node."""

from dataclasses import replace

import pytest

from lastcall.drain.pods.verdicts import CONNECTION_DRAINING
from lastcall.errors import SettingsError
from lastcall.verbs import Verb
from tests.gate.support import cordon, keep_asking, kinds, web
from tests.support import planes
from tests.support.early import send
from tests.support.rules import NOW, Scene, names, pod, settings

pytestmark = planes.MODEL


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", float("inf")),
        ("shop=10m", 600),
        ("*=1m, shop = 2h", 7200),
        ("*=1m,other=2h", 60),
        ("other=2h", float("inf")),
    ],
)
def test_a_namespace_has_its_own_limit_or_else_that_of_the_star(text, expected):
    assert settings(namespace_max_hold=text).max_hold_in("shop") == expected


@pytest.mark.parametrize("text", ["10m", "shop", "shop=", "shop=soon", "Shop=1m", "a=1m;b=2m"])
def test_a_limit_that_cannot_be_read_is_named(text):
    with pytest.raises(SettingsError, match="Example: LASTCALL_NAMESPACE_MAX_HOLD="):
        settings(namespace_max_hold=text)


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


def test_a_long_shutdown_is_given_up_at_the_limit_and_that_is_recorded():
    scene = Scene(namespace_max_hold="shop=10m")
    slow = pod("slow", grace=20_000, kill_at=NOW + 20_000)

    assert [blocker.subject for blocker in scene.plan(slow, at=599).blockers] == ["shop/slow"]
    assert scene.drain.disruptions == []
    assert "shop/slow" not in [blocker.subject for blocker in scene.plan(slow, at=601).blockers]
    assert "may die with the node" in scene.drain.disruptions[0].text


def test_a_pod_that_only_waits_for_another_namespaces_session_is_not_hurried():
    scene = Scene(namespace_max_hold="shop=1m")
    session = replace(pod("session", owner_kind=None), namespace="lab")
    shipper = pod("shipper", owner_kind="DaemonSet")
    last = pod("hub", labels={"app": "jupyterhub", "component": "hub"})

    plan = scene.plan(session, shipper, last, at=3 * 3600)

    assert names([*plan.evict, *plan.delete]) == []
