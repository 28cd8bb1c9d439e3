"""The stand-ins for evictors are no kinder than the real ones. No test here has a gate."""

from itertools import pairwise

import pytest

from lastcall.clock import parse_time
from lastcall_sandbox.cluster.admin import RefusedError, path_of, pod_path
from lastcall_sandbox.cluster.autoscaler import SAFE_TO_EVICT
from lastcall_sandbox.cluster.controller import KARPENTER_TAINT
from lastcall_sandbox.cluster.karpenter_nodes import DO_NOT_DISRUPT
from lastcall_sandbox.errors import SandboxError
from tests.support.cluster import EXCLUDE
from tests.support.evictions import until_over

SAFE = {SAFE_TO_EVICT: "true"}


@pytest.fixture
def cluster(make_cluster):
    """A cluster in which lastcall's function is never invoked."""
    cluster = make_cluster()
    cluster.trigger.deliver = lambda: False
    return cluster


def lasted(removal):
    return removal.ended_at - removal.began_at


def app_with_closed_budget(cluster, name):
    app = cluster.apps.deployment(name, on=cluster.node)
    return app, cluster.apps.budget(app, max_unavailable=0)


@pytest.mark.also_real
@pytest.mark.slow
def test_kubectl_waits_for_the_pods_that_it_evicted_and_the_kubelet_tells_of_each(cluster):
    app = cluster.apps.deployment("app", on=cluster.node, shutdown="20s")
    shipper = cluster.apps.daemonset("shipper")
    gone_when_finished = []

    removal = cluster.kubectl_drain(
        cluster.leaving, lambda: gone_when_finished.append(app.first.gone_at)
    )

    assert until_over(cluster, removal) == "succeeded"
    assert cluster.marks() == {"cordon"}
    assert gone_when_finished == [app.first.gone_at]
    assert len(shipper.running) == 2
    events = f"/api/v1/namespaces/{cluster.apps.namespace}/events"
    (killing,) = cluster.admin.items(events, fieldSelector="reason=Killing")
    assert killing["source"]["host"] == cluster.node
    assert killing["involvedObject"]["uid"] == app.first.uid


def test_kubectls_retry_by_name_hits_a_statefulsets_new_pod(cluster):
    db = cluster.apps.statefulset("db", on=cluster.node)
    budget = cluster.apps.budget(db, max_unavailable=0)
    removal = cluster.kubectl_drain(cluster.leaving)
    cluster.run_for("1s")
    cluster.admin.request("DELETE", pod_path(db.first.pod))
    cluster.run(lambda: len(db.lives) > 1)

    cluster.admin.request("DELETE", path_of(budget))

    assert until_over(cluster, removal) == "succeeded"
    assert db.lives[1].node == cluster.staying.node
    assert bool(db.lives[1].signalled_at)
    assert "disruption budget" in removal.refusals[0].message


def test_kubectl_gives_a_pod_up_at_the_first_error(cluster):
    app, budget = app_with_closed_budget(cluster, "app")
    cluster.admin.create(
        budget | {"metadata": {"name": "two", "namespace": cluster.apps.namespace}}
    )

    removal = cluster.kubectl_drain(cluster.leaving, pytest.fail)

    assert until_over(cluster, removal) == "failed"
    assert [refusal.status for refusal in removal.refusals] == [500]
    assert app.first.running


def test_an_upgrade_fails_after_fifteen_minutes(cluster):
    app_with_closed_budget(cluster, "app")
    removal = cluster.upgrade(cluster.leaving)
    assert until_over(cluster, removal) == "failed"
    assert cluster.leaving.leaving_at is None
    assert 900 <= lasted(removal) < 945
    assert 15 <= len(removal.refusals) <= 20


@pytest.mark.also_real
def test_an_upgrade_terminates_a_minute_after_the_last_pod(cluster):
    app = cluster.apps.deployment("app", on=cluster.node, shutdown="10s")
    assert until_over(cluster, cluster.upgrade(cluster.leaving)) == "succeeded"
    assert 60 <= cluster.leaving.leaving_at - app.first.gone_at < 90
    assert cluster.marks() == {"cordon", "label"}


def test_the_autoscaler_gives_up_after_two_minutes_of_refusals_and_comes_back(cluster):
    app = cluster.apps.deployment("app", on=cluster.node, annotations=SAFE)
    budget = cluster.apps.budget(app, max_unavailable=0)
    removal = cluster.scale_down(cluster.leaving, again_after="1m")

    cluster.run(lambda: removal.gave_up_at)
    assert 125 <= removal.gave_up_at[0] - removal.began_at < 160
    assert cluster.marks() == set()
    assert cluster.cluster.node(cluster.node)["spec"].get("taints", []) == []

    node = f"/api/v1/nodes/{cluster.node}"
    disabled = "cluster-autoscaler.kubernetes.io/scale-down-disabled"
    cluster.admin.request("PATCH", node, {"metadata": {"annotations": {disabled: "true"}}})
    cluster.admin.request("DELETE", path_of(budget))
    cluster.run_for("3m")
    assert removal.accepted == {}

    cluster.admin.request("PATCH", node, {"metadata": {"annotations": {disabled: None}}})
    assert until_over(cluster, removal) == "succeeded"
    assert len(removal.gave_up_at) == 1


def test_the_autoscaler_waits_630_seconds_for_a_pod_whose_eviction_was_accepted(cluster):
    cluster.apps.deployment("app", on=cluster.node)
    cluster.cluster.kubelet.silent.add(cluster.node)
    removal = cluster.scale_down(cluster.leaving)
    assert until_over(cluster, removal) == "gave up"
    assert 635 <= lasted(removal) < 670


def test_the_autoscaler_evicts_nothing_from_a_node_with_an_ownerless_pod(cluster):
    cluster.apps.deployment("app", on=cluster.node)
    cluster.apps.pod("loner", on=cluster.node)
    removal = cluster.scale_down(cluster.leaving)
    assert until_over(cluster, removal) == "gave up"
    assert removal.accepted == {}


@pytest.mark.also_real
def test_karpenter_evicts_in_waves_and_leaves_the_pods_that_tolerate_its_taint(cluster):
    instance = cluster.add_karpenter_node()
    app = cluster.apps.deployment("app", on=instance.node, shutdown="20s")
    (shipper,) = cluster.apps.daemonset("shipper", shutdown="5s").on(instance.node)
    anywhere = {"tolerations": [{"operator": "Exists"}]}
    (cni,) = cluster.apps.daemonset("cni", spec=anywhere).on(instance.node)

    removal = cluster.disrupt(instance)
    node = cluster.cluster.node(instance.node)

    assert node["metadata"]["labels"][EXCLUDE] == "karpenter"
    assert cluster.marks(instance) == {"label"}
    assert "deletionTimestamp" in node["metadata"]
    assert until_over(cluster, removal) == "succeeded"
    assert app.first.gone_at <= shipper.signalled_at <= shipper.gone_at <= instance.off_at - 5
    assert cni.signalled_at is None
    assert cni.killed
    cluster.run(lambda: len(cluster.cluster.nodes.all()) == 2, "30s", "The end of the Node")
    assert cluster.admin.items("/apis/karpenter.sh/v1/nodeclaims") == []


def test_karpenter_deletes_a_protected_pod_its_grace_period_before_the_deadline(cluster):
    instance = cluster.add_karpenter_node()
    protected = {"karpenter.sh/do-not-disrupt": "true"}
    pod = cluster.apps.pod("work", on=instance.node, grace="100s", annotations=protected).first

    removal = cluster.disrupt(instance, grace="10m")

    assert until_over(cluster, removal) == "succeeded"
    assert removal.accepted == {}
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
    return [taint["key"] for taint in cluster.cluster.node(instance.node)["spec"].get("taints", [])]


def stopped(*apps):
    return [app.name for app in apps if app.first.signalled_at is not None]


def test_kubectls_grace_period_replaces_the_pods_own(cluster):
    app = cluster.apps.deployment("app", on=cluster.node, shutdown="5m")

    removal = cluster.kubectl_drain(cluster.leaving, grace_period=10)

    assert until_over(cluster, removal) == "succeeded"
    assert app.first.killed
    assert 10 <= lasted(removal) < 45


def test_kubectl_goes_on_asking_for_other_pods_after_an_error(cluster, monkeypatch):
    broken = cluster.apps.deployment("broken", on=cluster.node)
    app, budget = app_with_closed_budget(cluster, "app")
    errors = refuse(cluster, monkeypatch, "POST", f"{broken.first.name}/eviction", 403)
    removal = cluster.kubectl_drain(cluster.leaving)
    cluster.run_for("20s")

    cluster.admin.request("DELETE", path_of(budget))

    assert until_over(cluster, removal) == "failed"
    assert stopped(app, broken) == ["app"]
    assert len(errors) == 1


def test_a_script_fails_at_the_first_refusal_and_leaves_its_cordon(cluster):
    first = cluster.apps.deployment("a", on=cluster.node)
    second, _ = app_with_closed_budget(cluster, "b")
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
    refused, _ = app_with_closed_budget(cluster, "a")
    others = [cluster.apps.deployment(name, on=cluster.node) for name in "bcd"]

    removal = cluster.deschedule(cluster.leaving, limit=2)
    cluster.run_for("1m")

    assert stopped(refused, *others) == ["b", "c"]
    assert len(removal.refusals) == 1
    assert cluster.marks() == set()


def test_the_descheduler_asks_once_in_each_round_and_never_for_a_daemon(cluster):
    app_with_closed_budget(cluster, "app")
    cluster.apps.daemonset("shipper")

    removal = cluster.deschedule(cluster.leaving, every="2m", rounds=3)

    assert until_over(cluster, removal) == "succeeded"
    assert [(refusal.at - removal.began_at) // 120 for refusal in removal.refusals] == [0, 1, 2]
    assert removal.accepted == {}


@pytest.mark.parametrize("waits", [False, True])
def test_the_autoscaler_waits_for_daemons_only_with_a_priority_config(cluster, waits):
    cluster.apps.daemonset("shipper", shutdown="2m")
    cluster.cluster.autoscaler.waits_for_daemons = waits

    removal = cluster.scale_down(cluster.leaving)

    assert until_over(cluster, removal) == "succeeded"
    assert (lasted(removal) > 120) == waits


@pytest.mark.parametrize(("value", "protected_for"), [("4m30s", 270), ("1m", 120), ("soon", 120)])
def test_a_do_not_disrupt_duration_counts_from_the_pods_start(cluster, value, protected_for):
    instance = cluster.add_karpenter_node()
    pod = cluster.apps.pod("work", on=instance.node, annotations={DO_NOT_DISRUPT: value}).first
    started_at = parse_time(cluster.admin.request("GET", pod_path(pod.pod))["status"]["startTime"])
    cluster.run_for(started_at + 120 - cluster.clock.now())

    removal = cluster.disrupt(instance)

    assert until_over(cluster, removal) == "succeeded"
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
