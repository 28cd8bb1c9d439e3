"""Webhooks take their time, lists are long, and connections are reset."""

import pytest

from lastcall.drain.pods.verdicts import STOP_AT
from lastcall.kube import client
from lastcall_sandbox.cluster.admin import pod_path
from tests.support.proxy import behind_proxy
from tests.support.shop import Shop
from tests.support.webhook import slow_webhook

LONGER_THAN_A_READ = 5.5


@pytest.mark.slow
def test_a_slow_webhook_on_nodes_only_delays_the_drain(cluster):
    shop = Shop(cluster)
    with slow_webhook(cluster, "nodes", "UPDATE", LONGER_THAN_A_READ) as webhook:
        cluster.begin()
        assert "cordon" in cluster.marks()
        webhook.seconds = 0
        shop.assert_drained_safely()


@pytest.mark.slow
def test_a_slow_webhook_on_evictions_delays_no_other_write(cluster):
    (app,) = cluster.apps.deployment("app", 2).on(cluster.node)
    session = cluster.apps.pod("session", on=cluster.node).first

    with slow_webhook(cluster, "pods/eviction", "CREATE", LONGER_THAN_A_READ):
        cluster.begin()

    record = cluster.record()
    assert [uid for uid, state in record.pods.items() if state.is_stopping] == [app.uid]
    assert record.refusals == []
    assert STOP_AT in cluster.admin.request("GET", pod_path(session.pod))["metadata"]["annotations"]


def test_a_list_that_fits_in_no_pass_goes_on_in_the_next(cluster, monkeypatch):
    shop = Shop(cluster)
    pages = []
    page = client.Kube._page
    for number in range(19):
        cluster.admin.create(
            cluster.apps.manifest("v1", "Service", f"headless-{number}", {"clusterIP": "None"})
        )

    def slow_page(kube, url, query, token):
        if url.endswith("/services"):
            pages.append(token)
            cluster.clock.sleep(2)
        return page(kube, url, query, token)

    monkeypatch.setattr(client, "_PAGE", 1)
    monkeypatch.setattr(client.Kube, "_page", slow_page)
    cluster.begin()
    assert cluster.record().closing.cordoned_at
    assert cluster.metric("PassesOutOfTime")

    shop.assert_drained_safely()
    assert len(pages) == len(set(pages)) >= 20


def test_a_reset_of_an_idle_connection_is_no_error(cluster):
    session = cluster.apps.pod("session", on=cluster.node).first
    with behind_proxy(cluster) as proxy:
        cluster.begin()
        proxy.reset_on_next_use()
        cluster.cluster.kubelet.exit(session)

        assert cluster.finish().outcome == "clean"

    assert proxy.resets > 0
    assert cluster.metric("Errors") == 0
