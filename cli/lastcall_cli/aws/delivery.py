"""Reads each link of an event's way: EventBridge's rules, the queue, and Lambda's trigger."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from lastcall.aws.session import Aws, calling
from lastcall.clock import format_time, parse_time


@dataclass(frozen=True)
class Rule:
    name: str
    arn: str
    enabled: bool
    pattern: str | None
    schedule: str | None
    target: Mapping[str, Any]  # The one that is the queue.


@dataclass(frozen=True)
class Queue:
    arn: str
    statements: list[dict[str, Any]]
    deduplicates_by_content: bool


@dataclass(frozen=True)
class Trigger:
    uuid: str
    state: str
    filters: bool


def read_queue(aws: Aws, url: str) -> Queue:
    with calling("sqs:GetQueueAttributes"):
        reply = aws.client("sqs").get_queue_attributes(QueueUrl=url, AttributeNames=["All"])
    attributes = reply["Attributes"]
    statements = json.loads(attributes.get("Policy") or "{}").get("Statement", [])
    return Queue(
        attributes["QueueArn"],
        statements if isinstance(statements, list) else [statements],
        attributes.get("ContentBasedDeduplication") == "true",
    )


def rules_to(aws: Aws, queue_arn: str) -> list[Rule]:
    client, rules = aws.client("events"), []
    with calling("events:ListRuleNamesByTarget"):
        pages = client.get_paginator("list_rule_names_by_target").paginate(TargetArn=queue_arn)
        names = [name for page in pages for name in page["RuleNames"]]
    for name in names:
        with calling("events:DescribeRule"):
            rule = client.describe_rule(Name=name)
        with calling("events:ListTargetsByRule"):
            targets = client.list_targets_by_rule(Rule=name)["Targets"]
        enabled = rule["State"].startswith("ENABLED")
        when = rule.get("EventPattern"), rule.get("ScheduleExpression")
        rules += [
            Rule(name, rule["Arn"], enabled, *when, target)
            for target in targets
            if target["Arn"] == queue_arn
        ]
    return rules


def matches(aws: Aws, rule: Rule, source: str, kind: str, detail: Mapping[str, str]) -> bool:
    """Whether the event matches the pattern. EventBridge judges that, and sends nothing."""
    if not rule.pattern:
        return False
    _, _, _, region, account, _ = rule.arn.split(":", 5)
    event = {"id": "1", "account": account, "region": region, "time": format_time(0)}
    about = {"resources": [], "source": source, "detail-type": kind, "detail": detail}
    with calling("events:TestEventPattern"):
        reply = aws.client("events").test_event_pattern(
            EventPattern=rule.pattern, Event=json.dumps(event | about)
        )
    return bool(reply["Result"])


def triggers(aws: Aws, function: str, queue_arn: str) -> list[Trigger]:
    with calling("lambda:ListEventSourceMappings"):
        reply = aws.client("lambda").list_event_source_mappings(
            FunctionName=function, EventSourceArn=queue_arn
        )
    return [
        Trigger(
            mapping["UUID"],
            mapping["State"],
            bool(mapping.get("FilterCriteria", {}).get("Filters")),
        )
        for mapping in reply["EventSourceMappings"]
    ]


def deployed_at(aws: Aws, function: str) -> float:
    with calling("lambda:GetFunctionConfiguration"):
        reply = aws.client("lambda").get_function_configuration(FunctionName=function)
    return parse_time(reply.get("LastModified")) or 0.0


def ticks_between(aws: Aws, cluster: str, start: float, end: float) -> int:
    with calling("cloudwatch:GetMetricStatistics"):
        reply = aws.client("cloudwatch").get_metric_statistics(
            Namespace="lastcall",
            MetricName="Ticks",
            Dimensions=[{"Name": "cluster", "Value": cluster}],
            StartTime=datetime.fromtimestamp(start, UTC),
            EndTime=datetime.fromtimestamp(end, UTC),
            Period=60,
            Statistics=["Sum"],
        )
    return round(sum(point["Sum"] for point in reply["Datapoints"]))
