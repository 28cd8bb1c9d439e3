"""Doctor's check of the gate, and the command `lastcall gate`."""

import pytest
import yaml

from lastcall.probes.cluster_access import GateState
from lastcall.probes.findings import run_check
from lastcall.settings import load_settings
from lastcall_cli.commands.doctor.run import CHECKS
from lastcall_cli.doctor import groups, installation
from lastcall_cli.doctor.cluster import autoscaler
from lastcall_cli.doctor.facts import ClusterFacts
from lastcall_cli.kube.kubeconfig import open_cluster
from lastcall_sandbox.timing import wait_until
from tests.doctor.reports import WITHOUT_ACCESS, Report
from tests.doctor.support import DELAY, answer_as_the_function, limit_concurrency, run_image
from tests.support import planes

POOL = {"karpenter.sh/nodepool": "default"}
WORKS = GateState(is_configured=True)
ABSENT = GateState(is_configured=False)
UNREACHED = GateState(is_configured=True, fault="the API server does not reach the gate")


def judge(cluster, check, state, has_gate=True):
    """Returns one check's result, given the state of the gate that the function reported."""
    settings = load_settings(cluster.stack.variables | {"LASTCALL_GATE": str(has_gate)})
    outputs = {"GateFunctionName": "lastcall-Function"}
    facts = ClusterFacts(cluster.cloud.admin, settings, lambda: open_cluster(None), outputs)
    facts.known_gate = state
    return run_check("", check(facts))


@planes.MODEL
def test_the_stack_and_the_cluster_must_agree_and_the_gate_must_answer(make_cluster):
    cluster = make_cluster(gate="private")
    limit_concurrency(cluster, 1000)
    for has_gate, state, status, words in (
        (True, WORKS, "ok", "came back from the gate"),
        (True, ABSENT, "error", "lastcall gate | kubectl apply -f -"),
        (True, UNREACHED, "error", "because the API server does not reach the gate."),
        (False, UNREACHED, "warning", "kubectl delete mutatingwebhookconfiguration lastcall"),
        (False, ABSENT, "ok", "notes=[]"),
    ):
        result = judge(cluster, installation.gate, state, has_gate)
        assert result.status == status, result
        assert words in str(result), result


@planes.MODEL
def test_a_concurrency_below_the_seats_of_an_api_server_is_a_warning(make_cluster):
    cluster = make_cluster(gate="private")
    for limit, status, words in (
        (600, "ok", "came back"),
        (599, "warning", "Service Quotas"),
        (None, "ok", "not checked: lambda:GetAccountSettings failed"),
    ):
        limit_concurrency(cluster, limit)
        result = judge(cluster, installation.gate, WORKS)
        assert result.status == status, result
        assert words in str(result), result

    cluster.cloud.client("lambda").put_function_concurrency(
        FunctionName="lastcall-Function", ReservedConcurrentExecutions=5
    )
    (finding,) = judge(cluster, installation.gate, WORKS).findings
    assert "reserved concurrency of 5" in finding.problem


@pytest.mark.parametrize("kind", ["flowschemas", "prioritylevelconfigurations"])
def test_a_gate_with_no_seats_of_its_own_is_a_warning(make_cluster, kind):
    cluster = make_cluster(gate="true")
    limit_concurrency(cluster, 1000)
    wait_until(
        lambda: judge(cluster, installation.gate, WORKS).status == "ok", "the FlowSchema", 10
    )

    cluster.admin.request("DELETE", f"/apis/flowcontrol.apiserver.k8s.io/v1/{kind}/lastcall")

    wait_until(lambda: judge(cluster, installation.gate, WORKS).findings, "the warning", 10)
    assert "no FlowSchema" in judge(cluster, installation.gate, WORKS).findings[0].problem


def test_only_a_working_gate_lifts_the_findings_about_those_who_evict_first(cluster):
    cluster.add_managed_group("eks")
    run_image(cluster, "ca", "cluster-autoscaler:v1.34.0")
    slow = run_image(cluster, "ca-slow", "cluster-autoscaler:v1.34.0", f"{DELAY}=5m")

    for check in (autoscaler, groups.managed_groups):
        statuses = [judge(cluster, check, state).status for state in (WORKS, UNREACHED, ABSENT)]
        assert statuses == ["ok", "warning", "warning"]
    (note,) = judge(cluster, autoscaler, WORKS).notes
    assert f"{DELAY}=5m only makes each scale-down of Cluster Autoscaler ({slow})" in note
    (advice,) = judge(cluster, installation.gate, ABSENT, has_gate=False).notes
    assert (
        "for managed node groups (eks) and Cluster Autoscaler. Deploy with Gate=private" in advice
    )


def test_a_cluster_with_only_karpenters_nodes_needs_the_gate_and_no_group(cluster, lastcall):
    limit_concurrency(cluster, 1000)
    for instance in (cluster.leaving, cluster.staying):
        cluster.admin.request("DELETE", f"/api/v1/nodes/{instance.node}")
    cluster.cloud.backend("autoscaling").autoscaling_groups["workers"].tags = []
    cluster.cluster.join("by-hand", "i-0123456789abcdef1")
    assert judge(cluster, groups.hooks, ABSENT).status == "error"

    cluster.cluster.join("pooled", "i-0123456789abcdef0", POOL)
    report = Report(lastcall, *WITHOUT_ACCESS)
    cluster.stack.delete()
    cluster.eks["resourcesVpcConfig"] = {"subnetIds": [cluster.cloud.subnet_id]}
    survey = lastcall("doctor", "--before-install", "--cluster", "sandbox", "-o", "json")

    assert report.trouble == {"gate": "warning"}
    assert "Gate=private" in report.about("gate", "karpenter")
    assert survey.code == 0
    assert survey.json["parameters"]["Gate"] == "private"
    assert survey.err == "Checking cluster sandbox...\n"


@planes.MODEL
def test_without_a_gate_the_command_prints_nothing_and_says_how_to_get_one(cluster, lastcall):
    result = lastcall("gate")
    assert result.code == 3
    assert result.out == ""
    assert "Gate=private" in result.err


@planes.MODEL
def test_the_command_fills_in_the_url_and_no_other_shows_the_secret(make_cluster, lastcall):
    secret = "s3cret_-" * 4
    cluster = make_cluster(gate="true", gate_token=secret, gate_previous_token="old" * 11)
    limit_concurrency(cluster, 1000)

    for flags in ([], ["--cluster", "sandbox"]):
        *_, configuration = yaml.safe_load_all(lastcall("gate", *flags).out)
        urls = [webhook["clientConfig"]["url"] for webhook in configuration["webhooks"]]
        assert urls == [cluster.webhook.url] * 2
    assert lastcall("gate", "--secret").out == f"{secret}\n"
    assert secret not in str([lastcall("status", "-o", "json"), cluster.stack._as_xml()])

    cluster.cloud.client("lambda").delete_function(FunctionName="lastcall-GateFunction")
    gone = lastcall("gate")
    assert gone.code == 3
    assert gone.out == ""
    assert "no longer exists" in gone.err


@pytest.mark.slow
@pytest.mark.parametrize("flags", [["--context=nowhere"], ["--local"]], ids=["function", "caller"])
def test_a_dry_run_proves_the_gate_and_a_wrong_secret_is_found(make_cluster, lastcall, flags):
    cluster = make_cluster(gate="true")
    limit_concurrency(cluster, 1000)
    others = [f"--skip={name}" for name in CHECKS if name not in ("function", "gate")]
    answer_as_the_function(cluster)

    assert Report(lastcall, *others, *flags).checks["gate"]["status"] == "ok"

    cluster.webhook.deployed.variables["LASTCALL_GATE_TOKEN"] = "rotated" * 5
    cluster.webhook.restart()
    report = Report(lastcall, *others, *flags)
    assert "does not reach the gate" in report.about("gate")
    assert cluster.webhook.url not in str(report.checks)

    cluster.webhook.turn_off()
    assert "no webhook configuration" in Report(lastcall, *others, *flags).about("gate")
