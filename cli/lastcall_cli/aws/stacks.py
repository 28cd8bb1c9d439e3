"""CloudFormation: the deployed stack, from which commands take their settings."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from lastcall.aws.session import Aws, calling
from lastcall.errors import ApiError, LastcallError
from lastcall.settings import Settings, load_settings, parameter, variable

if TYPE_CHECKING:
    from mypy_boto3_cloudformation import CloudFormationClient


_OUTPUTS = {"QueueUrl", "TableName", "FunctionName"}


class NoStackError(LastcallError):
    """CloudFormation knows no stack of that name."""


@dataclass(frozen=True)
class DeployedStack:
    name: str
    settings: Settings
    parameters: dict[str, str]
    outputs: dict[str, str]
    is_stack: bool = True  # False: it was found by its function, whose name it has.


def read_stack(aws: Aws, name: str) -> DeployedStack:
    stack = _describe(aws, name)
    if stack is None:
        raise NoStackError(
            f"There is no stack {name!r} in {aws.session.region_name}. "
            "Name yours with --stack, and check --region and --profile."
        )
    parameters, outputs = _values(stack, "Parameter"), _values(stack, "Output")
    if not outputs.keys() >= _OUTPUTS:
        raise LastcallError(
            f"Stack {name!r} ({stack['StackStatus']}) is not a finished lastcall stack. "
            "Wait for its deploy, or name another with --stack."
        )
    values = parameters | outputs
    variables = {
        variable(field): values.get(parameter(field), "") for field in Settings.model_fields
    }
    return DeployedStack(name, load_settings(variables), parameters, outputs)


def stack_status(aws: Aws, name: str) -> str | None:
    stack = _describe(aws, name)
    return None if stack is None else str(stack["StackStatus"])


def list_stacks(aws: Aws) -> list[tuple[str, str, str]]:
    """The cluster, the name and the function of each stack that is lastcall's."""
    client: CloudFormationClient = aws.client("cloudformation")
    with calling("cloudformation:DescribeStacks"):
        pages = client.get_paginator("describe_stacks").paginate()
        stacks = [stack for page in pages for stack in page["Stacks"]]
    return [
        (parameters["ClusterName"], stack["StackName"], outputs["FunctionName"])
        for stack in stacks
        if {"ClusterName", "HookName"} <= (parameters := _values(stack, "Parameter")).keys()
        and (outputs := _values(stack, "Output")).keys() >= _OUTPUTS
    ]


def _describe(aws: Aws, name: str) -> Mapping[str, Any] | None:
    try:
        with calling("cloudformation:DescribeStacks"):
            client: CloudFormationClient = aws.client("cloudformation")
            return client.describe_stacks(StackName=name)["Stacks"][0]
    except ApiError as error:
        if error.code != "ValidationError":
            raise
        return None


def _values(stack: Mapping[str, Any], kind: str) -> dict[str, str]:
    return {pair[f"{kind}Key"]: pair.get(f"{kind}Value", "") for pair in stack.get(f"{kind}s", [])}
