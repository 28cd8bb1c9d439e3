"""`--cluster` and `--all`."""

import json
from pathlib import Path

import pytest

from tests.support.doctor_reports import WITHOUT_ACCESS
from tests.support.scenes.cli_finding import other as other


@pytest.mark.slow
def test_a_cluster_finds_its_installation_without_cloudformation(cluster, other, lastcall):
    cluster.cloud.stacks.clear()

    for flags in (["status", "--cluster", "prod"], ["--cluster=prod", "history"]):
        assert lastcall(*flags, "-o", "json").json["cluster"] == "prod"
    assert (
        "lastcall is installed for: prod, sandbox. Pass one as --cluster." in lastcall("status").err
    )
    assert "not installed for cluster 'dev'" in lastcall("status", "--cluster", "dev").err
    report = lastcall("doctor", "--cluster", "sandbox", "-o", "json", *WITHOUT_ACCESS)
    assert report.code == 0
    assert report.json["stack"] is None
    assert "uninstall lastcall" in lastcall("teardown", "sandbox", "--execute", "--yes").out


def test_a_cluster_brings_its_own_context(cluster, rig, lastcall, tmp_path, monkeypatch):
    config = json.loads(Path(rig.control_plane.kubeconfig).read_text())
    config["clusters"].append({"name": "far", "cluster": {"server": "https://127.0.0.1:9"}})
    config["contexts"].append({"name": "far", "context": {"cluster": "far", "user": "sandbox"}})
    (tmp_path / "config").write_text(json.dumps(config | {"current-context": "far"}))
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))

    assert lastcall("plan", cluster.node).code == 3
    assert lastcall("plan", cluster.node, "--cluster", "sandbox").code == 0
