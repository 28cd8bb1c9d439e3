"""Replacing pods, against the real ReplicaSet, Deployment, budget and endpoint controllers."""

from contextlib import nullcontext

import pytest

from lastcall.drain.model.reminders import Leftover
from lastcall.errors import ApiError
from lastcall.verbs import Verb
from lastcall_sandbox.cluster.admin import path_of
from lastcall_sandbox.cluster.apps import App
from lastcall_sandbox.cluster.definitions import defined
from lastcall_sandbox.cluster.drainers import evict
from lastcall_sandbox.cluster.kubelet import APP_LABEL
from lastcall_sandbox.timing import wait_until
from tests.support.early import send
from tests.support.evictions import kinds, web
from tests.support.killer import Killer
from tests.support.scenes.drains_replace import (
    begin_replacing,
    fewest_running,
    is_detached,
    is_set_unready,
    metadata_of,
)
from tests.support.volumes import mounting


@pytest.mark.also_real
def test_drains_share_the_surge_and_keep_every_replica(cluster):
    app = cluster.apps.deployment("web", 4, serves=True, start="3s")
    cluster.apps.service(app)
    cluster.add_node()
    counts = []
    cluster.cluster.pods.listeners.append(
        lambda *_: counts.append(sum(life.signalled_at is None for life in app.lives))
    )
    cluster.groups.terminate(cluster.staying)

    records = cluster.scale_in(), cluster.finish(cluster.staying)

    assert [record.outcome for record in records] == ["clean", "clean"]
    assert fewest_running(app) == 4
    assert max(counts) == 5


@pytest.mark.also_real
def test_a_budget_is_met_by_the_successor_and_its_status_is_left_right(cluster):
    app = web(cluster)
    budget = cluster.apps.budget(app, min_available=1)

    def status():
        counts = cluster.admin.request("GET", path_of(budget))["status"]
        return counts["currentHealthy"], counts["disruptionsAllowed"]

    assert cluster.scale_in().outcome == "clean"

    assert fewest_running(app) == 1
    wait_until(lambda: status() == (1, 0), "the budget to count one pod", timeout=10)


@pytest.mark.also_real
@pytest.mark.parametrize(("kind", "lag"), [("nlb", 20), ("alb", 10)])
def test_an_ip_target_stops_after_its_successor_is_healthy_and_its_lag_is_over(
    make_cluster, kind, lag
):
    cluster = make_cluster(nlb_min_drain="20s")
    app = web(cluster, start="2s")
    pool = cluster.add_ip_balancer(app, kind, nlb_lag="20s")
    pool.check_time = 10

    assert cluster.scale_in().outcome == "clean"

    (old,) = pool.of(app.first.address)
    assert app.lives[1].ready_at + 10 <= old.deregistered_at <= app.first.signalled_at - lag
    assert cluster.held() < 120, "the 300 s delay is not waited for"


WEB = {"matchLabels": {APP_LABEL: "web"}}
POLICIES = {
    "a peer of a NetworkPolicy": (
        "networking.k8s.io/v1",
        "NetworkPolicy",
        {"podSelector": {}, "ingress": [{"from": [{"podSelector": WEB}]}]},
    ),
    "Cilium": (
        "cilium.io/v2",
        "CiliumNetworkPolicy",
        {"endpointSelector": {"matchLabels": {f"k8s:{APP_LABEL}": "web"}}},
    ),
    "Calico": (
        "crd.projectcalico.org/v1",
        "NetworkPolicy",
        {"selector": f"a == 'b' ||\n{APP_LABEL}=='web'"},
    ),
}


@pytest.mark.also_real
@pytest.mark.parametrize(("api", "kind", "spec"), POLICIES.values(), ids=POLICIES)
def test_an_ip_target_that_a_policy_selects_is_deregistered_and_keeps_its_label(
    cluster, api, kind, spec
):
    app = web(cluster, start="1s")
    pool = cluster.add_ip_balancer(app, "alb")
    pool.check_time = 1

    with nullcontext() if api.startswith("networking") else defined(cluster.admin, api, kind):
        cluster.admin.create(cluster.apps.manifest(api, kind, "web", spec))
        assert cluster.scale_in().outcome == "clean"

    assert app.first.labels[APP_LABEL] == "web"
    assert pool.of(app.first.address)[0].deregistered_at <= app.first.signalled_at - 10


def test_replicas_take_turns_although_their_endpoints_cannot_be_read(make_cluster, monkeypatch):
    cluster = make_cluster(replacement_wait="10s", replace_pods="false")
    app = web(cluster, 2, start="2s")

    def fail(*_):
        raise ApiError("listing EndpointSlices", "it timed out")

    monkeypatch.setattr("lastcall.kube.services.endpoints_in", fail)

    record = cluster.scale_in()

    assert record.outcome == "unverified", record.reason
    assert fewest_running(app) == 1, record.reason


@pytest.mark.also_real
def test_a_statefulsets_pods_leave_their_service_and_stop_one_at_a_time(cluster):
    app = cluster.apps.statefulset("db", on=cluster.node, serves=True, start="5s")
    cluster.apps.scale(app, 2)
    cluster.run(lambda: len(app.running) == 2)
    cluster.apps.service(app)
    cluster.begin()
    cluster.run(lambda: any(map(is_set_unready, app.lives)))

    assert cluster.finish().outcome == "clean"
    assert fewest_running(app) == 1


@pytest.mark.also_real
def test_an_argo_rollouts_pod_gets_a_successor_and_keeps_every_label(cluster):
    api = "argoproj.io/v1alpha1"
    labels = {APP_LABEL: "cart", "rollouts-pod-template-hash": "6b7c"}
    pod = {"containers": [{"name": "main", "image": "sandbox.invalid/none"}]}
    template = {"metadata": {"labels": labels}, "spec": pod}
    spec = {"replicas": 1, "selector": {"matchLabels": labels}, "template": template}
    app = App({"metadata": {"name": "cart"}}, cluster.cluster.kubelet)
    with defined(cluster.admin, api, "Rollout"):
        rollout = cluster.admin.create(
            cluster.apps.manifest(api, "Rollout", "cart", {"replicas": 1})
        )
        owner = {"apiVersion": api, "kind": "Rollout", "name": "cart", "controller": True}
        replica_set = cluster.apps.manifest("apps/v1", "ReplicaSet", "cart-6b7c", spec)
        replica_set["metadata"]["ownerReferences"] = [owner | {"uid": rollout["metadata"]["uid"]}]
        cluster.admin.create(replica_set)
        cluster.run(lambda: app.running)
        cluster.run_for("1s")  # For the API server to show the pod as ready.
        cluster.apps.service(app)
        (host,) = [
            instance
            for instance in (cluster.leaving, cluster.staying)
            if instance.node == app.first.node
        ]

        assert cluster.scale_in(host).outcome == "clean"
        # Still inside the block, because the garbage collector deletes the pods with the Rollout.
        assert app.first.labels == labels
        assert fewest_running(app) == 1


@pytest.mark.also_real
def test_a_service_without_a_selector_is_judged_by_its_endpoints(cluster):
    life = cluster.apps.statefulset("db", on=cluster.node, pre_stop="5s").first
    cluster.admin.create(
        cluster.apps.manifest("v1", "Service", "primary", {"ports": [{"port": 5432}]})
    )
    part = cluster.apps.manifest("discovery.k8s.io/v1", "EndpointSlice", "primary", {})
    part["metadata"]["labels"] = {"kubernetes.io/service-name": "primary"}
    cluster.admin.create(
        part | {"addressType": "IPv4", "endpoints": [{"addresses": [life.address]}]}
    )

    (disruption,) = cluster.scale_in().disruptions

    assert disruption.kind == "last-replica"
    assert "/primary" in disruption.text


def test_an_accepted_gap_is_in_the_history_and_raises_no_alarm(cluster, lastcall):
    accepted = {"lastcall/accept-gap": "true"}
    cluster.apps.service(cluster.apps.statefulset("db", on=cluster.node, annotations=accepted))

    assert cluster.scale_in().outcome == "disrupted"

    assert cluster.metric("DrainsWithDisruptions") == 0
    assert "2 accepted" in lastcall("history").out


def test_a_drain_by_hand_before_the_hook_leaves_the_harm_unknown(cluster, lastcall):
    app = web(cluster)
    cluster.patch_node({"spec": {"unschedulable": True}})
    evict(cluster.admin, app.first.pod)
    cluster.run(lambda: app.first.gone_at)

    assert cluster.scale_in().outcome == "unverified"

    assert "unknown" in lastcall("history").out
    assert lastcall("history", "-o", "json").json["drains"][0]["disruption_count"] is None


@pytest.mark.also_real
def test_a_call_off_lets_a_pod_whose_successor_is_ready_finish_its_handover(cluster):
    app = web(cluster, start="1s")
    cluster.add_ip_balancer(app, "alb").check_time = 30
    send(cluster, Verb.KEEP)
    cluster.run(lambda: len(app.running) == 2)

    send(cluster, Verb.REOPEN)

    record = cluster.finish()
    assert record.outcome == "called-off"
    assert record.disruptions == []
    assert cluster.marks() == set()
    assert app.first.signalled_at >= app.lives[1].ready_at + 40
    assert app.lives[1].signalled_at is None


def test_a_detached_pod_is_given_back_even_when_the_journal_is_empty(cluster):
    app = web(cluster, start="100h")
    send(cluster, Verb.KEEP)
    cluster.run(lambda: is_detached(app.first))

    key = {"pk": {"S": "open#sandbox"}, "sk": {"S": f"drain#{cluster.leaving.id}"}}
    cluster.cloud.client("dynamodb").delete_item(TableName="lastcall-Journal", Key=key)
    assert cluster.open_drains() == []
    cluster.function.stop()

    cluster.run(lambda: not (is_detached(app.first) or cluster.marks()), "3m", "The reopening")
    assert app.first.signalled_at is None


@pytest.mark.also_real
def test_no_successor_is_made_that_an_owner_or_a_volume_forbids(cluster):
    apps = {name: cluster.apps.deployment(name, on=cluster.node) for name in ("recreate", "tight")}
    apps["disk"] = cluster.apps.deployment("disk", on=cluster.node, spec=mounting(cluster, "pv"))
    strategies = {
        "recreate": {"type": "Recreate", "rollingUpdate": None},
        "tight": {"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}},
    }
    for name, strategy in strategies.items():
        cluster.admin.request(
            "PATCH", path_of(apps[name].manifest), {"spec": {"strategy": strategy}}
        )

    for app in apps.values():
        cluster.apps.service(app)

    record = cluster.scale_in()

    assert not any(is_detached(app.first) for app in apps.values())
    assert record.outcome == "disrupted"
    assert kinds(record).count("last-replica") == 3
    assert cluster.metric("DrainsWithDisruptions") == 1


@pytest.mark.also_real
def test_a_successor_with_no_node_is_waited_for_only_while_one_is_launched(make_cluster):
    cluster = make_cluster(replacement_wait="40s")
    app = web(cluster, start="1s")
    cluster.groups.launch_time = 90
    cluster.patch_node({"spec": {"unschedulable": True}}, cluster.staying)

    assert cluster.scale_in(replace=True).outcome == "clean"
    (second,) = [
        instance
        for instance in cluster.groups.instances.values()
        if instance.node == app.lives[1].node
    ]
    record = cluster.scale_in(second)

    assert app.lives[1].ready_at <= app.first.signalled_at
    assert "fits on no node" in record.disruptions[0].text


@pytest.mark.also_real
def test_a_rollout_may_start_in_mid_drain(cluster):
    app = web(cluster)
    begin_replacing(cluster, app)
    template = {"metadata": {"labels": {"version": "2"}}}

    cluster.admin.request("PATCH", path_of(app.manifest), {"spec": {"template": template}})

    assert cluster.finish().disruptions == []
    cluster.run(lambda: [life.labels.get("version") for life in app.running] == ["2"])
    assert fewest_running(app) >= 1


@pytest.mark.also_real
@pytest.mark.parametrize("moment", ["before", "after"])
@pytest.mark.parametrize("number", range(4), ids=["detach", "dry run", "set unready", "evict"])
def test_the_function_can_be_killed_at_each_write_to_a_pod(cluster, monkeypatch, number, moment):
    app = web(cluster, start="1s")
    budget = cluster.apps.budget(app, min_available=1)
    killer = Killer(cluster, monkeypatch, number, moment, lambda name: "/pods/" in name)

    record = cluster.scale_in()

    assert killer.victim
    assert record.outcome == "clean"
    assert fewest_running(app) == 1
    assert len(app.lives) == 2
    wait_until(
        lambda: cluster.admin.request("GET", path_of(budget))["status"]["currentHealthy"] == 1,
        "the budget to count one pod",
        timeout=10,
    )


@pytest.mark.also_real
def test_a_detached_pod_is_given_back_if_its_node_stays(cluster):
    app = web(cluster, start="1h", annotations={"lastcall/drain": "evict"})
    before = metadata_of(cluster, app.first)
    begin_replacing(cluster, app)

    # As when a root volume is replaced: the action ends, and the instance is in service again.
    cluster.action().closed_at = cluster.clock.now()
    cluster.leaving.state.lifecycle_state = "InService"
    cluster.run(lambda: not is_detached(app.first), "5m")
    cluster.run(lambda: app.lives[1].signalled_at and not cluster.reminders(Leftover))

    after = metadata_of(cluster, app.first)
    assert all(after[key] == before[key] for key in ("labels", "annotations", "ownerReferences"))


@pytest.mark.also_real
@pytest.mark.slow
def test_a_detached_pod_is_not_given_back_on_a_node_that_is_still_leaving(cluster):
    app = web(cluster, start="1h")
    cluster.groups.put_hook("workers", "theirs", 3600)
    begin_replacing(cluster, app)

    cluster.groups.close(cluster.action(), "CONTINUE", by="api")
    cluster.run_for("15m")

    assert is_detached(app.first)
    assert app.lives[1].signalled_at is None
