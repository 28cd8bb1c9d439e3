"""Allows or denies each call of a function by its role's policies, as IAM would."""

import json
from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Any

from lastcall_sandbox.aws.account import ACCOUNT, REGION
from lastcall_sandbox.aws.cloud import Cloud
from lastcall_sandbox.aws.interceptor import Call
from lastcall_sandbox.errors import SandboxError


class Role:
    """The inline policies of an IAM role."""

    def __init__(self, cloud: Cloud, properties: Mapping[str, Any]) -> None:
        self._cloud = cloud
        documents = [policy["PolicyDocument"] for policy in properties["Policies"]]
        self.statements: list[dict[str, Any]] = [
            statement
            for document in documents
            for statement in (json.loads(document) if isinstance(document, str) else document)[
                "Statement"
            ]
        ]

    @property
    def granted(self) -> set[str]:
        """The actions that any statement allows."""
        allowing = (statement for statement in self.statements if statement["Effect"] == "Allow")
        return {action for statement in allowing for action in as_list(statement["Action"])}

    def allows(self, call: Call) -> bool:
        return self.permits(call.action, *self._resource(call))

    def permits(self, action: str, resource: str, keys: Mapping[str, str]) -> bool:
        """Whether a statement allows the action, and none denies it."""
        effects = {
            statement["Effect"]
            for statement in self.statements
            if any(fnmatchcase(action, pattern) for pattern in as_list(statement["Action"]))
            and any(fnmatchcase(resource, pattern) for pattern in as_list(statement["Resource"]))
            and meets(statement.get("Condition", {}), keys)
        }
        return effects == {"Allow"}

    def _resource(self, call: Call) -> tuple[str, dict[str, str]]:
        """Returns the ARN of the call's resource, and its condition keys."""
        service, _, action = call.action.partition(":")
        params = call.params
        arn = f"arn:aws:{service}:{REGION}:{ACCOUNT}"
        if action == "DescribeNodegroup":
            return f"{arn}:nodegroup/{params['name']}/{params['nodegroupName']}/id", {}
        if service == "eks":
            return f"{arn}:cluster/{params.get('name')}", {}
        if action.startswith("Describe"):
            return "*", {}
        if service == "autoscaling":
            name = params.get("AutoScalingGroupName", "")
            group = self._cloud.backend("autoscaling").autoscaling_groups.get(name)
            tags = {tag["Key"]: tag["Value"] for tag in group.tags} if group else {}
            keys = {f"aws:ResourceTag/{key}": value for key, value in tags.items()}
            return f"{arn}:autoScalingGroup:id:autoScalingGroupName/{name}", keys
        if service == "events":
            sources = {entry["Source"] for entry in params["Entries"]}
            return f"{arn}:event-bus/default", {"events:source": ",".join(sources)}
        if service == "elasticloadbalancing":
            return self._balancer(params, arn)
        if service == "dynamodb":
            (table,) = params.get("RequestItems") or [params["TableName"]]
            keys = {"dynamodb:LeadingKeys": params["Item"]["pk"]["S"]} if "Item" in params else {}
            return f"{arn}:table/{table}", keys
        if "QueueUrl" in params:
            return f"{arn}:{params['QueueUrl'].rpartition('/')[2]}", {}
        return params.get("TopicArn", "*"), {}

    def _balancer(self, params: Mapping[str, Any], arn: str) -> tuple[str, dict[str, str]]:
        if name := params.get("LoadBalancerName"):
            resource = f"{arn}:loadbalancer/{name}"
            classic = self._cloud.backend("elb").load_balancers.get(name)
            tags = classic.tags if classic else {}
        else:
            resource = params["TargetGroupArn"]
            tags = self._cloud.backend("elbv2").tagging_service.get_tag_dict_for_resource(resource)
        return resource, {f"aws:ResourceTag/{key}": value for key, value in tags.items()}


def as_list(value: str | list[str]) -> list[str]:
    return [value] if isinstance(value, str) else value


def meets(conditions: Mapping[str, Mapping[str, Any]], keys: Mapping[str, str]) -> bool:
    """Whether a request with these condition keys meets a statement's Condition block."""
    results = []
    for operator, tests in conditions.items():
        for key, wanted in tests.items():
            value = keys.get(key)
            if operator == "Null":
                results.append((value is None) == (wanted == "true"))
            elif operator == "StringEquals":
                results.append(value in as_list(wanted))
            elif operator == "StringNotEquals":
                results.append(value not in as_list(wanted))
            elif operator == "ForAllValues:StringEquals":
                results.append(value is None or value in as_list(wanted))
            else:
                raise SandboxError(f"The sandbox cannot evaluate the IAM operator {operator}")
    return all(results)
