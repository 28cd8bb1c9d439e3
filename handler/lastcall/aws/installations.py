"""Finds lastcall's installations by their functions, whatever deployed them."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from lastcall.aws.session import Aws, calling
from lastcall.aws.stacks import DeployedStack, read_stack, stacks_by_cluster
from lastcall.errors import DeniedError, LastcallError
from lastcall.settings import Settings, load_settings, parameter, variable

if TYPE_CHECKING:
    from mypy_boto3_lambda import LambdaClient

HANDLER = "lastcall.app.handler"


@dataclass(frozen=True)
class Installation:
    """Its settings are read apart, so that bad ones in one installation hide no other."""

    cluster: str
    name: str
    read: Callable[[], DeployedStack]


def list_installations(aws: Aws) -> list[Installation]:
    """The installations, by cluster. Without the right to list functions, only stacks."""
    try:
        client: LambdaClient = aws.client("lambda")
        with calling("lambda:ListFunctions"):
            pages = client.get_paginator("list_functions").paginate()
            functions = [function for page in pages for function in page["Functions"]]
        found = [
            _installation(function) for function in functions if function.get("Handler") == HANDLER
        ]
    except DeniedError as denial:
        try:
            stacks = stacks_by_cluster(aws)
        except DeniedError:
            raise denial from None
        if not stacks:
            raise  # One that Terraform made may well be there.
        found = [Installation(key, name, partial(read_stack, aws, name)) for key, name in stacks]
    return sorted(found, key=lambda installation: (installation.cluster, installation.name))


def find_installation(among: Iterable[Installation], cluster: str) -> Installation | None:
    found = [installation for installation in among if installation.cluster == cluster]
    if len(found) > 1:
        raise LastcallError(
            f"Cluster {cluster} has more than one installation, and they would fight over its "
            f"nodes: {', '.join(other.name for other in found)}. "
            "Remove one, or name one with --stack."
        )
    return next(iter(found), None)


def _installation(function: Mapping[str, Any]) -> Installation:
    name, environment = function["FunctionName"], function.get("Environment", {})
    variables = environment.get("Variables", {})

    def read() -> DeployedStack:
        if "Error" in environment:
            cause = environment["Error"].get("Message", "").rstrip(".")
            raise LastcallError(f"The settings of function {name} cannot be read: {cause}.")
        settings = load_settings(variables)
        outputs = {
            "FunctionName": name,
            "QueueUrl": settings.queue_url,
            "TableName": settings.table_name,
            "RoleArn": function["Role"],
            "LogGroupName": function.get("LoggingConfig", {}).get(
                "LogGroup", f"/aws/lambda/{name}"
            ),
        }
        given = {
            parameter(field): variables.get(variable(field), "") for field in Settings.model_fields
        }
        return DeployedStack(name, settings, given, outputs, is_stack=False)

    return Installation(variables.get(variable("cluster_name"), f"unknown ({name})"), name, read)
