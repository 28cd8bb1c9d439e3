"""A team that has no access to AWS learns of a drain from `kubectl describe`."""

import subprocess

import pytest


@pytest.mark.slow
def test_the_real_kubectl_shows_why_a_node_is_held_and_what_happened_to_an_app(
    cluster, rig, tmp_path
):
    cluster.apps.service(cluster.apps.deployment("web", on=cluster.node, start="5s"))
    cluster.apps.pod("notebook", on=cluster.node)
    cluster.begin()
    cluster.run_for("2m")

    def describe(*what):
        command = [rig.binaries / "kubectl", f"--cache-dir={tmp_path}", "describe", *what]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout

    last_line = describe("node", cluster.node).splitlines()[-1]
    app = describe("deployment", "web", "-n", cluster.apps.namespace)
    assert "lastcall holds this node's instance" in last_line
    assert f"waits for {cluster.apps.namespace}/notebook" in last_line
    assert "An extra pod runs until the successor has taken over" in app
    assert "has ended: its pods on that node were stopped" in app
