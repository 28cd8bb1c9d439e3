"""`lastcall drill`, in real time, against balancers that carry real requests."""

import signal
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from lastcall_cli.drill.canary import INSTANCE, LOCAL, NAMESPACE, Canary
from lastcall_sandbox.estate import estate_of
from lastcall_sandbox.timing import wait_until


@pytest.fixture
def estate(make_cluster, request):
    cluster = make_cluster(fast=False, nlb_min_drain="3s", gate=getattr(request, "param", "false"))
    cluster.groups.launch_time = 2
    cluster.cluster.ip_controller.install()
    with estate_of(cluster, on=cluster.staying.node) as made:
        made.traffic.nlb_lag = 3
        made.traffic.check_time = 1
        cluster.start_trigger()
        yield made


@pytest.fixture
def short_waits(monkeypatch):
    """Shortens the canary's deregistration delay, and the time between rounds of evictions."""
    monkeypatch.setattr("lastcall_cli.drill.canary.DELAY", 3)
    monkeypatch.setattr("lastcall_cli.drill.termination._EVICT_EVERY", 1.0)


@pytest.fixture
def short_traffic(monkeypatch):
    """Shortens the time for which requests are sent before and after the node leaves."""
    monkeypatch.setattr("lastcall_cli.commands.drill.run._QUIET_SECONDS", 1.0)


NOTHING = {"balancers": 0, "namespace": False, "hooks": []}


def what_is_left(estate):
    cluster = estate.sandbox
    hooks = cluster.cloud.backend("autoscaling").describe_lifecycle_hooks("workers")
    namespace = cluster.admin.attempt("GET", f"/api/v1/namespaces/{NAMESPACE}")
    return {
        "balancers": estate.resources.balancers,
        "namespace": bool(namespace),
        "hooks": [hook.name for hook in hooks if hook.name != "lastcall"],
    }


def terminated(cluster):
    return [instance for instance in cluster.groups.instances.values() if instance.leaving_at]


class Up(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(204)
        self.end_headers()

    def log_message(self, *arguments):
        pass


@pytest.mark.slow
def test_a_drill_spares_a_session_measures_each_assumption_and_leaves_nothing(estate, lastcall):
    cluster = estate.sandbox
    spare = cluster.add_node()
    for node in (cluster.leaving.node, cluster.staying.node):
        cluster.apps.pod(f"notebook-{node.split('.')[0]}", on=node)
    with ThreadingHTTPServer(("127.0.0.1", 0), Up) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/?key=secret"
        result = lastcall("drill", "--url", url, "-o", "json", stdin="y\n")
        server.shutdown()

    report = result.json
    assert result.code == 0
    assert report["problems"] == []
    assert terminated(cluster) == [spare]
    assert {
        workload["name"]: workload["failed"]
        for workload in report["workloads"]
        if workload["requests"] > 50
    } == {
        "instance": 0,
        "ip": 0,
        "local": 0,
        "url": 0,
    }
    by_name = {assumption["name"]: assumption for assumption in report["assumptions"]}
    assert {assumption["status"] for assumption in by_name.values()} == {"ok"}, by_name
    assert 2 <= by_name["nlb-lag"]["values"]["seconds"] < 8
    assert report["floor_seconds"] == 10
    assert report["hold_seconds"] >= 10
    assert "123456789012" not in result.out
    assert "secret" not in result.out + result.err
    assert what_is_left(estate) == NOTHING
    assert cluster.groups.desired("workers") == 3


@pytest.mark.slow
@pytest.mark.usefixtures("short_waits")
@pytest.mark.release
def test_an_nlb_that_lags_for_longer_than_the_setting_fails_the_drill(estate, lastcall):
    estate.traffic.nlb_lag = 120  # It outlasts the drain, however slow the machine is.

    result = lastcall("drill", "--node", estate.sandbox.node, "--yes")

    assert result.code == 1
    assert "of the requests to instance failed" in result.out
    assert "Raise NlbMinDrain from 3s to" in result.out
    assert what_is_left(estate) == NOTHING


@pytest.mark.slow
@pytest.mark.parametrize("estate", ["true"], ids=["gate"], indirect=True)
@pytest.mark.usefixtures("short_waits", "short_traffic")
def test_a_drill_of_the_gate_evicts_first_and_finds_one_clean_record(estate, lastcall):
    cluster = estate.sandbox
    app = cluster.apps.deployment("app", on=cluster.node)

    result = lastcall("drill", "--gate", "--node", cluster.node, "--yes", "-o", "json")

    report = result.json
    assert result.code == 0
    assert report["gate"] is True
    assert report["problems"] == []
    by_name = {
        assumption["name"]: assumption["values"]
        for assumption in report["assumptions"]
        if assumption["status"] == "ok"
    }
    assert by_name["gate-holds"]["held"] == 3
    assert by_name["one-record"] == {"records": 1}
    assert len(by_name) == 5
    assert app.first.gone_at <= cluster.leaving.leaving_at
    assert what_is_left(estate) == NOTHING


@pytest.mark.slow
@pytest.mark.parametrize("estate", ["true"], ids=["gate"], indirect=True)
@pytest.mark.usefixtures("short_waits", "short_traffic")
def test_a_gate_that_lets_the_canary_through_costs_no_other_pod_and_no_node(estate, lastcall):
    cluster = estate.sandbox
    app = cluster.apps.deployment("app", on=cluster.node)
    cluster.webhook.fails = lambda review: not review["dryRun"]

    result = lastcall("drill", "--gate", "--node", cluster.node, "--yes")

    assert result.code == 1
    assert "The gate did not hold 1 of 1 eviction" in result.out
    assert app.first.signalled_at is None
    assert terminated(cluster) == []
    assert cluster.marks() == set()
    assert what_is_left(estate) == NOTHING


@pytest.mark.slow
@pytest.mark.parametrize(
    "how", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda s: s.name
)
def test_a_drill_that_is_stopped_leaves_nothing(estate, lastcall, how):
    estate.traffic.check_time = 600
    drill = subprocess.Popen(
        [sys.executable, "-m", "lastcall_cli", "drill", "--yes"],
        stderr=subprocess.DEVNULL,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    try:
        estate.sandbox.run(lambda: estate.resources.balancers == 3, "60s")
    finally:
        drill.send_signal(how)
        try:
            code = drill.wait(90)
        finally:
            drill.kill()

    if how is signal.SIGKILL:
        estate.sandbox.groups.put_hook("workers", "lastcall-drill")
        assert "--clean-up" in lastcall("drill", "--yes").err
        assert what_is_left(estate) == {
            "balancers": 3,
            "namespace": True,
            "hooks": ["lastcall-drill"],
        }
        assert lastcall("drill", "--clean-up").code == 0
    else:
        assert code == 130
    assert what_is_left(estate) == NOTHING
    assert terminated(estate.sandbox) == []


def test_nothing_is_made_without_a_yes_a_hook_or_a_node_that_can_be_spared(cluster, lastcall):
    declined = lastcall("drill", stdin="n\n")
    for instance in (cluster.leaving, cluster.staying):
        cluster.apps.pod(f"notebook-{instance.id}", on=instance.node)
    crowded = lastcall("drill", "--yes")
    named = lastcall("drill", "--node", cluster.node, stdin="n\n")
    cluster.cloud.backend("autoscaling").delete_lifecycle_hook("workers", "lastcall")
    unhooked = lastcall("drill", "--yes", "-o", "json")

    assert declined.code == 1
    assert crowded.code == 3
    assert named.code == 1
    assert unhooked.code == 1
    for words in ("2 NLBs", "$0.07", "TERMINATES", "ip targets are not checked"):
        assert words in declined.err
    assert "No node can leave without harm" in crowded.err
    assert f"At risk: {cluster.apps.namespace}/notebook-{cluster.leaving.id}" in named.err
    assert "has no lifecycle hook lastcall" in unhooked.json["problems"][0]
    assert {assumption["status"] for assumption in unhooked.json["assumptions"]} == {"not checked"}
    assert cluster.admin.attempt("GET", f"/api/v1/namespaces/{NAMESPACE}") is None
    assert terminated(cluster) == []


def test_a_protected_node_is_taken_only_by_name(cluster, lastcall):
    cluster.cloud.client("autoscaling").set_instance_protection(
        InstanceIds=[cluster.leaving.id], AutoScalingGroupName="workers", ProtectedFromScaleIn=True
    )
    cluster.apps.deployment("app", on=cluster.staying.node)  # Which makes that one the slower.
    chosen = lastcall("drill", stdin="n\n")
    named = lastcall("drill", "--node", cluster.node, stdin="n\n")
    kept = {"annotations": {"cluster-autoscaler.kubernetes.io/scale-down-disabled": "true"}}
    cluster.admin.request("PATCH", f"/api/v1/nodes/{cluster.staying.node}", {"metadata": kept})
    none_left = lastcall("drill", stdin="n\n")

    assert f"TERMINATES {cluster.staying.node} " in chosen.err
    assert "At risk: the instance is protected from scale-in" in named.err
    assert none_left.code == 3
    assert "No node can leave" in none_left.err


def test_the_built_in_controller_makes_the_canarys_balancers(cluster):
    built_in = Canary("busybox", [], has_controller=False)
    own = Canary("busybox", [], has_controller=True)
    refused = own.service_of(INSTANCE)
    refused["metadata"]["name"] = "with-a-delay"
    refused["metadata"]["annotations"]["service.beta.kubernetes.io/aws-load-balancer-type"] = "nlb"
    url = f"/api/v1/namespaces/{cluster.apps.namespace}/services"

    with estate_of(cluster) as estate:
        first, *uids = (
            cluster.admin.request("POST", url, service)["metadata"]["uid"]
            for service in (refused, built_in.service_of(INSTANCE), built_in.service_of(LOCAL))
        )
        wait_until(lambda: estate.provisioner.made.keys() >= set(uids), "the canary's balancers")

        assert first not in estate.provisioner.made


@pytest.mark.slow
def test_someone_elses_namespace_of_that_name_is_left_alone(cluster, lastcall):
    path = f"/api/v1/namespaces/{NAMESPACE}"
    cluster.admin.request("POST", "/api/v1/namespaces", {"metadata": {"name": NAMESPACE}})

    results = lastcall("drill", "--yes"), lastcall("drill", "--clean-up")

    is_kept = "deletionTimestamp" not in cluster.admin.request("GET", path)["metadata"]
    cluster.admin.request("PATCH", path, {"metadata": {"labels": {"lastcall/drill": "true"}}})
    assert lastcall("drill", "--clean-up").code == 0
    assert is_kept
    for result in results:
        assert result.code == 3
        assert "not made by a drill" in result.err
