"""Calls AWS by the name of the IAM action, so that a denial always names the action to allow.

This suits every API whose actions are named like its boto3 client and operations.
"""

from typing import Any

from botocore import xform_name

from lastcall.aws.session import Aws, calling


def call(aws: Aws, action: str, **arguments: object) -> Any:
    """Makes the AWS call named by an IAM action, such as `sqs:GetQueueUrl`. Returns the reply."""
    service, operation = action.split(":")
    with calling(action):
        return getattr(aws.client(service), xform_name(operation))(**arguments)


def list_all(aws: Aws, action: str, key: str, **arguments: object) -> list[Any]:
    """Makes a paginated AWS call, and returns the items that all of its pages have under `key`."""
    service, operation = action.split(":")
    with calling(action):
        pages = aws.client(service).get_paginator(xform_name(operation)).paginate(**arguments)
        return [item for page in pages for item in page[key]]
