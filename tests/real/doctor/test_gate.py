"""Doctor's check of the gate, and the command `lastcall gate`."""

import pytest

from lastcall.probes.cluster_access import GateState
from lastcall_cli.commands.doctor.run import CHECKS
from lastcall_cli.doctor import groups, installation
from lastcall_cli.doctor.cluster import autoscaler
from lastcall_sandbox.timing import wait_until
from tests.support.doctor import DELAY, answer_as_the_function, limit_concurrency, run_image
from tests.support.doctor_reports import WITHOUT_ACCESS, Report
from tests.support.scenes.doctor_gate import judge

POOL = {"karpenter.sh/nodepool": "default"}
WORKS = GateState(is_configured=True)
ABSENT = GateState(is_configured=False)
UNREACHED = GateState(is_configured=True, fault="the API server does not reach the gate")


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
