"""Doctor's check of the gate, and the command `lastcall gate`."""

import yaml

from lastcall.probes.cluster_access import GateState
from lastcall_cli.doctor import installation
from tests.support.doctor import limit_concurrency
from tests.support.scenes.doctor_gate import judge

WORKS = GateState(is_configured=True)
ABSENT = GateState(is_configured=False)
UNREACHED = GateState(is_configured=True, fault="the API server does not reach the gate")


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


def test_without_a_gate_the_command_prints_nothing_and_says_how_to_get_one(cluster, lastcall):
    result = lastcall("gate")
    assert result.code == 3
    assert result.out == ""
    assert "Gate=private" in result.err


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
