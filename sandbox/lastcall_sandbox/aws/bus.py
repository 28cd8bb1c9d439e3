"""Simulates EventBridge's default bus. moto ignores a rule's state and a queue's policy."""

import json
import uuid
from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Any

from moto.events.models import EventPattern, Rule
from moto.sqs.models import sqs_backends
from werkzeug import Request, Response

from lastcall.clock import Clock, format_time
from lastcall_sandbox.aws.account import ACCOUNT, REGION
from lastcall_sandbox.aws.cloud import Cloud
from lastcall_sandbox.aws.iam import as_list

TICK = 60.0


class Bus:
    """Delivers events to the SQS targets of moto's rules, if the queue's policy allows it."""

    def __init__(self, cloud: Cloud, clock: Clock) -> None:
        self._cloud = cloud
        self._clock = clock
        Rule.send_to_targets = _offer  # type: ignore[method-assign,assignment]
        cloud.interceptor.stand_ins["events:TestEventPattern"] = _test_pattern

    @property
    def tick_interval(self) -> float:
        return TICK

    def tick(self) -> None:
        """Fires the rules that are scheduled once a minute, because moto runs no schedules."""
        event = self.event("aws.events", "Scheduled Event", {})
        with self._cloud.lock:
            for rule in self._cloud.backend("events").event_buses["default"].rules.values():
                if rule.scheduled_expression == "rate(1 minute)":
                    _deliver(rule, event)

    def publish(self, event: Mapping[str, Any]) -> None:
        """Puts an event on the default bus, which delivers it for each rule that matches."""
        entry = {
            "Source": event["source"],
            "DetailType": event["detail-type"],
            "Detail": json.dumps(event["detail"]),
            "Time": self._clock.now(),
        }
        with self._cloud.lock:
            self._cloud.backend("events").put_events([entry])

    def event(self, source: str, kind: str, detail: Mapping[str, Any]) -> dict[str, Any]:
        """Returns an EventBridge event with the sandbox's account, region and time."""
        return {
            "version": "0",
            "id": str(uuid.uuid4()),
            "source": source,
            "detail-type": kind,
            "account": ACCOUNT,
            "time": format_time(self._clock.now()),
            "region": REGION,
            "resources": [],
            "detail": dict(detail),
        }


def _offer(rule: Any, event: dict[str, Any], transform_input: bool = True) -> None:
    if rule.event_pattern.dump() and rule.event_pattern.matches_event(event):
        _deliver(rule, event)


def _deliver(rule: Any, event: dict[str, Any]) -> None:
    if not rule.state.startswith("ENABLED"):
        return
    for target in rule.targets:
        group = target.get("SqsParameters", {}).get("MessageGroupId")
        dead_letters = target.get("DeadLetterConfig", {}).get("Arn", "")
        if _may_send(rule.arn, target["Arn"]):
            rule._send_to_sqs_queue(target["Arn"].rpartition(":")[2], event, group)
        elif _may_send(rule.arn, dead_letters):
            rule._send_to_sqs_queue(dead_letters.rpartition(":")[2], event)


def _may_send(rule_arn: str, queue_arn: str) -> bool:
    queue = sqs_backends[ACCOUNT][REGION].queues.get(queue_arn.rpartition(":")[2])
    statements = json.loads((queue and queue.policy) or "{}").get("Statement", [])
    return any(
        (statement["Effect"], statement["Principal"])
        == ("Allow", {"Service": "events.amazonaws.com"})
        and "sqs:SendMessage" in as_list(statement["Action"])
        and fnmatchcase(rule_arn, source)
        for statement in statements
        for tests in statement.get("Condition", {"": {}}).values()
        for source in as_list(tests.get("aws:SourceArn", "*"))
    )


def _test_pattern(request: Request) -> Response:
    params = json.loads(request.data)
    matches = EventPattern.load(params["EventPattern"]).matches_event(json.loads(params["Event"]))
    return Response(json.dumps({"Result": matches}))
