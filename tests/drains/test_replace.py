"""Replacing pods, against the real ReplicaSet, Deployment, budget and endpoint controllers."""

import subprocess
from contextlib import contextmanager

import pytest
import yaml

from lastcall.drain.detachment import DETACHED, HASH
from lastcall_sandbox.cluster.admin import collection, path_of, pod_path
from lastcall_sandbox.timing import wait_until
from tests.support.killer import Killer
from tests.support.volumes import mounting

ROLE = "/apis/rbac.authorization.k8s.io/v1/clusterroles/lastcall"


def web(cluster, replicas=1, **options):
    app = cluster.apps.deployment(
        "web", replicas, on=cluster.node, serves=True, **{"start": "10s", **options}
    )
    cluster.apps.service(app)
    return app


def stored(cluster, life):
    return cluster.admin.request("GET", pod_path(life.pod))["metadata"]


def fewest_running(app):
    stops = [life.signalled_at for life in app.lives if life.signalled_at]
    return min(
        sum(
            bool(one.ready_at) and one.ready_at <= at < (one.signalled_at or at + 1)
            for one in app.lives
        )
        for at in stops
    )


def kinds(record):
    return sorted(disruption.kind for disruption in record.disruptions)


def begin_replacing(cluster, app):
    cluster.begin()
    wait_until(lambda: len(app.lives) > 1, "the successor")


def test_a_single_replica_is_detached_unlisted_and_only_then_evicted(cluster):
    app = web(cluster)
    generation = cluster.admin.request("GET", path_of(app.manifest))["metadata"]["generation"]
    begin_replacing(cluster, app)

    metadata = stored(cluster, app.first)
    assert HASH not in metadata["labels"]
    assert [owner["controller"] for owner in metadata["ownerReferences"]] == [False]
    assert metadata["annotations"]["lastcall/drain"] == "evict"

    cluster.run(lambda: "sandbox.lastcall/app" not in app.first.labels)
    unlisted_at = cluster.clock.now()
    record = cluster.finish()

    assert app.lives[1].ready_at <= unlisted_at <= app.first.signalled_at - 1
    assert (record.outcome, len(app.lives)) == ("clean", 2)
    assert (
        cluster.admin.request("GET", path_of(app.manifest))["metadata"]["generation"] == generation
    )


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
    assert (fewest_running(app), max(counts)) == (4, 5)


def test_a_budget_is_met_by_the_successor_and_its_status_is_left_right(cluster):
    app = web(cluster)
    budget = cluster.apps.budget(app, min_available=1)

    def status():
        found = cluster.admin.request("GET", path_of(budget))["status"]
        return found["currentHealthy"], found["disruptionsAllowed"]

    assert cluster.scale_in().outcome == "clean"

    assert fewest_running(app) == 1
    wait_until(lambda: status() == (1, 0), "the budget to count one pod", timeout=10)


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


def test_a_label_that_a_network_policy_selects_stays_on(cluster):
    app = web(cluster, start="1s", labels={"tier": "front"})
    service = collection("v1", "Service", cluster.apps.namespace) + "/web"
    cluster.admin.request("PATCH", service, {"spec": {"selector": {"tier": "front"}}})
    peer = {"podSelector": {"matchLabels": {"sandbox.lastcall/app": "web"}}}
    spec = {"podSelector": {}, "ingress": [{"from": [peer]}]}
    cluster.admin.create(cluster.apps.manifest("networking.k8s.io/v1", "NetworkPolicy", "db", spec))

    assert cluster.scale_in().outcome == "clean"

    assert set(app.first.labels) == {"sandbox.lastcall/app", DETACHED}


def test_no_twin_is_made_that_an_owner_or_a_volume_forbids(cluster):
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

    record = cluster.scale_in()

    assert all(HASH in app.first.labels for app in apps.values())
    assert (record.outcome, kinds(record)) == ("disrupted", ["last-replica"] * 3)
    assert cluster.metric("DrainsWithDisruptions") == 1


def test_a_quota_that_keeps_the_successor_away_ends_the_wait_at_once(cluster):
    app, hard = web(cluster), {"count/pods": "1"}
    quota = cluster.admin.create(
        cluster.apps.manifest("v1", "ResourceQuota", "one", {"hard": hard})
    )
    cluster.admin.request(
        "PATCH", path_of(quota) + "/status", {"status": {"hard": hard, "used": hard}}
    )

    record = cluster.scale_in()

    assert (cluster.held() < 60, app.first.killed) == (True, False)
    assert kinds(record) == ["last-replica", "uncovered-lag", "wait-given-up"]
    assert "exceeded quota" in record.disruptions[0].text


def test_a_successor_with_no_node_is_waited_for_only_while_one_is_launched(make_cluster):
    cluster = make_cluster(replacement_wait="40s")
    app, cluster.groups.launch_time = web(cluster, start="1s"), 90
    cluster.patch_node({"spec": {"unschedulable": True}}, cluster.staying)

    assert cluster.scale_in(replace=True).outcome == "clean"
    (second,) = [one for one in cluster.groups.instances.values() if one.node == app.lives[1].node]
    record = cluster.scale_in(second)

    assert app.lives[1].ready_at <= app.first.signalled_at
    assert "fits on no node" in record.disruptions[0].text


@pytest.mark.parametrize("replicas", [1, 4], ids=["down", "up"])
def test_an_hpa_may_scale_in_mid_drain(cluster, replicas):
    """Through the scale subresource, which is all that an HPA writes."""
    app = web(cluster, 2)
    begin_replacing(cluster, app)

    cluster.admin.request(
        "PATCH", path_of(app.manifest) + "/scale", {"spec": {"replicas": replicas}}
    )

    assert cluster.finish().outcome == "clean"
    cluster.run(lambda: len(app.running) == replicas)
    assert fewest_running(app) >= 1


def test_a_rollout_may_start_in_mid_drain(cluster):
    app = web(cluster)
    begin_replacing(cluster, app)
    template = {"metadata": {"labels": {"version": "2"}}}

    cluster.admin.request("PATCH", path_of(app.manifest), {"spec": {"template": template}})

    assert cluster.finish().outcome == "clean"
    cluster.run(lambda: [life.labels.get("version") for life in app.running] == ["2"])
    assert fewest_running(app) >= 1


@pytest.mark.parametrize("moment", ["before", "after"])
@pytest.mark.parametrize(
    "number", range(5), ids=["detach", "dry run", "unlist", "recount", "evict"]
)
def test_the_function_can_be_killed_at_each_write_to_a_pod(cluster, monkeypatch, number, moment):
    app = web(cluster, start="1s")
    budget = cluster.apps.budget(app, min_available=1)
    killer = Killer(cluster, monkeypatch, number, moment, lambda name: "/pods/" in name)

    record = cluster.scale_in()

    assert killer.victim
    assert (record.outcome, fewest_running(app), len(app.lives)) == ("clean", 1, 2)
    assert "sandbox.lastcall/app" not in app.first.labels
    wait_until(
        lambda: cluster.admin.request("GET", path_of(budget))["status"]["currentHealthy"] == 1,
        "the budget to count one pod",
        timeout=10,
    )


def test_a_detached_pod_is_given_back_if_its_node_stays(cluster):
    app = web(cluster, start="1h", annotations={"lastcall/drain": "evict"})
    before = stored(cluster, app.first)
    begin_replacing(cluster, app)

    # As when a root volume is replaced: the action ends, and the instance is in service again.
    cluster.action().closed_at = cluster.clock.now()
    cluster.leaving.state.lifecycle_state = "InService"
    cluster.run(lambda: HASH in app.first.labels, "5m")
    cluster.run(lambda: app.lives[1].signalled_at and not cluster.journal.read_open().leftovers)

    after = stored(cluster, app.first)
    assert all(after[key] == before[key] for key in ("labels", "annotations", "ownerReferences"))


def test_a_detached_pod_is_not_given_back_on_a_node_that_is_still_leaving(cluster):
    app = web(cluster, start="1h")
    cluster.groups.put_hook("workers", "theirs", 3600)
    begin_replacing(cluster, app)

    cluster.groups.close(cluster.action(), "CONTINUE", by="api")
    cluster.run_for("15m")

    assert (HASH in app.first.labels, app.lives[1].signalled_at) == (False, None)


@contextmanager
def rbac_of(cluster, release):
    shown = subprocess.run(["git", "show", f"{release}:infra/rbac.yaml"], capture_output=True)
    if shown.returncode:
        pytest.skip(f"This copy has no commit {release}. Run `git fetch --unshallow`.")
    rules = cluster.admin.request("GET", ROLE)["rules"]
    cluster.admin.request("PATCH", ROLE, {"rules": next(yaml.safe_load_all(shown.stdout))["rules"]})
    try:
        yield
    finally:
        cluster.admin.request("PATCH", ROLE, {"rules": rules})


def test_with_an_earlier_releases_rbac_pods_are_evicted_at_once_with_a_warning(cluster):
    app = cluster.apps.deployment("app", on=cluster.node, start="1h")

    with rbac_of(cluster, "02a7f15"):
        record = cluster.scale_in()

    assert (record.outcome, cluster.held() < 30, HASH in app.first.labels) == ("clean", True, True)
    (warning,) = [entry.text for entry in record.timeline if entry.warning]
    assert "denies lastcall: get replicasets" in warning
    assert cluster.metric("Errors") == 0
