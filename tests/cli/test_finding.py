"""`--cluster` and `--all`."""

import json
from pathlib import Path

import pytest

from lastcall_sandbox.aws.account import FUNCTION_KEY
from lastcall_sandbox.aws.stack import Stack
from tests.doctor.reports import WITHOUT_ACCESS
from tests.support import planes

pytestmark = planes.MODEL


@pytest.fixture
def other(cluster):
    return Stack(cluster.cloud, cluster.clock, "drainer-eu", {"ClusterName": "prod"})


@pytest.mark.slow
@planes.REAL
def test_a_cluster_finds_its_installation_without_cloudformation(cluster, other, lastcall):
    cluster.cloud.stacks.clear()

    for flags in (["status", "--cluster", "prod"], ["--cluster=prod", "history"]):
        assert lastcall(*flags, "-o", "json").json["cluster"] == "prod"
    assert "It is installed for: prod, sandbox. Pass one as --cluster." in lastcall("status").err
    assert "not installed for cluster 'dev'" in lastcall("status", "--cluster", "dev").err
    report = lastcall("doctor", "--cluster", "sandbox", "-o", "json", *WITHOUT_ACCESS)
    assert (report.code, report.json["stack"]) == (0, None)
    assert "uninstall lastcall" in lastcall("teardown", "sandbox", "--execute", "--yes").out


def test_a_stack_and_a_cluster_must_agree_and_twins_are_refused(cluster, other, lastcall):
    assert lastcall("status", "--stack", "drainer-eu", "--cluster", "prod").code == 0
    assert "serves cluster prod, not sandbox" in (
        lastcall("status", "--stack", "drainer-eu", "--cluster", "sandbox").err
    )
    Stack(cluster.cloud, cluster.clock, "twin", {"ClusterName": "prod"})
    assert "drainer-eu-Function, twin-Function" in lastcall("status", "--cluster", "prod").err


def test_a_role_that_may_not_list_functions_still_finds_stacks(
    cluster, other, lastcall, monkeypatch
):
    cluster.gate.allows = lambda call: not call.action.startswith("lambda:")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", FUNCTION_KEY)
    assert lastcall("status", "--cluster", "prod", "-o", "json").json["cluster"] == "prod"


def test_all_covers_each_installation_and_one_that_fails_hides_no_other(cluster, other, lastcall):
    cluster.scale_in()

    def clusters(*command):
        result = lastcall(*command, "--all", "-o", "json")
        return result.code, {one["cluster"]: one for one in result.json["clusters"]}

    code, found = clusters("history")
    assert (code, {key: len(one["drains"]) for key, one in found.items()}) == (
        0,
        {"prod": 0, "sandbox": 1},
    )
    assert (
        f"lastcall history {cluster.leaving.id} --cluster sandbox"
        in lastcall("history", "--all").out
    )
    code, found = clusters("doctor", *WITHOUT_ACCESS)
    worst = {
        key: "error" in [check["status"] for check in one["checks"]] for key, one in found.items()
    }
    assert (code, worst) == (1, {"prod": True, "sandbox": False})

    cluster.cloud.client("dynamodb").delete_table(TableName="drainer-eu-Journal")
    code, found = clusters("status")
    assert (code, found["sandbox"]["drains"]) == (3, [])
    assert "dynamodb:Query failed" in found["prod"]["error"]


@planes.REAL
def test_a_cluster_brings_its_own_context(cluster, rig, lastcall, tmp_path, monkeypatch):
    config = json.loads(Path(rig.control_plane.kubeconfig).read_text())
    config["clusters"].append({"name": "far", "cluster": {"server": "https://127.0.0.1:9"}})
    config["contexts"].append({"name": "far", "context": {"cluster": "far", "user": "sandbox"}})
    (tmp_path / "config").write_text(json.dumps(config | {"current-context": "far"}))
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))

    assert lastcall("plan", cluster.node).code == 3
    assert lastcall("plan", cluster.node, "--cluster", "sandbox").code == 0
