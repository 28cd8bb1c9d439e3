"""The stand-ins for evictors are no kinder than the real ones. No test here has a gate."""

import pytest

from lastcall_sandbox.cluster.admin import path_of, pod_path
from lastcall_sandbox.cluster.autoscaler import SAFE_TO_EVICT
from lastcall_sandbox.errors import SandboxError
from tests.support import planes
from tests.support.cluster import EXCLUDE

pytestmark = planes.MODEL

SAFE = {SAFE_TO_EVICT: "true"}


@pytest.fixture
def cluster(make_cluster):
    """lastcall's function is never invoked."""
    made = make_cluster()
    made.trigger.deliver = lambda: False
    return made


def ended(cluster, removal, limit="20m"):
    cluster.run(lambda: removal.ending, limit, "The end of the removal")
    return removal.ending


def lasted(removal):
    return removal.ended_at - removal.began_at


def pinned(cluster, name):
    app = cluster.apps.deployment(name, on=cluster.node)
    return app, cluster.apps.budget(app, max_unavailable=0)


@planes.BOTH
@pytest.mark.slow
def test_kubectl_waits_for_the_pods_that_it_evicted_and_the_kubelet_tells_of_each(cluster):
    app = cluster.apps.deployment("app", on=cluster.node, shutdown="20s")
    shipper = cluster.apps.daemonset("shipper")
    followed = []

    removal = cluster.kubectl_drain(cluster.leaving, lambda: followed.append(app.first.gone_at))

    assert (ended(cluster, removal), cluster.marks()) == ("succeeded", {"cordon"})
    assert (followed, len(shipper.running)) == ([app.first.gone_at], 2)
    events = f"/api/v1/namespaces/{cluster.apps.namespace}/events"
    (killing,) = cluster.admin.items(events, fieldSelector="reason=Killing")
    assert (killing["source"]["host"], killing["involvedObject"]["uid"]) == (
        cluster.node,
        app.first.uid,
    )


def test_kubectls_retry_by_name_hits_a_statefulsets_new_pod(cluster):
    db = cluster.apps.statefulset("db", on=cluster.node)
    budget = cluster.apps.budget(db, max_unavailable=0)
    removal = cluster.kubectl_drain(cluster.leaving)
    cluster.run_for("1s")
    cluster.admin.request("DELETE", pod_path(db.first.pod))
    cluster.run(lambda: len(db.lives) > 1)

    cluster.admin.request("DELETE", path_of(budget))

    assert ended(cluster, removal) == "succeeded"
    assert (db.lives[1].node, bool(db.lives[1].signalled_at)) == (cluster.staying.node, True)
    assert "disruption budget" in removal.refusals[0].message


def test_kubectl_gives_a_pod_up_at_the_first_error(cluster):
    app, budget = pinned(cluster, "app")
    cluster.admin.create(
        budget | {"metadata": {"name": "two", "namespace": cluster.apps.namespace}}
    )

    removal = cluster.kubectl_drain(cluster.leaving, pytest.fail)

    assert ended(cluster, removal) == "failed"
    assert ([each.status for each in removal.refusals], app.first.running) == ([500], True)


def test_an_upgrade_fails_after_fifteen_minutes(cluster):
    pinned(cluster, "app")
    removal = cluster.upgrade(cluster.leaving)
    assert (ended(cluster, removal), cluster.leaving.leaving_at) == ("failed", None)
    assert (900 <= lasted(removal) < 945, 15 <= len(removal.refusals) <= 20) == (True, True)


@planes.BOTH
def test_an_upgrade_terminates_a_minute_after_the_last_pod(cluster):
    app = cluster.apps.deployment("app", on=cluster.node, shutdown="10s")
    assert ended(cluster, cluster.upgrade(cluster.leaving)) == "succeeded"
    assert 60 <= cluster.leaving.leaving_at - app.first.gone_at < 90
    assert cluster.marks() == {"cordon", "label"}


def test_the_autoscaler_gives_up_after_two_minutes_of_refusals_and_comes_back(cluster):
    app = cluster.apps.deployment("app", on=cluster.node, annotations=SAFE)
    budget = cluster.apps.budget(app, max_unavailable=0)
    removal = cluster.scale_down(cluster.leaving, again_after="1m")

    cluster.run(lambda: removal.gave_up_at)
    assert 125 <= removal.gave_up_at[0] - removal.began_at < 160
    assert (cluster.marks(), cluster.cluster.node(cluster.node)["spec"].get("taints", [])) == (
        set(),
        [],
    )

    node, disabled = (
        f"/api/v1/nodes/{cluster.node}",
        "cluster-autoscaler.kubernetes.io/scale-down-disabled",
    )
    cluster.admin.request("PATCH", node, {"metadata": {"annotations": {disabled: "true"}}})
    cluster.admin.request("DELETE", path_of(budget))
    cluster.run_for("3m")
    assert removal.accepted == {}

    cluster.admin.request("PATCH", node, {"metadata": {"annotations": {disabled: None}}})
    assert (ended(cluster, removal), len(removal.gave_up_at)) == ("succeeded", 1)


def test_the_autoscaler_waits_630_seconds_for_a_pod_whose_eviction_was_accepted(cluster):
    cluster.apps.deployment("app", on=cluster.node)
    cluster.cluster.kubelet.silent.add(cluster.node)
    removal = cluster.scale_down(cluster.leaving)
    assert ended(cluster, removal) == "gave up"
    assert 635 <= lasted(removal) < 670


def test_the_autoscaler_evicts_nothing_from_a_node_with_an_ownerless_pod(cluster):
    cluster.apps.deployment("app", on=cluster.node)
    cluster.apps.pod("loner", on=cluster.node)
    removal = cluster.scale_down(cluster.leaving)
    assert (ended(cluster, removal), removal.accepted) == ("gave up", {})


@planes.BOTH
def test_karpenter_evicts_in_waves_and_leaves_the_pods_that_tolerate_its_taint(cluster):
    instance = cluster.add_karpenter_node()
    app = cluster.apps.deployment("app", on=instance.node, shutdown="20s")
    (shipper,) = cluster.apps.daemonset("shipper", shutdown="5s").on(instance.node)
    anywhere = {"tolerations": [{"operator": "Exists"}]}
    (cni,) = cluster.apps.daemonset("cni", spec=anywhere).on(instance.node)

    removal = cluster.disrupt(instance)
    node = cluster.cluster.node(instance.node)

    assert (node["metadata"]["labels"][EXCLUDE], cluster.marks(instance)) == (
        "karpenter",
        {"label"},
    )
    assert "deletionTimestamp" in node["metadata"]
    assert ended(cluster, removal) == "succeeded"
    assert app.first.gone_at <= shipper.signalled_at <= shipper.gone_at <= instance.off_at - 5
    assert (cni.signalled_at, cni.killed) == (None, True)
    cluster.run(lambda: len(cluster.cluster.nodes.all()) == 2, "30s", "The end of the Node")
    assert cluster.admin.items("/apis/karpenter.sh/v1/nodeclaims") == []


def test_karpenter_deletes_a_protected_pod_its_grace_period_before_the_deadline(cluster):
    instance = cluster.add_karpenter_node()
    protected = {"karpenter.sh/do-not-disrupt": "true"}
    pod = cluster.apps.pod("work", on=instance.node, grace="100s", annotations=protected).first

    removal = cluster.disrupt(instance, grace="10m")

    assert (ended(cluster, removal), removal.accepted) == ("succeeded", {})
    assert 499 <= pod.signalled_at - removal.began_at < 530


def test_karpenter_can_take_its_taint_back_only_until_it_deletes_the_claim(cluster):
    instance = cluster.add_karpenter_node()
    app = cluster.apps.deployment("app", on=instance.node, shutdown="1m")

    cluster.disrupt(instance, replacement_time="1m").call_off()
    cluster.run_for("2m")

    assert not cluster.cluster.node(instance.node)["spec"].get("taints")
    assert app.first.signalled_at is None
    with pytest.raises(SandboxError, match="no way back"):
        cluster.disrupt(instance).call_off()


def test_karpenter_drains_a_node_that_someone_else_deletes(cluster):
    instance = cluster.add_karpenter_node()
    app = cluster.apps.deployment("app", on=instance.node)
    cluster.admin.request("DELETE", f"/api/v1/nodes/{instance.node}")
    cluster.run(lambda: instance.off_at, "1m")
    assert list(cluster.karpenter.removal_of(instance.node).accepted) == [app.first.name]
