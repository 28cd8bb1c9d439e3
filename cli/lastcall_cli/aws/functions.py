"""Lambda: what is deployed, how many may run at once, and a direct invocation."""

import json
import re
from collections.abc import Mapping
from typing import Any

from botocore.config import Config

from lastcall.aws.session import Aws, calling
from lastcall.errors import ApiError, LastcallError

# Longer than the function's timeout and a cold start, unlike the other clients' few seconds.
_PATIENT = Config(connect_timeout=5, read_timeout=50, retries={"total_max_attempts": 1})


class FunctionFailedError(LastcallError):
    """The function was started, and raised or ran out of time."""


def invoke(aws: Aws, function: str, request: object) -> object:
    with calling("lambda:InvokeFunction"):
        client = aws.session.client("lambda", config=_PATIENT)
        reply = client.invoke(FunctionName=function, Payload=json.dumps(request))
        data = reply["Payload"].read()
    try:
        answer = json.loads(data)
    except ValueError:
        answer = None
    if reply.get("FunctionError"):
        cause = answer.get("errorMessage") if isinstance(answer, dict) else None
        raise FunctionFailedError(cause or reply["FunctionError"])
    return answer


def read_function(aws: Aws, name: str) -> Mapping[str, Any] | None:
    """The function's configuration, or None if there is no function of that name."""
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
        return None
    try:
        with calling("lambda:GetFunctionConfiguration"):
            return dict(aws.client("lambda").get_function_configuration(FunctionName=name))
    except ApiError as error:
        if error.code != "ResourceNotFoundException":
            raise
        return None


def fifo_consumers(aws: Aws) -> list[tuple[str, str]]:
    """The name of each function that a FIFO queue triggers, and that of the queue."""
    with calling("lambda:ListEventSourceMappings"):
        pages = aws.client("lambda").get_paginator("list_event_source_mappings").paginate()
        mappings = [mapping for page in pages for mapping in page["EventSourceMappings"]]
    return [
        (mapping["FunctionArn"].split(":")[6], source.rpartition(":")[2])
        for mapping in mappings
        if (source := mapping.get("EventSourceArn", "")).endswith(".fifo")
    ]


def reserved_concurrency(aws: Aws, function: str) -> int | None:
    with calling("lambda:GetFunctionConcurrency"):
        reply = aws.client("lambda").get_function_concurrency(FunctionName=function)
    reserved: int | None = reply.get("ReservedConcurrentExecutions")
    return reserved


def unreserved_concurrency(aws: Aws) -> int:
    """How many invocations the region's functions that have no reservation may run together."""
    with calling("lambda:GetAccountSettings"):
        limits = aws.client("lambda").get_account_settings()["AccountLimit"]
    return int(limits["UnreservedConcurrentExecutions"])
