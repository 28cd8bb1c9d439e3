"""The stand-ins for evictors are no kinder than the real ones. No test here has a gate."""

from itertools import pairwise

import pytest

from lastcall.clock import parse_time
from lastcall_sandbox.cluster.admin import RefusedError, path_of, pod_path
from lastcall_sandbox.cluster.autoscaler import SAFE_TO_EVICT
from lastcall_sandbox.cluster.controller import KARPENTER_TAINT
from lastcall_sandbox.cluster.karpenter_nodes import DO_NOT_DISRUPT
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


def refuse(cluster, monkeypatch, method, suffix, status):
    """Answers the evictors' matching calls with that status. Returns the times of those calls."""
    times = []
    request = type(cluster.admin).request

    def answer(admin, verb, path, *rest, **query):
        if verb != method or not path.endswith(suffix):
            return request(admin, verb, path, *rest, **query)
        times.append(cluster.clock.now())
        if status >= 400:
            raise RefusedError(status, "refused by the test")
        return {}

    monkeypatch.setattr(type(cluster.admin), "request", answer)
    return times


def taints(cluster, instance):
    return [each["key"] for each in cluster.cluster.node(instance.node)["spec"].get("taints", [])]


def stopped(*apps):
    return [app.name for app in apps if app.first.signalled_at is not None]


def test_kubectls_grace_period_replaces_the_pods_own(cluster):
    app = cluster.apps.deployment("app", on=cluster.node, shutdown="5m")

    removal = cluster.kubectl_drain(cluster.leaving, grace_period=10)

    assert ended(cluster, removal) == "succeeded"
    assert app.first.killed
    assert 10 <= lasted(removal) < 45


def test_kubectl_goes_on_asking_for_other_pods_after_an_error(cluster, monkeypatch):
    broken = cluster.apps.deployment("broken", on=cluster.node)
    app, budget = pinned(cluster, "app")
    errors = refuse(cluster, monkeypatch, "POST", f"{broken.first.name}/eviction", 403)
    removal = cluster.kubectl_drain(cluster.leaving)
    cluster.run_for("20s")

    cluster.admin.request("DELETE", path_of(budget))

    assert ended(cluster, removal) == "failed"
    assert stopped(app, broken) == ["app"]
    assert len(errors) == 1


def test_a_script_fails_at_the_first_refusal_and_leaves_its_cordon(cluster):
    first = cluster.apps.deployment("a", on=cluster.node)
    second, _ = pinned(cluster, "b")
    third = cluster.apps.deployment("c", on=cluster.node)

    removal = cluster.drain_once(cluster.leaving)
    cluster.run_for("1m")

    assert removal.ending == "failed"
    assert len(removal.refusals) == 1
    assert stopped(first, second, third) == ["a"]
    assert cluster.marks() == {"cordon"}


def test_a_script_waits_for_no_pod(cluster):
    app = cluster.apps.deployment("app", on=cluster.node, shutdown="1m")

    assert cluster.drain_once(cluster.leaving).ending == "succeeded"
    assert app.first.running


def test_a_refusal_does_not_count_towards_the_deschedulers_limit(cluster):
    refused, _ = pinned(cluster, "a")
    others = [cluster.apps.deployment(name, on=cluster.node) for name in "bcd"]

    removal = cluster.deschedule(cluster.leaving, limit=2)
    cluster.run_for("1m")

    assert stopped(refused, *others) == ["b", "c"]
    assert len(removal.refusals) == 1
    assert cluster.marks() == set()


def test_the_descheduler_asks_once_in_each_round_and_never_for_a_daemon(cluster):
    pinned(cluster, "app")
    cluster.apps.daemonset("shipper")

    removal = cluster.deschedule(cluster.leaving, every="2m", rounds=3)

    assert ended(cluster, removal) == "succeeded"
    assert [(each.at - removal.began_at) // 120 for each in removal.refusals] == [0, 1, 2]
    assert removal.accepted == {}


@pytest.mark.parametrize("waits", [False, True])
def test_the_autoscaler_waits_for_daemons_only_with_a_priority_config(cluster, waits):
    cluster.apps.daemonset("shipper", shutdown="2m")
    cluster.cluster.autoscaler.waits_for_daemons = waits

    removal = cluster.scale_down(cluster.leaving)

    assert ended(cluster, removal) == "succeeded"
    assert (lasted(removal) > 120) == waits


@pytest.mark.parametrize(("value", "protected_for"), [("4m30s", 270), ("1m", 120), ("soon", 120)])
def test_a_do_not_disrupt_duration_counts_from_the_pods_start(cluster, value, protected_for):
    instance = cluster.add_karpenter_node()
    pod = cluster.apps.pod("work", on=instance.node, annotations={DO_NOT_DISRUPT: value}).first
    started_at = parse_time(cluster.admin.request("GET", pod_path(pod.pod))["status"]["startTime"])
    cluster.run_for(started_at + 120 - cluster.clock.now())

    removal = cluster.disrupt(instance)

    assert ended(cluster, removal) == "succeeded"
    assert protected_for <= removal.accepted["work"] - started_at < protected_for + 10


def test_on_expiry_karpenter_taints_only_a_node_that_it_has_deleted(cluster, monkeypatch):
    instance = cluster.add_karpenter_node()
    cluster.apps.deployment("app", on=instance.node, shutdown="5m")
    with monkeypatch.context() as patch:
        refuse(cluster, patch, "DELETE", f"/nodes/{instance.node}", 429)
        cluster.disrupt(instance, taints_late=True)
        cluster.run_for("10s")
        assert taints(cluster, instance) == []

    cluster.run_for("20s")

    assert taints(cluster, instance) == [KARPENTER_TAINT]


def test_karpenter_retries_a_nodes_deletion_ever_later_and_at_any_change(cluster, monkeypatch):
    instance = cluster.add_karpenter_node()
    cluster.run_for("1s")
    tries = refuse(cluster, monkeypatch, "DELETE", f"/nodes/{instance.node}", 429)
    cluster.disrupt(instance, taints_late=True)
    cluster.run(lambda: len(tries) == 9)
    gaps = [later - earlier for earlier, later in pairwise(tries)]
    assert gaps == pytest.approx([1, 2, 4, 8, 16, 32, 60, 60], abs=0.9)

    cluster.cluster.evictions.patch_node(instance.node, {"metadata": {"labels": {"any": "thing"}}})
    cluster.run_for("2s")

    assert len(tries) == 10


@pytest.mark.parametrize(("status", "asks"), [(404, [1]), (409, [1]), (201, range(6, 13))])
def test_karpenter_asks_again_after_a_yes_but_not_after_404_or_409(
    cluster, monkeypatch, status, asks
):
    instance = cluster.add_karpenter_node()
    cluster.apps.deployment("app", on=instance.node)
    tries = refuse(cluster, monkeypatch, "POST", "/eviction", status)

    cluster.disrupt(instance)
    cluster.run_for("10s")

    assert len(tries) in asks


def test_the_balancer_controller_drops_a_node_with_karpenters_taint(cluster):
    instance = cluster.add_karpenter_node()
    pool = cluster.add_balancer("web")

    cluster.disrupt(instance, replacement_time="1m")
    cluster.run_for("5s")

    assert [target.deregistered_by for target in pool.of(instance.id)] == ["controller"]


def test_the_balancer_controller_drops_a_node_that_is_not_ready(cluster):
    pool = cluster.add_balancer("web")

    cluster.reboot(cluster.leaving)
    cluster.run_for("10s")

    assert [target.deregistered_by for target in pool.of(cluster.leaving.id)] == ["controller"]
