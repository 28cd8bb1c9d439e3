"""Alarms' metrics, and published outcomes."""

import json
from types import SimpleNamespace

from lastcall.drain.record import Drain, Outcome
from lastcall.reconcile.outcomes import chat_message
from lastcall.reconcile.telemetry import Telemetry
from lastcall_sandbox.aws.gate import Fault
from lastcall_sandbox.aws.template import source

TOPIC = "arn:aws:sns:eu-west-1:123456789012:drains"


def watched_metrics(cluster):
    for name, resource in source()["Resources"].items():
        if resource["Type"].endswith("::Alarm"):
            alarm = resource["Properties"]
            queries = [each["MetricStat"]["Metric"] for each in alarm.get("Metrics", [])[1:]]
            for metric in queries or [alarm]:
                if metric["Namespace"] == "lastcall":
                    dimensions = cluster.stack.template.evaluate(metric["Dimensions"])
                    yield (
                        name,
                        (metric["MetricName"], *((d["Name"], d["Value"]) for d in dimensions)),
                    )


def emitted_metrics(cluster):
    return {
        (metric["Name"], *((name, line[name]) for name in group["Dimensions"][0]))
        for line in cluster.function.metrics
        for group in line["_aws"]["CloudWatchMetrics"]
        for metric in group["Metrics"]
        if group["Namespace"] == "lastcall"
    }


def alarms_with_data(cluster):
    emitted = emitted_metrics(cluster)
    return {name for name, metric in watched_metrics(cluster) if metric in emitted}


def test_each_alarm_watches_a_metric_that_its_trouble_really_emits(make_cluster):
    cluster = make_cluster(max_hold="6m")
    cluster.apps.pod("session", on=cluster.node)
    cluster.begin()
    cluster.run_for("130s")
    assert alarms_with_data(cluster) == {"NoTickAlarm"}

    cluster.run_for("2m")
    assert alarms_with_data(cluster) == {"NoTickAlarm", "NearDeadlineAlarm"}

    cluster.gate.faults.append(Fault("ec2:*", "deny"))
    cluster.finish()
    assert alarms_with_data(cluster) == {name for name, _ in watched_metrics(cluster)}
    assert {name for metric in emitted_metrics(cluster) for name, _ in metric[1:]} == {
        "cluster",
        "outcome",
    }


def test_an_outcome_is_published_to_eventbridge_and_the_topic(make_cluster):
    cluster = make_cluster(outcome_topic_arn=TOPIC)
    cluster.cloud.client("sns").create_topic(Name="drains")

    cluster.scale_in()

    ((entry,),) = [each.params["Entries"] for each in cluster.gate.by_function("events:PutEvents")]
    detail = json.loads(entry["Detail"])
    assert (entry["Source"], entry["DetailType"]) == ("lastcall", "lastcall Drain Finished")
    assert (detail["cluster"], detail["node"], detail["outcome"]) == (
        cluster.name,
        cluster.node,
        "clean",
    )
    (published,) = cluster.gate.by_function("sns:Publish")
    message = json.loads(published.params["Message"])
    assert (published.status, message["version"], message["source"]) == (200, "1.0", "custom")
    assert cluster.node in message["content"]["description"]


def test_an_outcome_that_cannot_be_published_holds_no_node(cluster):
    cluster.gate.faults.append(Fault("events:*", "deny"))
    assert cluster.scale_in().outcome == "clean"
    assert cluster.lines("Outcome not published")


def test_fifty_drains_make_one_message_in_which_users_text_stays_text():
    hostile = "``` <!channel> @here <https://example.com|click>\n" + "x" * 2000
    times = {"started_at": 0, "deadline": 1, "ceiling": 1, "released_at": 1}
    drain = Drain(instance_id="i-1", group="g", outcome=Outcome.TIMED_OUT, reason=hostile, **times)

    content = chat_message("prod", [drain] * 50)["content"]

    assert content["title"].endswith("50 timed-out")
    assert content["description"].count("```") == 2
    assert not set("<>@") & set(content["description"])
    assert len(content["description"]) < 8000


def test_a_metric_line_is_written_in_one_piece_so_that_no_log_line_can_split_it(monkeypatch):
    log, pieces = Telemetry("prod"), []
    monkeypatch.setattr("sys.stdout", SimpleNamespace(write=pieces.append))

    log.count("Errors")
    log.flush()

    (line,) = pieces
    assert line.endswith("\n")
    assert json.loads(line)["Errors"] == [1]
