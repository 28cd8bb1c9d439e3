"""Makes the queues, table, rules and role of template.yaml in moto, so the two cannot drift."""

import json
import uuid
from collections.abc import Mapping
from typing import Any
from xml.sax.saxutils import escape

from werkzeug import Request, Response

from lastcall.clock import Clock, format_time
from lastcall_sandbox.aws.account import ACCOUNT, REGION
from lastcall_sandbox.aws.cloud import Cloud
from lastcall_sandbox.aws.iam import Role
from lastcall_sandbox.aws.template import Template, source
from lastcall_sandbox.errors import SandboxError


class Stack:
    def __init__(
        self, cloud: Cloud, clock: Clock, name: str, parameters: Mapping[str, str]
    ) -> None:
        self.name = name
        self._cloud = cloud
        self._clock = clock
        self.template = template = Template(parameters)
        for logical, kind in (("Logs", "logs"), ("Role", "iam"), ("Function", "lambda")):
            self._name(logical, f"{name}-{logical}", f"arn:aws:{kind}:{REGION}:{ACCOUNT}:{logical}")

        queues = template.names("AWS::SQS::Queue")
        resources = source()["Resources"]
        for each in sorted(queues, key=lambda q: "RedrivePolicy" in resources[q]["Properties"]):
            self._make_queue(each)
        for each in template.names("AWS::DynamoDB::Table"):
            self._make_table(each)
        rules = [self._make_rule(each) for each in template.names("AWS::Events::Rule")]
        self._scheduled = [rule for rule in rules if "ScheduleExpression" in rule]

        self.role = Role(cloud, template.properties("Role"))
        self.function = template.properties("Function")
        self.variables: dict[str, str] = self.function["Environment"]["Variables"]
        self.queue_url: str = template.values["Queue"]
        self.visibility_timeout: int = template.properties("Queue")["VisibilityTimeout"]
        entries = [template.properties(each) for each in template.names("AWS::EKS::AccessEntry")]
        self.kubernetes_groups: list[str] | None = (
            entries[0]["KubernetesGroups"] if entries else None
        )

        cloud.gate.stand_ins["cloudformation:DescribeStacks"] = self._describe

    @property
    def tick_interval(self) -> float:
        match [rule["ScheduleExpression"] for rule in self._scheduled]:
            case ["rate(1 minute)"]:
                return 60.0
            case other:
                raise SandboxError(f"The sandbox cannot run the schedules {other}")

    def tick(self) -> None:
        """moto runs no schedules."""
        event = self.event("aws.events", "Scheduled Event", {})
        for target in (target for rule in self._scheduled for target in rule["Targets"]):
            queue = target["Arn"].rpartition(":")[2]
            group = target["SqsParameters"]["MessageGroupId"]
            with self._cloud.lock:
                self._cloud.backend("sqs").send_message(queue, json.dumps(event), group_id=group)

    def publish(self, event: Mapping[str, Any]) -> None:
        """Puts an event on the default bus, where the rules pick it up or do not."""
        entry = {
            "Source": event["source"],
            "DetailType": event["detail-type"],
            "Detail": json.dumps(event["detail"]),
            "Time": self._clock.now(),
        }
        with self._cloud.lock:
            self._cloud.backend("events").put_events([entry])

    def event(self, source: str, kind: str, detail: Mapping[str, Any]) -> dict[str, Any]:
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

    def _describe(self, request: Request) -> Response:
        """The CloudFormation API's DescribeStacks."""
        name = request.form.get("StackName")
        if name != self.name or f"/{REGION}/" not in request.headers["Authorization"]:
            text = escape(f"Stack with id {name} does not exist")
            error = f"<Error><Code>ValidationError</Code><Message>{text}</Message></Error>"
            return Response(f"<ErrorResponse>{error}</ErrorResponse>", 400)

        def members(kind: str, values: Mapping[str, str]) -> str:
            pairs = (
                f"<member><{kind}Key>{key}</{kind}Key>"
                f"<{kind}Value>{escape(value)}</{kind}Value></member>"
                for key, value in values.items()
            )
            return f"<{kind}s>{''.join(pairs)}</{kind}s>"

        outputs = self.template.evaluate(source()["Outputs"])
        stack = (
            f"<StackName>{name}</StackName><StackStatus>CREATE_COMPLETE</StackStatus>"
            + members("Parameter", self.template.parameters)
            + members("Output", {key: each["Value"] for key, each in outputs.items()})
        )
        result = f"<Stacks><member>{stack}</member></Stacks>"
        result = f"<DescribeStacksResult>{result}</DescribeStacksResult>"
        return Response(f"<DescribeStacksResponse>{result}</DescribeStacksResponse>")

    def _name(self, logical: str, ref: str, arn: str) -> None:
        self.template.values |= {logical: ref, f"{logical}.Arn": arn}

    def _make_queue(self, logical: str) -> None:
        properties = self.template.properties(logical)
        name = f"{self.name}-{logical}" + (".fifo" if properties.get("FifoQueue") else "")
        attributes = {key: json.dumps(value) for key, value in properties.items()}
        made = self._cloud.client("sqs").create_queue(QueueName=name, Attributes=attributes)
        self._name(logical, made["QueueUrl"], f"arn:aws:sqs:{REGION}:{ACCOUNT}:{name}")

    def _make_table(self, logical: str) -> None:
        dynamodb, name = self._cloud.client("dynamodb"), f"{self.name}-{logical}"
        properties = self.template.properties(logical)
        expiry = properties.pop("TimeToLiveSpecification")
        made = dynamodb.create_table(TableName=name, **properties)
        dynamodb.update_time_to_live(TableName=name, TimeToLiveSpecification=expiry)
        self._name(logical, name, made["TableDescription"]["TableArn"])

    def _make_rule(self, logical: str) -> dict[str, Any]:
        events, name = self._cloud.client("events"), f"{self.name}-{logical}"
        rule = self.template.properties(logical)
        state = rule.get("State", "ENABLED")
        if "EventPattern" in rule:
            when = {"EventPattern": json.dumps(rule["EventPattern"])}
        else:
            when = {"ScheduleExpression": rule["ScheduleExpression"]}
        self._name(logical, name, events.put_rule(Name=name, State=state, **when)["RuleArn"])
        # moto would give every event to a scheduled rule's targets, and ignores a rule's state.
        if "EventPattern" in rule and state == "ENABLED":
            events.put_targets(Rule=name, Targets=rule["Targets"])
        return rule
