"""Reads the AWS resources that make up an installation of lastcall, and invokes its function.

An event travels from an EventBridge rule, through an SQS queue and a Lambda trigger (an event
source mapping), to the function. Doctor inspects each of these.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from botocore.config import Config

from lastcall.aws.session import Aws, call, calling, items
from lastcall.clock import format_time, parse_time
from lastcall.errors import LastcallError, suppress_codes
from lastcall.type_aliases import Json

# Waits longer than the function's timeout plus a cold start, unlike the other clients.
_PATIENT = Config(connect_timeout=5, read_timeout=50, retries={"total_max_attempts": 1})


class FunctionFailedError(LastcallError):
    """The Lambda function was invoked, but it raised an error or timed out."""


@dataclass(frozen=True)
class Rule:
    """An EventBridge rule that sends events to lastcall's queue."""

    name: str
    arn: str
    enabled: bool
    pattern: str | None
    schedule: str | None
    target: Json  # The rule's target that is the queue.


@dataclass(frozen=True)
class Queue:
    """The attributes of lastcall's SQS queue that decide whether it accepts an event."""

    arn: str
    statements: list[Json]  # From the queue's access policy.
    deduplicates_by_content: bool


def invoke(aws: Aws, function: str, request: object) -> object:
    """Invokes a Lambda function and waits. Returns its reply, or None if that is not JSON."""
    with calling("lambda:InvokeFunction"):
        client = aws.session.client("lambda", config=_PATIENT)
        reply = client.invoke(FunctionName=function, Payload=json.dumps(request))
        payload = reply["Payload"].read()
    try:
        answer = json.loads(payload)
    except ValueError:
        answer = None
    if failure := reply.get("FunctionError"):
        cause = answer.get("errorMessage") if isinstance(answer, dict) else None
        raise FunctionFailedError(cause or failure)
    return answer


def read_function(aws: Aws, name: str) -> Any:
    """Returns a Lambda function's configuration, or None if there is no function of that name."""
    if re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
        with suppress_codes("ResourceNotFoundException"):
            return call(aws, "lambda:GetFunctionConfiguration", FunctionName=name)
    return None


def variables_of(function: Json) -> dict[str, str]:
    """Returns a Lambda function's environment variables. Raises if Lambda cannot decrypt them."""
    environment = function.get("Environment", {})
    if "Error" in environment:
        raise LastcallError(
            f"The environment variables of Lambda function {function['FunctionName']} cannot be "
            f"read: {environment['Error'].get('Message', '').rstrip('.')}."
        )
    return dict(environment.get("Variables", {}))


def deployed_at(aws: Aws, function: str) -> float:
    """Returns the time at which a Lambda function was last changed."""
    reply = call(aws, "lambda:GetFunctionConfiguration", FunctionName=function)
    return parse_time(reply.get("LastModified")) or 0.0


def reserved_concurrency(aws: Aws, function: str) -> int | None:
    """Returns a Lambda function's reserved concurrency, or None if it has no reservation."""
    reply = call(aws, "lambda:GetFunctionConcurrency", FunctionName=function)
    return reply.get("ReservedConcurrentExecutions")


def unreserved_concurrency(aws: Aws) -> int:
    """Returns the concurrency that the region's Lambda functions without a reservation share."""
    limits = call(aws, "lambda:GetAccountSettings")["AccountLimit"]
    return int(limits["UnreservedConcurrentExecutions"])


def triggers(aws: Aws, **filters: str) -> list[Json]:
    """Returns the region's Lambda event source mappings, or only those that match the filters."""
    return list(items(aws, "lambda:ListEventSourceMappings", "EventSourceMappings", **filters))


def read_queue(aws: Aws, url: str) -> Queue:
    """Reads an SQS queue's ARN, access policy and deduplication setting."""
    reply = call(aws, "sqs:GetQueueAttributes", QueueUrl=url, AttributeNames=["All"])
    attributes = reply["Attributes"]
    statements = json.loads(attributes.get("Policy") or "{}").get("Statement", [])
    return Queue(
        attributes["QueueArn"],
        statements if isinstance(statements, list) else [statements],
        attributes.get("ContentBasedDeduplication") == "true",
    )


def rules_to(aws: Aws, queue_arn: str) -> Iterator[Rule]:
    """Yields the EventBridge rules that have the SQS queue as a target."""
    for name in items(aws, "events:ListRuleNamesByTarget", "RuleNames", TargetArn=queue_arn):
        rule = call(aws, "events:DescribeRule", Name=name)
        for target in call(aws, "events:ListTargetsByRule", Rule=name)["Targets"]:
            if target["Arn"] == queue_arn:
                yield Rule(
                    name=name,
                    arn=rule["Arn"],
                    enabled=rule["State"].startswith("ENABLED"),
                    pattern=rule.get("EventPattern"),
                    schedule=rule.get("ScheduleExpression"),
                    target=target,
                )


def matches(aws: Aws, rule: Rule, source: str, detail_type: str, detail: Json) -> bool:
    """Asks EventBridge whether a sample event matches a rule's pattern. No event is sent."""
    if not rule.pattern:
        return False
    region, account = rule.arn.split(":")[3:5]
    event = {
        "id": "1",
        "account": account,
        "region": region,
        "time": format_time(0),
        "resources": [],
        "source": source,
        "detail-type": detail_type,
        "detail": detail,
    }
    reply = call(aws, "events:TestEventPattern", EventPattern=rule.pattern, Event=json.dumps(event))
    return bool(reply["Result"])


def recent_ticks(aws: Aws, cluster: str, seconds: float) -> int:
    """Returns how many of its once-a-minute events (ticks) the function counted in `seconds`."""
    now = datetime.now(UTC)
    reply = call(
        aws,
        "cloudwatch:GetMetricStatistics",
        Namespace="lastcall",
        MetricName="Ticks",
        Dimensions=[{"Name": "cluster", "Value": cluster}],
        StartTime=now - timedelta(seconds=seconds),
        EndTime=now + timedelta(minutes=1),
        Period=60,
        Statistics=["Sum"],
    )
    return int(sum(point["Sum"] for point in reply["Datapoints"]))
