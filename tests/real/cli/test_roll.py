"""Before and after a roll: `plan --group --roll`, and `history --summary`."""

import pytest

from tests.support.scenes.cli_roll import harmed


@pytest.mark.slow
def test_the_forecast_for_a_node_pool_comes_true_and_its_drains_take_commands(
    make_cluster, lastcall
):
    cluster = make_cluster(gate="true")
    apps = cluster.apps
    old = cluster.add_karpenter_node("general")
    cluster.add_karpenter_node("other")
    apps.service(apps.deployment("single", on=old.node))
    apps.service(apps.statefulset("db", on=old.node))
    cluster.tick()
    plan = "plan", "--group", "general", "-o", "json"
    ranked = lastcall(*plan).json
    foretold = lastcall(*plan, "--roll").json
    without = lastcall(*plan, "--roll", "--no-gate").json

    cluster.disrupt(old)
    cluster.run(lambda: cluster.record(old))
    asked = lastcall("release", "--group", "general", stdin="n\n")
    cluster.finish(old)

    summary = lastcall("history", "--summary", "-o", "json").json["summary"]
    assert [(entry["node"], entry["evictor"]) for entry in ranked["nodes"]] == [
        (old.node, "karpenter")
    ]
    assert harmed(summary) == harmed(foretold)
    assert {harm["workload"].partition("/")[2] for harm in foretold["disruptions"]} == {"db"}
    assert {harm["workload"].partition("/")[2] for harm in without["disruptions"]} == {
        "db",
        "single",
    }
    assert old.node in asked.err
