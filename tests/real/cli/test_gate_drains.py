"""The commands, on drains that the gate holds. The rules build the records."""

import pytest

from tests.support.cluster import sessions_of
from tests.support.commands import run_function_while_waiting


@pytest.mark.slow
def test_an_operator_follows_and_releases_karpenters_drain(make_cluster, lastcall, monkeypatch):
    cluster = make_cluster(gate="true", head_start="1m")
    run_function_while_waiting(monkeypatch, cluster)
    cluster.tick()
    instance = cluster.add_karpenter_node()
    notebook = cluster.apps.pod("notebook", on=instance.node).first
    plan = lastcall("plan", instance.node, "-o", "json").json
    removal = cluster.disrupt(instance)
    cluster.run(lambda: (drain := cluster.record(instance)) and sessions_of(drain))

    shown = lastcall("status", instance.node).out
    extended = lastcall("extend", instance.node, "1h")
    assert notebook.running
    released = lastcall("release", instance.node, "--yes")
    watched = lastcall("status", instance.node, "--watch")
    cluster.run(lambda: removal.ending)

    assert plan["evictor"] == "karpenter"
    assert len(plan["blockers"]) == 1
    assert plan["warnings"] == []
    assert "evictor karpenter" in shown
    assert extended.code == 0
    assert released.code == 0
    assert watched.code == 1
    assert "ended as released-by-operator" in watched.out
    assert removal.ending == "succeeded"
    assert not notebook.killed
    (harm,) = lastcall("history", "--summary", "-o", "json").json["summary"]["disruptions"]
    assert harm["workload"] == f"Pod {cluster.apps.namespace}/notebook"
