"""The API server is down, slow or unwilling, and others change the Node."""

from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest
import urllib3

from lastcall.kube import client
from tests.support.cases import slow
from tests.support.cluster import EXCLUDE
from tests.support.proxy import behind_proxy
from tests.support.shop import Shop
from tests.support.webhook import label_webhook


@pytest.mark.parametrize("from_the_start", [False, *slow(True)])
def test_an_api_server_that_is_down_for_minutes_holds_the_node(cluster, from_the_start):
    shop = Shop(cluster)
    with behind_proxy(cluster) as proxy:
        if from_the_start:
            proxy.mode = "down"
            cluster.groups.terminate(cluster.leaving)
        else:
            cluster.begin()
            proxy.mode = "down"
        cluster.run_for("5m")

        assert cluster.is_held()
        assert f"reaching {proxy.url} failed" in cluster.blockers()
        assert shop.pool.of(cluster.leaving.id)[0].leaving is not from_the_start
        proxy.mode = "up"
        shop.assert_drained_safely()


@pytest.mark.slow
def test_a_hanging_api_server_costs_two_timeouts_a_pass_at_most(cluster, monkeypatch):
    shop = Shop(cluster)
    send = client.Kube._send
    timeouts = Counter()

    def counted(*request):
        try:
            return send(*request)
        except urllib3.exceptions.TimeoutError:
            timeouts[cluster.function.invocations] += 1
            raise

    with behind_proxy(cluster) as proxy:
        cluster.begin()
        proxy.mode = "hanging"
        with monkeypatch.context() as patch:
            patch.setattr(client, "_TIMEOUT", (0.2, 0.2))
            patch.setattr(client.Kube, "_send", counted)
            cluster.run_for("150s")

        assert max(timeouts.values()) <= 2
        assert "TimeoutError" in cluster.blockers()
        assert cluster.trigger.crashes == []
        proxy.mode = "up"
        shop.assert_drained_safely()


@pytest.mark.slow
def test_a_slow_api_server_only_slows_the_drain(cluster):
    shop = Shop(cluster)
    with behind_proxy(cluster) as proxy:
        proxy.mode = "slow"
        cluster.groups.terminate(cluster.leaving)
        shop.assert_drained_safely()


def test_an_unreachable_cluster_holds_the_node_until_the_deadline_only(make_cluster):
    cluster = make_cluster(max_hold="3m")
    with behind_proxy(cluster) as proxy:
        proxy.mode = "down"
        record = cluster.scale_in()

    assert record.outcome == "timed-out"
    assert record.deadline <= cluster.action().closed_at < record.deadline + 30


@pytest.mark.parametrize("state", ["deleted", "deleting"])
def test_a_deleted_cluster_releases_its_nodes_promptly(cluster, state):
    cluster.apps.pod("session", on=cluster.node)
    with behind_proxy(cluster) as proxy:
        cluster.begin()
        proxy.mode = "down"
        cluster.eks = None if state == "deleted" else cluster.eks | {"status": "DELETING"}

        assert cluster.finish(limit="1m").outcome == "interrupted"
    cluster.assert_completed_once()


@pytest.mark.slow
def test_an_expired_token_holds_the_node_and_the_next_pass_signs_a_new_one(cluster, monkeypatch):
    shop = Shop(cluster)
    with monkeypatch.context() as patch:
        long_ago = datetime.now(UTC) - timedelta(minutes=16)
        patch.setattr("botocore.auth.get_current_datetime", lambda: long_ago)
        cluster.groups.terminate(cluster.leaving)
        cluster.run_for("150s")
        assert "HTTP 401" in cluster.blockers()

    shop.assert_drained_safely()


@pytest.mark.slow
def test_without_its_rbac_the_function_holds_the_node_and_says_what_is_forbidden(cluster):
    shop = Shop(cluster)
    authenticator = cluster.rig.control_plane.authenticator
    authenticator.groups = ["nobody"]
    # The API server remembers a token for a second, and the last test may have had the same one.
    cluster.cloud.as_function.session.get_credentials().token = "another"
    try:
        cluster.groups.terminate(cluster.leaving)
        cluster.run_for("150s")
    finally:
        cluster.cloud.as_function.session.get_credentials().token = None

    assert 'cannot get resource "nodes"' in cluster.blockers()
    authenticator.groups = ["lastcall"]
    shop.assert_drained_safely()


def test_a_policy_that_forbids_the_label_stops_no_other_mark_and_no_eviction(cluster):
    shop = Shop(cluster)
    with label_webhook(cluster, EXCLUDE):
        cluster.begin()
        assert cluster.marks() == {"cordon", "taint"}

        record = shop.assert_drained_safely()

    assert shop.app.signalled_at < record.started_at + 20
    assert any("Going on without the exclusion label" in entry.text for entry in record.timeline)
