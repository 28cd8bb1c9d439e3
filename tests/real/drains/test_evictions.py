"""Ordinary pods, budgets and refusals."""

import pytest

from lastcall_sandbox.cluster.admin import pod_path
from tests.support.cases import slow
from tests.support.webhook import eviction_webhook


def test_a_refusal_names_its_budget_and_stops_no_other_pod(cluster):
    blocked = cluster.apps.deployment("cart", on=cluster.node)
    free = cluster.apps.deployment("web", on=cluster.node)
    cluster.apps.budget(blocked, max_unavailable=0)
    cluster.begin()

    cluster.run_for("5s")

    assert free.first.gone_at is not None
    assert f"{blocked.first.name}: The disruption budget cart needs 1 healthy" in cluster.blockers()


def test_a_namespace_that_is_being_deleted_is_waited_for(cluster):
    (app,) = cluster.apps.deployment("app", 2, shutdown="25s").on(cluster.node)
    cluster.admin.request("DELETE", f"/api/v1/namespaces/{cluster.apps.namespace}")
    cluster.begin()
    cluster.run_for("5s")

    # The real namespace controller starts after 5 seconds, and may have got there first.
    assert app.signalled_at or "its namespace is being deleted" in cluster.blockers()
    assert cluster.is_held()
    cluster.admin.attempt("DELETE", pod_path(app.pod))
    cluster.finish()
    assert not app.killed


@pytest.mark.parametrize("status", [403, *slow(400, 429, 500)])
def test_a_webhooks_refusal_is_shown_and_retried(cluster, status):
    kafka = cluster.apps.statefulset("kafka", on=cluster.node)
    web = cluster.apps.deployment("web", on=cluster.node)

    with eviction_webhook(cluster, kafka.first, status, "the operator will move it"):
        cluster.begin()
        cluster.run_for("5s")
        assert "the operator will move it" in cluster.blockers()
        assert kafka.first.signalled_at is None
        assert not web.first.running

    assert cluster.finish().forced == []
    assert not kafka.first.killed


@pytest.mark.parametrize("tolerant", [True, False], ids=["tolerates the taint", "pinned by name"])
def test_a_pod_that_returns_is_evicted_once_and_holds_nothing(cluster, tolerant):
    spec = {"tolerations": [{"operator": "Exists"}]} if tolerant else {"nodeName": cluster.node}
    app = cluster.apps.deployment("app", on=cluster.node, shutdown="8s", spec=spec)
    cluster.apps.service(app)
    cluster.begin()
    cluster.run(lambda: len(app.on(cluster.node)) == 2)

    assert "last-replica" in [disruption.kind for disruption in cluster.finish().disruptions]
    assert [life.signalled_at is not None for life in app.on(cluster.node)] == [True, False]


@pytest.mark.slow
def test_a_grace_period_that_overflows_in_the_api_server_is_still_waited_for(cluster):
    app = cluster.apps.deployment("app", on=cluster.node, shutdown="20s", grace=10**10 - 1).first
    assert cluster.scale_in().outcome == "clean"
    assert not app.killed
