"""Alarms' metrics, and published outcomes."""

import json

import pytest

from lastcall_sandbox.aws.interceptor import Fault
from lastcall_sandbox.aws.template import source
from tests.support.scenes.stack_signals import published

TOPIC = "arn:aws:sns:eu-west-1:123456789012:drains"


def watched_metrics(cluster):
    for name, resource in source()["Resources"].items():
        if name in cluster.stack.template.names("AWS::CloudWatch::Alarm"):
            alarm = resource["Properties"]
            queries = [query["MetricStat"]["Metric"] for query in alarm.get("Metrics", [])[1:]]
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

    cluster.add_group("bare", hook_timeout=None)
    cluster.interceptor.faults.append(Fault("ec2:*", "deny"))
    cluster.finish()
    # BlockedAlarm has a test of its own.
    assert alarms_with_data(cluster) == {name for name, _ in watched_metrics(cluster)} - {
        "BlockedAlarm"
    }
    assert {name for metric in emitted_metrics(cluster) for name, _ in metric[1:]} == {
        "cluster",
        "outcome",
    }


def test_the_gates_alarm_watches_a_metric_that_a_missing_webhook_emits(make_cluster):
    cluster = make_cluster(gate="true")
    cluster.tick()
    assert "GateNotReachedAlarm" not in alarms_with_data(cluster)

    cluster.webhook.turn_off()
    cluster.tick()

    assert "GateNotReachedAlarm" in alarms_with_data(cluster)


@pytest.mark.slow
def test_a_budget_that_blocks_for_fifteen_minutes_is_told_once_and_alarms(make_cluster, lastcall):
    cluster = make_cluster(outcome_topic_arn=TOPIC)
    cluster.cloud.client("sns").create_topic(Name="drains")
    cluster.apps.service(cluster.apps.statefulset("db", on=cluster.node))
    cart = cluster.apps.deployment("cart", 3, on=cluster.node, spec={"hostNetwork": True})
    cluster.apps.budget(cart, max_unavailable=0)
    cluster.begin()
    cluster.run_for("14m")
    assert "BlockedAlarm" not in alarms_with_data(cluster)
    assert published(cluster, "Blocked") == []

    cluster.run_for("4m")

    assert "BlockedAlarm" in alarms_with_data(cluster)
    (started,) = published(cluster, "Started")
    (blocked,) = published(cluster, "Blocked")
    assert started["node"] == cluster.node
    assert blocked["node"] == cluster.node
    assert [blocker["subject"] for blocker in blocked["blockers"]] == [
        f"budget {cluster.apps.namespace}/cart"
    ]
    (message,) = cluster.interceptor.by_function("sns:Publish")
    chat = json.loads(message.params["Message"])["content"]
    assert "Blocked for 15m" in chat["title"]
    assert "The disruption budget cart" in chat["description"]
    assert "- last-replica: " in chat["description"]
    assert cluster.function.metrics[-1]["OpenDrains"] == [1]
    assert 17 * 60 <= cluster.function.metrics[-1]["OldestDrainSeconds"][0] <= 18 * 60 + 5
    reasons = [event["reason"] for event in cluster.events_about(cluster.node)]
    assert reasons.count("EvictionRefused") == 1
    assert reasons.count("Blocked") == 1
    for life in cart.lives:
        assert [event["reason"] for event in cluster.events_about(life.name)] == ["EvictionRefused"]
    assert lastcall("status").out.count("The disruption budget cart") == 1


def test_a_group_without_a_hook_is_counted_until_it_has_one_or_is_off(make_cluster, lastcall):
    cluster = make_cluster(head_start="0s")
    for name in ("bare", "exempt"):
        cluster.add_group(name, hook_timeout=None)
    cluster.tick()
    assert cluster.metric("GroupsWithoutHook") == 2
    assert "Group bare has no hook lastcall" in lastcall("status").out

    cluster.groups.put_hook("bare", cluster.hook)
    cluster.groups.tag("exempt", "lastcall/mode", "off")
    cluster.tick()
    assert cluster.metric("GroupsWithoutHook") == 2
    assert "has no hook" not in lastcall("status").out


def test_an_outcome_is_published_to_eventbridge_and_the_topic(make_cluster):
    cluster = make_cluster(outcome_topic_arn=TOPIC)
    cluster.cloud.client("sns").create_topic(Name="drains")

    cluster.scale_in()

    (detail,) = published(cluster, "Finished")
    assert detail["cluster"] == cluster.name
    assert detail["node"] == cluster.node
    assert detail["outcome"] == "clean"
    (sent,) = cluster.interceptor.by_function("sns:Publish")
    message = json.loads(sent.params["Message"])
    assert sent.status == 200
    assert message["version"] == "1.0"
    assert message["source"] == "custom"
    assert cluster.node in message["content"]["description"]


def test_an_outcome_that_cannot_be_published_holds_no_node(cluster):
    cluster.interceptor.faults.append(Fault("events:*", "deny"))
    assert cluster.scale_in().outcome == "clean"
    assert cluster.lines("Outcome not published")
