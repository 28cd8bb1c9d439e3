"""Before and after a roll: `plan --group --roll`, and `history --summary`."""

import pytest

from tests.support.auto_scaling import LAUNCH_FIRST, start_refresh
from tests.support.scenes.cli_roll import harmed

PACE = ("--node-start", "40s", "--pod-start", "15s", "--pod-stop", "4s")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("preferences", "flags"),
    [(LAUNCH_FIRST, ()), ({}, ("--terminate-first",))],
    ids=["launch first", "terminate first"],
)
def test_the_forecast_of_a_six_node_roll_comes_true(make_cluster, lastcall, preferences, flags):
    cluster = make_cluster(budget_wait="90s")
    old = [cluster.leaving, cluster.staying, *(cluster.add_node() for _ in range(4))]
    nodes = [member.node for member in old]
    apps = cluster.apps
    pace = {"start": "15s", "shutdown": "4s"}
    cluster.groups.launch_time = 40
    apps.service(apps.deployment("web", 6, **pace))
    apps.service(apps.deployment("single", on=nodes[0], **pace))
    apps.service(apps.statefulset("db", on=nodes[1], **pace))
    apps.budget(apps.deployment("batch", 3, on=nodes[2], **pace), max_unavailable=1)
    apps.budget(apps.statefulset("vault", on=nodes[3], **pace), max_unavailable=0)
    cluster.add_balancer("shop", "alb", delay="20s")
    foretold = lastcall("plan", "--group", "workers", "--roll", *PACE, *flags, "-o", "json").json

    refresh = start_refresh(cluster, Preferences=preferences)
    cluster.run(lambda: refresh.status == "Successful", "30m")

    took = cluster.clock.now() - refresh.started_at
    summary = lastcall("history", "--summary", "-o", "json").json["summary"]
    assert foretold["longest_seconds"] == pytest.approx(took, rel=0.2)
    assert harmed(summary) == harmed(foretold)
    assert [kind for _, kind, _ in harmed(summary)] == [
        "last-replica",
        "uncovered-lag",
        "wait-given-up",
    ]
    assert summary["drain_count"] == 6
    assert summary["disruption_count"] == 3


@pytest.mark.slow
def test_the_forecast_of_a_managed_upgrade_through_the_gate_comes_true(make_cluster, lastcall):
    cluster = make_cluster(gate="true")
    pace = {"start": "15s", "shutdown": "4s"}
    cluster.add_managed_group("managed")
    apps = cluster.apps
    old = cluster.add_node("managed")
    apps.service(apps.deployment("single", on=old.node, **pace))
    apps.service(apps.statefulset("db", on=old.node, **pace))
    cluster.tick()
    roll = "plan", "--group", "managed", "--roll", *PACE, "-o", "json"
    foretold = lastcall(*roll).json
    without = lastcall(*roll, "--no-gate").json

    cluster.upgrade(old)
    record = cluster.finish(old)

    summary = lastcall("history", "--summary", "-o", "json").json["summary"]
    took = record.released_at - record.started_at
    assert foretold["nodes"][0]["hold_seconds"] == pytest.approx(took, rel=0.2)
    assert harmed(summary) == harmed(foretold)
    assert summary["by_evictor"] == {"eks": 1}
    assert {harm["workload"].partition("/")[2] for harm in without["disruptions"]} == {
        "db",
        "single",
    }
    assert {harm["workload"].partition("/")[2] for harm in foretold["disruptions"]} == {"db"}


def test_the_forecast_of_a_roll_says_what_blocks_and_what_it_assumes(cluster, lastcall):
    apps = cluster.apps
    apps.budget(apps.deployment("cart", 2), max_unavailable=0)
    roll = "plan", "--group", "workers", "--roll"

    shown = lastcall(*roll)
    markdown = lastcall(*roll, "-o", "markdown").out
    together = lastcall(*roll, "--at-once", "2", "--node-start", "1h", "-o", "json").json

    assert f"Deployment {apps.namespace}/cart (pods: 2; nodes: " in shown.out
    assert "A new node takes 3m" in shown.out
    assert "Forecasting..." in shown.err
    assert f"| Deployment {apps.namespace}/cart | 2 |" in markdown
    assert [node["batch"] for node in together["nodes"]] == [1, 1]
    assert 3600 < together["unblocked_seconds"] < 3700


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("plan node --roll", "needs --group"),
        ("plan --group g --at-once 2", "need --roll"),
        ("plan --group g --no-gate", "need --roll"),
        ("plan --group g --roll --pod-start 5", "'5': a duration is"),
        ("plan --group g --roll --node-start 7h", "not between 0s and 6h"),
        ("plan --group g -o markdown", "needs --roll"),
        ("history -o markdown", "needs --summary"),
    ],
)
def test_flags_that_do_not_fit_are_wrong_usage(lastcall, arguments, cause):
    result = lastcall(*arguments.split())
    assert result.code == 2
    assert cause in result.err


def test_a_managed_group_goes_by_its_own_name_too(cluster, lastcall):
    tags = {"kubernetes.io/cluster/sandbox": "owned", "eks:nodegroup-name": "apps"}
    cluster.add_group("eks-apps-1ac3", tags=tags)
    member = cluster.add_node("eks-apps-1ac3")

    ranked, rolled = (
        lastcall("plan", "--group", "apps", *more, "-o", "json").json for more in ([], ["--roll"])
    )

    assert [entry["node"] for entry in ranked["nodes"]] == [member.node]
    assert rolled["managed"] is True
    assert len(rolled["nodes"]) == 1
