"""`status` and `history`."""

import os
import re
import subprocess

import pytest

from tests.support.paths import ROOT
from tests.support.proxy import behind_proxy
from tests.support.scenes.cli_status import cluster as cluster
from tests.support.webhook import eviction_webhook


@pytest.mark.parametrize("key", ["openanalytics.eu/sp-user-id", "hub.jupyter.org/username"])
def test_the_command_that_names_a_sessions_user_does_and_lastcall_never(
    cluster, rig, lastcall, key
):
    cluster.apps.pod("notebook", on=cluster.node, annotations={key: "jo@example.com"})
    cluster.begin()
    shown = lastcall("status").out

    (command,) = re.findall("To see whose session it is: (.*)", shown)
    path = os.pathsep.join([str(rig.binaries), os.defpath])
    named = subprocess.check_output(command, shell=True, env=os.environ | {"PATH": path}, text=True)

    assert named == "jo@example.com"
    assert command.rpartition(" -o ")[2] in (ROOT / "docs/runbook.md").read_text()
    assert "jo@" not in shown + str(cluster.record()) + str(cluster.function.lines)


def test_status_shows_why_a_node_is_held_while_kubernetes_is_down(cluster, lastcall):
    with behind_proxy(cluster) as proxy:
        proxy.mode = "down"
        cluster.groups.terminate(cluster.leaving)
        cluster.run_for("3s")

    assert f"reaching {proxy.url} failed" in lastcall("status").out


def test_a_refusals_text_stays_text(cluster, lastcall):
    hostile = "[red]no[/bold] :smile: \x1b[2J\x07\nfake line"
    app = cluster.apps.deployment("app", on=cluster.node)
    with eviction_webhook(cluster, app.first, 400, hostile):
        cluster.begin()
        cluster.run_for("3s")
        shown = lastcall("status").out
        as_json = lastcall("status", "-o", "json")

    assert r"[red]no[/bold] :smile: \x1b[2J\x07\nfake line" in shown
    assert hostile in as_json.json["drains"][0]["blockers"][0]["text"]
    assert "\x1b" not in as_json.out
