"""Alarms' metrics, and published outcomes."""

import json

from tests.support.scenes.stack_signals import published
from tests.support.webhook import eviction_webhook

TOPIC = "arn:aws:sns:eu-west-1:123456789012:drains"


def test_a_webhooks_escape_codes_reach_no_event_and_no_chat(make_cluster):
    cluster = make_cluster(outcome_topic_arn=TOPIC, max_hold="20s", at_deadline="abandon")
    cluster.cloud.client("sns").create_topic(Name="drains")
    app = cluster.apps.deployment("app", on=cluster.node)
    with eviction_webhook(cluster, app.first, 400, "no \x1b[2J\x07 \u202e"):
        cluster.scale_in()

    (message,) = cluster.interceptor.by_function("sns:Publish")
    for said in (
        " ".join(event["message"] for event in cluster.events_about(cluster.node)),
        " ".join(event["message"] for event in cluster.events_about(app.first.name)),
        published(cluster, "Finished")[0]["reason"],
        json.loads(message.params["Message"])["content"]["description"],
    ):
        assert r"no \x1b[2J\x07 \u202e" in said
