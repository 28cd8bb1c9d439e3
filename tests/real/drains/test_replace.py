"""Replacing pods, against the real ReplicaSet, Deployment, budget and endpoint controllers."""

import pytest

from lastcall.drain.model.observed import CHANGED, HASH
from lastcall.drain.pods.verdicts import SCALE_UP_DELAY
from lastcall_sandbox.cluster.admin import path_of
from lastcall_sandbox.cluster.kubelet import APP_LABEL
from tests.support.cases import slow
from tests.support.evictions import kinds, web
from tests.support.releases import rbac_of
from tests.support.scenes.drains_replace import (
    begin_replacing,
    fewest_running,
    is_detached,
    is_set_unready,
    metadata_of,
)
from tests.support.webhook import eviction_webhook, relabelling_webhook


def test_a_single_replica_is_detached_unlisted_and_only_then_evicted(cluster):
    app = web(cluster)
    generation = cluster.admin.request("GET", path_of(app.manifest))["metadata"]["generation"]
    begin_replacing(cluster, app)

    metadata = metadata_of(cluster, app.first)
    assert metadata["labels"] == {APP_LABEL: "web", HASH: CHANGED}
    owners = [(owner["kind"], owner["controller"]) for owner in metadata["ownerReferences"]]
    assert owners == [("ReplicaSet", False), ("Deployment", True)]
    assert SCALE_UP_DELAY in metadata["annotations"]

    cluster.run(lambda: is_set_unready(app.first))
    unlisted_at = cluster.clock.now()
    record = cluster.finish()

    assert app.lives[1].ready_at <= unlisted_at <= app.first.signalled_at - 1
    assert record.outcome == "clean"
    assert len(app.lives) == 2
    assert (
        cluster.admin.request("GET", path_of(app.manifest))["metadata"]["generation"] == generation
    )


@pytest.mark.slow
def test_an_ip_target_whose_label_a_webhook_puts_back_is_deregistered_instead(cluster):
    app = web(cluster, start="1s")
    pool = cluster.add_ip_balancer(app, "alb")
    pool.check_time = 1

    with relabelling_webhook(cluster, app.first, APP_LABEL):
        record = cluster.scale_in()

    assert record.outcome == "clean"
    assert "a webhook undoes" in str(record.timeline)
    assert pool.of(app.first.address)[0].deregistered_at <= app.first.signalled_at - 10


def test_an_operators_webhook_gets_a_real_eviction_to_act_on(cluster):
    app = cluster.apps.deployment(
        "kafka", 2, serves=True, annotations={"lastcall/replace": "false"}
    )
    cluster.apps.service(app)
    (life,) = app.on(cluster.node)

    with eviction_webhook(cluster, life, 429, "the operator will move it") as real:
        cluster.begin()
        cluster.run(lambda: life.name in real, "10s")

    assert not is_set_unready(life)


def test_a_quota_that_keeps_the_successor_away_ends_the_wait_at_once(cluster):
    app = web(cluster)
    hard = {"count/pods": "1"}
    quota = cluster.admin.create(
        cluster.apps.manifest("v1", "ResourceQuota", "one", {"hard": hard})
    )
    cluster.admin.request(
        "PATCH", path_of(quota) + "/status", {"status": {"hard": hard, "used": hard}}
    )

    record = cluster.scale_in()

    assert cluster.held() < 60
    assert not app.first.killed
    assert kinds(record) == ["last-replica", "uncovered-lag"]
    assert "exceeded quota" in record.disruptions[0].text


@pytest.mark.parametrize("replicas", [1, *slow(4)], ids=["down", "up"])
def test_an_hpa_may_scale_in_mid_drain(cluster, replicas):
    """The test writes to the scale subresource, which is all that an HPA writes to."""
    app = web(cluster, 2)
    begin_replacing(cluster, app)

    cluster.admin.request(
        "PATCH", path_of(app.manifest) + "/scale", {"spec": {"replicas": replicas}}
    )

    assert cluster.finish().outcome == "clean"
    cluster.run(lambda: len(app.running) == replicas)
    assert fewest_running(app) >= 1


def test_with_an_earlier_releases_rbac_pods_are_evicted_at_once_with_a_warning(cluster):
    app = cluster.apps.deployment("app", on=cluster.node, start="1h")

    with rbac_of(cluster, "02a7f15"):
        record = cluster.scale_in()

    assert record.outcome == "clean"
    assert cluster.held() < 30
    assert not is_detached(app.first)
    (warning,) = [entry.text for entry in record.timeline if entry.warning]
    assert "does not allow lastcall to: get replicasets" in warning
    assert cluster.metric("Errors") == 0


@pytest.mark.slow
def test_with_the_last_releases_rbac_a_pod_still_has_its_successor_first(cluster):
    app = web(cluster, start="1s")

    with rbac_of(cluster, "9cbf804"):
        record = cluster.scale_in()

    assert fewest_running(app) == 1
    assert not app.first.killed
    assert cluster.held() < 30
    assert kinds(record) == ["uncovered-lag"]
    assert cluster.metric("Errors") == 0
    assert "lastcall rbac" in " ".join(entry.text for entry in record.timeline if entry.warning)
