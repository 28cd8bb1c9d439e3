"""Decides the function's calls by the role in template.yaml, as IAM would."""

import json
from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Any

from lastcall_sandbox.aws.account import ACCOUNT, REGION
from lastcall_sandbox.aws.cloud import Cloud
from lastcall_sandbox.aws.gate import Call
from lastcall_sandbox.errors import SandboxError


class Role:
    def __init__(self, cloud: Cloud, properties: Mapping[str, Any]) -> None:
        self._cloud = cloud
        documents = [policy["PolicyDocument"] for policy in properties["Policies"]]
        self.statements: list[dict[str, Any]] = [
            statement
            for each in documents
            for statement in (json.loads(each) if isinstance(each, str) else each)["Statement"]
        ]

    def allows(self, call: Call) -> bool:
        resource, keys = self._resource(call)
        return any(
            each["Effect"] == "Allow"
            and call.action in as_list(each["Action"])
            and any(fnmatchcase(resource, pattern) for pattern in as_list(each["Resource"]))
            and _meets(each.get("Condition", {}), keys)
            for each in self.statements
        )

    def _resource(self, call: Call) -> tuple[str, dict[str, str]]:
        """The call's resource, and its condition keys."""
        service, _, action = call.action.partition(":")
        params, arn = call.params, f"arn:aws:{service}:{REGION}:{ACCOUNT}"
        if action == "DescribeNodegroup":
            return f"{arn}:nodegroup/{params['name']}/{params['nodegroupName']}/id", {}
        if service == "eks":
            return f"{arn}:cluster/{params.get('name')}", {}
        if action.startswith("Describe"):
            return "*", {}
        if service == "autoscaling":
            name = params["AutoScalingGroupName"]
            group = self._cloud.backend("autoscaling").autoscaling_groups.get(name)
            tags = {tag["Key"]: tag["Value"] for tag in group.tags} if group else {}
            keys = {f"aws:ResourceTag/{key}": value for key, value in tags.items()}
            return f"{arn}:autoScalingGroup:id:autoScalingGroupName/{name}", keys
        if service == "events":
            sources = {entry["Source"] for entry in params["Entries"]}
            return f"{arn}:event-bus/default", {"events:source": ",".join(sources)}
        if action == "BatchGetItem":
            (table,) = params["RequestItems"]
            return f"{arn}:table/{table}", {}
        for key, resource in (
            ("TableName", f"{arn}:table/{params.get('TableName')}"),
            ("QueueUrl", f"{arn}:{params.get('QueueUrl', '').rpartition('/')[2]}"),
            ("LoadBalancerName", f"{arn}:loadbalancer/{params.get('LoadBalancerName')}"),
            ("TopicArn", params.get("TopicArn", "")),
            ("TargetGroupArn", params.get("TargetGroupArn", "")),
        ):
            if key in params:
                return resource, {}
        return "*", {}


def as_list(value: str | list[str]) -> list[str]:
    return [value] if isinstance(value, str) else value


def _meets(conditions: Mapping[str, Mapping[str, str]], keys: Mapping[str, str]) -> bool:
    results = []
    for operator, tests in conditions.items():
        for key, wanted in tests.items():
            value = keys.get(key)
            if operator == "Null":
                results.append((value is None) == (wanted == "true"))
            elif operator == "StringEquals":
                results.append(value == wanted)
            else:
                raise SandboxError(f"The sandbox cannot evaluate the IAM operator {operator}")
    return all(results)
