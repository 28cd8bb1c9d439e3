"""The command, from plan to report."""

import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from werkzeug import Response

from lastcall.clock import parse_time
from lastcall.drain.model.teardown_marker import Step
from lastcall_sandbox.cluster.admin import collection, path_of
from lastcall_sandbox.cluster.definitions import definition
from lastcall_sandbox.estate import estate_of
from lastcall_sandbox.timing import wait_until
from tests.support.teardown import (
    BALANCED,
    fates,
    is_untouched,
    manifests,
    marker,
    refusal,
    token_of,
)

PROTECTION = "service.beta.kubernetes.io/aws-load-balancer-attributes"
COMMAND = ["teardown", "sandbox", "--execute", "--yes", "-o", "json"]

# The real command, which is killed as it is about to print a given text.
KILLED_AT = """
import os, sys
from lastcall_cli.main import run
class Fuse:
    def __getattr__(self, name): return getattr(sys.__stdout__, name)
    def write(self, text):
        if sys.argv[1] in text: os.kill(os.getpid(), 9)
sys.stderr = sys.stdout = Fuse()
run(sys.argv[2:])
"""


def test_the_plan_changes_nothing_and_says_what_would_leak(cluster, estate, lastcall):
    balancer = estate.service("web")
    volume = estate.claim("orders")
    cluster.apps.pod("notebook")

    text = lastcall("teardown", "sandbox")
    result = lastcall("teardown", "sandbox", "-o", "json")

    namespace = cluster.apps.namespace
    assert text.code == 0
    assert result.code == 0
    assert "3 would leak, 1 kept, 3 with the cluster." in text.out
    assert f"wait for sessions (1): {namespace}/notebook" in text.out
    assert result.json["deletes"] == [f"Service {namespace}/web"]
    assert fates(result)[balancer] == "leaked"
    assert fates(result)[volume] == "kept"
    assert is_untouched(cluster)
    assert estate.resources.balancers == 1


def test_a_cluster_is_emptied_in_order_and_nothing_comes_back(cluster, estate, teardown, lastcall):
    apps = cluster.apps
    estate.provisioner.delete_time = 0.5
    estate.service("web", in_git=True)
    estate.ingress("shop")
    volume = estate.claim("orders")
    web = apps.deployment("web", 2, shutdown="0.3s")
    critical = apps.deployment("dsp", critical=True)
    apps.budget(web, max_unavailable=0)
    shipper = apps.daemonset("fluent-bit")
    dns = apps.deployment("coredns")
    balancers_at_sigterm = []
    cluster.cluster.kubelet.listeners.append(
        lambda life, what: balancers_at_sigterm.append(estate.resources.balancers)
    )

    result = teardown()

    assert result.code == 0
    assert result.json["leaks"] == 0
    assert result.json["warnings"] == []
    assert set(balancers_at_sigterm) == {0}
    assert max(life.gone_at for life in web.lives) < critical.first.signalled_at
    assert critical.first.gone_at < min(life.signalled_at for life in shipper.lives)
    assert [len(app.lives) for app in (web, critical, shipper)] == [2, 1, 2]
    assert not web.running
    assert not shipper.running
    assert all(app.first.running for app in (dns, estate.provisioner.app, estate.csi.app))
    assert estate.gitops.recreated == 0
    assert "Cluster sandbox is being deleted" in estate.gitops.refusals[0]
    assert fates(result)[volume] == "kept"
    assert sorted(fates(result).values()) == ["goes-with-cluster"] * 3 + ["kept"]
    assert lastcall("leaks", "sandbox", "-o", "json").json["resources"] == result.json["resources"]
    assert [event["reason"] for event in cluster.events_about(cluster.node)] == ["ClusterTeardown"]

    # A controller whose pod is lost must still get a new one.
    cluster.admin.remove_now(dns.first.pod)
    wait_until(lambda: len(dns.lives) == 2, "a new DNS pod", timeout=20)


@pytest.mark.slow
@pytest.mark.parametrize("line", [*(f"] {step}:" for step in list(Step)[1:]), '"finished"'])
def test_a_rerun_after_a_kill_ends_the_same_way(cluster, estate, teardown, line):
    estate.service("web", in_git=True)
    estate.claim("orders")
    web = cluster.apps.deployment("web")

    command = [sys.executable, "-c", KILLED_AT, line, *COMMAND, "--delete-volumes"]
    assert subprocess.run(command, check=False).returncode == -signal.SIGKILL
    before = marker(cluster)
    result = teardown("--delete-volumes")

    namespace = cluster.apps.namespace
    assert result.code == 0
    assert result.json["finished"] is True
    assert result.json["warnings"] == []
    assert result.json["deleted"] == [
        f"Service {namespace}/web",
        f"PersistentVolumeClaim {namespace}/orders",
    ]
    assert list(fates(result).values()) == ["goes-with-cluster"] * 3
    assert len(web.lives) == 1
    assert web.running == []
    assert estate.gitops.recreated == 0
    assert before is None or marker(cluster) == {**before, "step": "report"}


@pytest.mark.slow
def test_sessions_get_until_the_deadline_by_the_stacks_settings(make_cluster, teardown):
    cluster = make_cluster(fast=False, session_selector="app=desktop")
    with estate_of(cluster) as estate:
        desktop = cluster.apps.deployment("desktop", labels={"app": "desktop"}, grace="1s")
        silent = cluster.apps.deployment("silent", labels={"lastcall/teardown": "wait"})
        mine = cluster.apps.deployment("mine", labels={"team": "ops"})
        retained = estate.claim("ledger", "Retain")
        deleted = estate.claim("cache")

        flags = "--timeout=6s", "--acknowledge-wait=0s", "--keep=team=ops", "--delete-volumes"
        result = teardown(*flags)

    stop_at = desktop.first.pod["metadata"]["annotations"]["lastcall/stop-at"]
    assert desktop.first.gone_at <= silent.first.signalled_at  # Even with no balancer.
    assert parse_time(stop_at) <= desktop.first.signalled_at
    assert parse_time(stop_at) < parse_time(marker(cluster)["deadline"])
    assert f"{silent.first.name} to acknowledge" in result.json["warnings"][0]
    assert mine.first.running
    assert result.code == 0
    assert fates(result)[retained] == "kept"
    assert deleted not in fates(result)


@pytest.mark.slow
def test_the_example_is_waited_for_until_it_acknowledges(
    cluster, rig, create, kubeconfig, teardown
):
    deployment, *access = manifests("teardown-example.yaml")
    create(*access)
    cluster.admin.create(deployment)
    lives = cluster.cluster.kubelet.lives
    wait_until(lambda: any(life.running for life in list(lives.values())), "the example's pod")
    (life,) = lives.values()
    container = life.pod["spec"]["containers"][0]
    config = kubeconfig(token_of(cluster, "last-backup"))
    variables = {
        "PATH": f"{rig.binaries}:{os.defpath}",
        "KUBECONFIG": config,
        "HOME": config + ".home",
        "POD": life.name,
    }
    script = [*container["command"], *container["args"]]

    with subprocess.Popen(script, env=variables, stdout=subprocess.PIPE, text=True) as process:
        try:
            result = teardown("--acknowledge-wait=30s")
        finally:
            process.kill()
        printed = process.stdout.readline()

    assert result.code == 0
    assert result.json["warnings"] == []
    assert printed == "Making the last backup\n"
    assert life.labels["lastcall/teardown-done"] == marker(cluster)["id"]
    assert life.gone_at


def test_protection_stops_it_and_abort_lifts_everything(cluster, estate, teardown, lastcall):
    admin = cluster.admin
    apps = cluster.apps
    estate.service("web", in_git=True)
    estate.service("bank")
    services = collection("v1", "Service", apps.namespace)
    protect = {"metadata": {"annotations": {PROTECTION: "a=b,deletion_protection.enabled=true"}}}
    admin.request("PATCH", f"{services}/bank", protect)
    app = apps.deployment("app")

    result = teardown()

    assert result.code == 1
    assert result.json["finished"] is False
    assert estate.resources.balancers == 1
    assert f"Service {apps.namespace}/bank has deletion protection" in result.json["blockers"][0]
    assert app.first.running

    # While the policy is in force:
    size = {"requests": {"storage": "1Gi"}}
    backend = {"service": {"name": "a", "port": {"number": 80}}}
    for new in (
        ("v1", "Service", "new", BALANCED),
        (
            "v1",
            "PersistentVolumeClaim",
            "new",
            {"accessModes": ["ReadWriteOnce"], "resources": size},
        ),
        ("networking.k8s.io/v1", "Ingress", "new", {"defaultBackend": backend}),
    ):
        assert "is being deleted" in refusal(admin.create, apps.manifest(*new))
    inner = admin.create(apps.manifest("v1", "Service", "inner", {"ports": [{"port": 80}]}))
    assert "is being deleted" in refusal(admin.request, "PATCH", path_of(inner), {"spec": BALANCED})
    assert not refusal(admin.request, "PATCH", f"{services}/bank", {"metadata": {"finalizers": []}})

    aborted = lastcall("teardown", "sandbox", "--abort")

    assert aborted.code == 0
    assert aborted.out.endswith(f"not restored:\n  Service {apps.namespace}/web\n")
    assert is_untouched(cluster)
    assert not refusal(admin.create, apps.manifest("v1", "Service", "new", BALANCED))
    wait_until(lambda: estate.gitops.recreated, "the Service to come back")
    assert "No teardown" in lastcall("teardown", "sandbox", "--abort").out


@pytest.mark.slow
def test_a_hanging_finalizer_is_explained_and_never_stripped(cluster, estate, teardown):
    estate.service("bank")
    cluster.apps.scale(estate.provisioner.app, 0)
    wait_until(lambda: not cluster.admin.items("/api/v1/pods"), "the controller to stop")

    result = teardown("--timeout=1s")

    late, absent = result.json["blockers"]
    assert result.code == 1
    assert "bank to be deleted (finalizer service.k8s.aws/resources)" in late
    assert "No pod of the AWS Load Balancer Controller" in absent
    (service,) = cluster.admin.items(collection("v1", "Service", cluster.apps.namespace))
    assert service["metadata"]["finalizers"] == ["service.k8s.aws/resources"]


@pytest.mark.slow
def test_workloads_wait_until_aws_itself_says_gone(cluster, estate, teardown):
    estate.service("web")
    owner = f"{cluster.apps.namespace}/web"
    tags = {"elbv2.k8s.aws/cluster": "sandbox", "service.k8s.aws/stack": owner}
    lagging = estate.resources.balancer("k8s-lagging", tags)
    app = cluster.apps.deployment("app")
    app_ran = []

    def describe(request):
        """Once the Service is gone, AWS fails one look, and shows its balancer for two more."""
        if estate.resources.balancers == 1:
            app_ran.append(app.first.signalled_at is None)
            if len(app_ran) == 1:
                return Response("<E><Error><Code>ServiceUnavailable</Code></Error></E>", 503)
            if len(app_ran) == 3:
                estate.resources.delete(lagging)
        result = "DescribeTargetGroupsResult"
        return Response(f"<R><{result}><TargetGroups/></{result}></R>")

    cluster.interceptor.stand_ins["elasticloadbalancing:DescribeTargetGroups"] = describe

    result = teardown()

    assert result.code == 0
    assert app_ran == [True] * 3
    assert "Trying again: elasticloadbalancing:DescribeTargetGroups failed" in result.err


@pytest.mark.slow
def test_abort_stops_a_teardown_that_is_running(cluster, lastcall):
    waiting = cluster.apps.deployment("backup", labels={"lastcall/teardown": "wait"})
    command = [sys.executable, "-m", "lastcall_cli", *COMMAND, "--acknowledge-wait=30s"]

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(subprocess.run, command, capture_output=True, text=True)
        wait_until(lambda: marker(cluster), "the marker")
        aborted = lastcall("teardown", "sandbox", "--abort", "-o", "json")

    assert json.loads(aborted.out)["aborted"]
    assert running.result().returncode == 3
    assert "aborted this teardown" in running.result().stderr
    assert waiting.first.running
    assert is_untouched(cluster)


@pytest.mark.slow
def test_owners_are_found_by_type_class_and_finalizer(cluster, create, teardown):
    admin = cluster.admin
    apps = cluster.apps
    gateways = "gateway.networking.k8s.io/v1"
    bindings = "elbv2.k8s.aws/v1beta1"
    for api_version, kind in (
        (gateways, "Gateway"),
        (gateways, "GatewayClass"),
        (bindings, "TargetGroupBinding"),
    ):
        create(definition(api_version, kind, "Cluster" if "Class" in kind else "Namespaced"))
        path = collection(api_version, kind)
        wait_until(lambda path=path: not refusal(admin.items, path), f"{kind} to be served")
    for api_version, kind, spec in (
        (gateways, "GatewayClass", {"controllerName": "gateway.k8s.aws/alb"}),
        ("networking.k8s.io/v1", "IngressClass", {"controller": "ingress.k8s.aws/alb"}),
    ):
        create({"apiVersion": api_version, "kind": kind, "metadata": {"name": "pub"}, "spec": spec})
    backend = {"defaultBackend": {"service": {"name": "a", "port": {"number": 80}}}}
    annotated = apps.manifest("v1", "Service", "nlb", {"ports": [{"port": 80}]})
    annotated["metadata"]["annotations"] = {
        "service.beta.kubernetes.io/aws-load-balancer-type": "external"
    }
    finalized = apps.manifest("v1", "Service", "was", {"ports": [{"port": 80}]})
    finalized["metadata"]["finalizers"] = ["service.kubernetes.io/load-balancer-cleanup"]
    owners = [
        apps.manifest(gateways, "Gateway", "aws", {"gatewayClassName": "pub"}),
        apps.manifest(
            "networking.k8s.io/v1", "Ingress", "a", {"ingressClassName": "pub", **backend}
        ),
        annotated,
        finalized,
        apps.manifest(bindings, "TargetGroupBinding", "mine", {}),
    ]
    others = [
        apps.manifest(gateways, "Gateway", "mesh", {"gatewayClassName": "istio"}),
        apps.manifest("networking.k8s.io/v1", "Ingress", "b", {"ingressClassName": "x", **backend}),
    ]
    for manifest in owners + others:
        admin.create(manifest)

    def finalize(service, deleted):
        if "deletionTimestamp" in service["metadata"]:
            admin.attempt("PATCH", path_of(service), {"metadata": {"finalizers": None}})

    cluster.cluster.services.listeners.append(finalize)
    webhook = apps.deployment("policy-engine")
    apps.service(webhook)
    create(_webhook(apps.namespace, webhook.name))

    result = teardown()

    titles = [
        f"{manifest['kind']} {apps.namespace}/{manifest['metadata']['name']}" for manifest in owners
    ]
    assert result.code == 0
    assert result.json["deleted"] == titles
    assert all(admin.attempt("GET", path_of(manifest)) for manifest in others)
    assert all("is being deleted" in refusal(admin.create, owners[at]) for at in (0, 2, 4))
    assert webhook.first.running


def _webhook(namespace, service):
    """A webhook configuration with no rules, so that the API server never calls its Service."""
    hook = {
        "name": "check.sandbox.invalid",
        "clientConfig": {"service": {"namespace": namespace, "name": service}},
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }
    return {
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": service},
        "webhooks": [hook],
    }
