"""A teardown beside Karpenter, Helm, Gateways, external-dns and sessions."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from lastcall.clock import parse_time
from lastcall_cli.teardown import controllers
from lastcall_sandbox.cluster.admin import collection, path_of
from lastcall_sandbox.cluster.operators import GATEWAY_API
from lastcall_sandbox.timing import wait_until
from tests.support import shinyproxy
from tests.support.teardown import fates, marker, refusal

SESSION = {"component": "singleuser-server"}


def job(cluster, name, annotations):
    pod = {"containers": [{"name": "main", "image": "none"}], "restartPolicy": "Never"}
    made = cluster.apps.manifest("batch/v1", "Job", name, {"template": {"spec": pod}})
    made["metadata"]["annotations"] = annotations
    return made


def kinds(result, fate):
    return [resource["kind"] for resource in result.json["resources"] if resource["fate"] == fate]


@pytest.mark.slow
def test_node_pools_go_after_the_workloads_even_past_a_controllers_budget(
    cluster, estate, teardown, lastcall, monkeypatch
):
    monkeypatch.setattr(controllers, "_STOP_PODS_AFTER", 1.0)
    node = estate.karpenter.launch("default")
    app = cluster.apps.deployment("app", on=node)
    dns = cluster.apps.deployment("coredns", on=node)
    cluster.apps.budget(dns, max_unavailable=0)
    plan = lastcall("teardown", "sandbox", "-o", "json")

    result = teardown()

    assert plan.json["deletes"] == ["NodePool default"]
    assert fates(plan)[node] == "leaked"
    assert result.code == 0
    assert result.json["warnings"] == []
    assert result.json["deleted"] == ["NodePool default"]
    assert estate.resources.loose_instances == 0
    assert app.first.gone_at < dns.first.signalled_at
    assert marker(cluster)["needsControllers"] == "true"
    assert "is being deleted" in refusal(estate.karpenter.launch, "again")


@pytest.mark.slow
def test_an_instance_that_no_controller_ends_leaks_with_its_parts(
    cluster, estate, teardown, monkeypatch
):
    monkeypatch.setattr(controllers, "_STOP_PODS_AFTER", 0.5)
    node = estate.karpenter.launch("default")
    kept = teardown("--keep-node-pools")
    cluster.admin.remove_now(estate.karpenter.app.first.pod)
    cluster.apps.scale(estate.karpenter.app, 0)
    wait_until(lambda: not estate.karpenter.app.running, "Karpenter to stop")

    result = teardown()

    assert kept.code == 0
    assert kept.json["deleted"] == []
    assert fates(kept)[node] == "kept"
    assert result.code == 1
    assert "No pod of Karpenter seems to run" in result.json["warnings"][0]
    assert kinds(result, "leaked") == ["instance", "network-interface", "volume"]
    instance, *parts = (resource["command"] for resource in result.json["resources"][:3])
    assert instance.startswith(f"aws ec2 terminate-instances --instance-ids {node} ")
    assert parts == [None, None]


@pytest.mark.slow
def test_uninstall_hooks_run_afterwards_and_no_other_job_does(cluster, teardown):
    batch = cluster.apps.job("batch", annotations={"lastcall/drain": "evict"})
    paused = job(cluster, "paused", {})
    paused["spec"]["suspend"] = True
    cluster.admin.create(paused)
    assert teardown().code == 0
    assert teardown().code == 0

    cluster.admin.request("PATCH", path_of(paused), {"spec": {"suspend": False}})
    cluster.admin.create(job(cluster, "helm", {"helm.sh/hook": "pre-upgrade,pre-delete"}))
    cluster.admin.create(job(cluster, "argo", {"argocd.argoproj.io/hook": "PostDelete"}))

    def running():
        lives = list(cluster.cluster.kubelet.lives.values())
        return sorted(life.name[:4] for life in lives if life.running)

    wait_until(lambda: len(running()) >= 2, "the hooks' pods")
    wait_until(lambda: "being deleted" in str(cluster.events_about("paused")), "a refused pod")
    for annotations in ({}, {"helm.sh/hook": "pre-install"}):
        assert "being deleted" in refusal(cluster.admin.create, job(cluster, "new", annotations))
    assert teardown().code == 0
    assert running() == ["argo", "helm"]
    assert len(batch.lives) == 1


@pytest.mark.slow
def test_a_job_finishes_beside_its_database_and_no_new_one_starts(cluster, teardown, lastcall):
    backup = cluster.apps.job("backup")
    database = cluster.apps.deployment("database")
    plan = lastcall("teardown", "sandbox")

    def finish():
        probe = job(cluster, "nightly", {})
        url = collection("batch/v1", "Job", cluster.apps.namespace) + "?dryRun=All"
        try:
            wait_until(lambda: refusal(cluster.admin.request, "POST", url, probe), "a refusal", 30)
            cluster.run_for("2s")
            return backup.first.signalled_at, database.first.signalled_at
        finally:
            cluster.cluster.kubelet.exit(backup.first)

    with ThreadPoolExecutor(1) as pool:
        worker = pool.submit(finish)
        result = teardown()

    assert f"wait for Jobs (1): {cluster.apps.namespace}/{backup.first.name}" in plan.out
    assert result.code == 0
    assert result.json["warnings"] == []
    assert worker.result() == (None, None)
    assert database.first.gone_at


@pytest.mark.slow
def test_a_job_gets_the_stacks_job_wait_and_its_loss_is_told(make_cluster, teardown):
    cluster = make_cluster(fast=False, job_wait="3s")
    batch = cluster.apps.job("batch")
    began = cluster.clock.now()

    result = teardown("--timeout=60s")

    (warning,) = result.json["warnings"]
    assert f"{batch.first.name}: it did not finish within LASTCALL_JOB_WAIT" in warning
    assert 3 <= batch.first.signalled_at - began < 30
    assert len(batch.lives) == 1


@pytest.mark.slow
def test_shared_shinyproxy_containers_go_with_their_server_unless_annotated(cluster, teardown):
    labels = {shinyproxy.PREFIX + "sp-delegate-proxy": "true"}
    shared = cluster.apps.pod("shared", labels=labels)
    redis = cluster.apps.deployment("redis")
    wanted = {"lastcall/drain": "wait"}
    awaited = cluster.apps.pod("awaited", labels=labels, annotations=wanted, grace="1s")
    server = shinyproxy.server(cluster, cluster.node)

    result = teardown("--timeout=8s")

    (warning,) = result.json["warnings"]
    assert "/awaited, so that its grace period ends" in warning
    assert awaited.first.gone_at <= redis.first.signalled_at
    assert redis.first.gone_at <= min(shared.first.signalled_at, server.signalled_at)


@pytest.mark.slow
def test_a_gateway_goes_after_its_routes_and_others_routes_stay(cluster, estate, teardown):
    estate.gateway("edge")
    apps = cluster.apps
    of_mesh = {"parentRefs": [{"name": "edge-2"}, {"name": "x", "kind": "Service", "group": ""}]}
    mesh = cluster.admin.create(apps.manifest(GATEWAY_API, "HTTPRoute", "mesh", of_mesh))

    result = teardown("--timeout=20s")

    assert result.code == 0
    assert estate.resources.balancers == 0
    assert result.json["deleted"] == [
        f"{kind} {apps.namespace}/edge" for kind in ("HTTPRoute", "Gateway")
    ]
    assert cluster.admin.attempt("GET", path_of(mesh))


@pytest.mark.slow
def test_protection_that_only_aws_knows_of_is_respected(cluster, estate, teardown, lastcall):
    for balancer in (estate.service("bank"), estate.ingress("till"), estate.gateway("edge")):
        estate.resources.protect(balancer)
    # As with a controller whose --cluster-name is not the cluster's.
    cluster.cloud.client("elbv2").add_tags(
        ResourceArns=[balancer], Tags=[{"Key": "elbv2.k8s.aws/cluster", "Value": "alias"}]
    )
    estate.service("web")
    plan = lastcall("teardown", "sandbox", "-o", "json").json

    result = teardown()

    namespace = cluster.apps.namespace
    assert result.code == 1
    assert estate.resources.balancers == 3
    assert result.json["deleted"] == plan["deletes"] == [f"Service {namespace}/web"]
    assert result.json["blockers"] == plan["blockers"]
    assert [blocker.split()[0] for blocker in plan["blockers"]] == ["Gateway", "Ingress", "Service"]
    assert "LoadBalancerConfiguration" in plan["blockers"][0]
    cluster.admin.request("DELETE", f"{collection('v1', 'Service', namespace)}/bank")
    wait_until(lambda: estate.resources.balancers == 2, "the controller to overrule it")


@pytest.mark.slow
def test_the_plan_spares_a_gateway_that_shares_a_route_with_a_protected_one(
    cluster, estate, lastcall
):
    estate.resources.protect(estate.gateway("edge"))
    estate.gateway("inner")
    both = {"parentRefs": [{"name": "edge"}, {"name": "inner"}]}
    cluster.admin.create(cluster.apps.manifest(GATEWAY_API, "HTTPRoute", "shared", both))

    plan = lastcall("teardown", "sandbox", "-o", "json").json

    assert plan["deletes"] == [f"HTTPRoute {cluster.apps.namespace}/inner"]


@pytest.mark.parametrize(("policy", "kept"), [("sync", 0), ("upsert-only", 2)])
@pytest.mark.slow
def test_dns_records_are_waited_for_if_they_will_go(cluster, estate, teardown, policy, kept):
    estate.service("web")
    dns = estate.external_dns("blue", policy, interval="4s")
    wait_until(lambda: dns.published, "the records")
    # Those of the same Service, in another region's cluster with the same owner id.
    namesakes = dns.records_of(cluster.apps.namespace, "web", "a-1.elb.us-east-1.amazonaws.com")
    dns.change(
        "CREATE", [record | {"Name": record["Name"].replace("web", "us")} for record in namesakes]
    )

    result = teardown()

    assert result.code == 0
    assert result.json["warnings"] == []
    assert result.json["not_checked"] == []
    assert kinds(result, "kept") == ["dns-record"] * (kept + 2)
    assert len(dns.published) * 2 == kept


@pytest.mark.slow
def test_a_record_that_external_dns_fails_to_remove_is_a_leak(
    cluster, estate, teardown, monkeypatch
):
    estate.service("web")
    dns = estate.external_dns("blue", interval="0.1s")
    wait_until(lambda: dns.published, "the records")
    dns.stop()
    monkeypatch.setattr("lastcall_cli.teardown.dns._LONGEST_WAIT", 1.0)

    result = teardown()
    skipped = teardown("--skip-dns")

    assert result.code == 1
    assert kinds(result, "leaked") == ["dns-record"] * 2
    assert skipped.code == 0
    assert "external-dns to remove web.sandbox.invalid A" in result.json["warnings"][0]


@pytest.mark.slow
def test_a_session_keeps_its_way_in_and_no_new_one_starts(cluster, estate, teardown):
    estate.service("hub")
    ingress = cluster.apps.deployment("ingress")
    session = cluster.apps.pod("jupyter-csi", labels=SESSION)

    def log_out():
        annotations = lambda: session.first.pod["metadata"]["annotations"]  # noqa: E731
        try:
            wait_until(lambda: "lastcall/stop-at" in annotations(), "the session to be told")
            cluster.run_for("1s")
            refused = refusal(cluster.apps.pod, "jupyter-anna")
            way_in = estate.resources.balancers, ingress.first.signalled_at
            return way_in, refused, parse_time(annotations()["lastcall/stop-at"])
        finally:
            cluster.admin.remove_now(session.first.pod)

    with ThreadPoolExecutor(1) as pool:
        user = pool.submit(log_out)
        result = teardown()

    way_in, refused, stop_at = user.result()
    assert result.code == 0
    assert result.json["warnings"] == []
    assert way_in == (1, None)
    assert "takes no new sessions" in refused
    assert stop_at <= parse_time(marker(cluster)["deadline"]) - 300


@pytest.mark.slow
def test_a_session_that_stays_is_stopped_in_time(cluster, estate, teardown):
    estate.service("hub")
    session = cluster.apps.pod("notebook", grace="1s")
    at_sigterm = []
    cluster.cluster.kubelet.listeners.append(
        lambda life, what: what == "sigterm" and at_sigterm.append(estate.resources.balancers)
    )

    result = teardown("--timeout=8s")

    assert result.code == 0
    assert estate.resources.balancers == 0
    assert at_sigterm == [1]
    assert session.first.gone_at < parse_time(marker(cluster)["deadline"]) + 1


@pytest.mark.slow
def test_no_session_is_touched_for_a_teardown_that_cannot_finish(cluster, estate, teardown):
    estate.resources.protect(estate.service("bank"))
    estate.service("hub")
    session = cluster.apps.pod("notebook")

    result = teardown("--timeout=5s")

    assert result.code == 1
    assert result.json["deleted"] == []
    assert session.first.signalled_at is None


@pytest.mark.slow
def test_a_mark_that_can_never_end_does_not_use_up_the_time(cluster, teardown):
    marked = {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}
    worker = cluster.apps.deployment("worker", annotations=marked)
    app = cluster.apps.deployment("a")

    result = teardown("--timeout=60s")

    assert result.code == 0
    assert result.json["warnings"] == []
    assert app.first.gone_at <= worker.first.signalled_at
