"""EventBridge and SNS: where outcomes are published."""

import json
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from lastcall.aws.session import Aws, calling
from lastcall.errors import ApiError

if TYPE_CHECKING:
    from mypy_boto3_events import EventBridgeClient
    from mypy_boto3_sns import SNSClient

MAX_EVENTS = 10


def put_events(aws: Aws, kind: str, details: Sequence[Mapping[str, object]]) -> None:
    client: EventBridgeClient = aws.client("events")
    with calling("events:PutEvents"):
        reply = client.put_events(
            Entries=[
                {"Source": "lastcall", "DetailType": kind, "Detail": json.dumps(detail)}
                for detail in details
            ]
        )
    for entry in reply["Entries"]:
        if "ErrorCode" in entry:
            raise ApiError("events:PutEvents", entry.get("ErrorMessage", ""), entry["ErrorCode"])


def publish(aws: Aws, topic: str, message: Mapping[str, object]) -> None:
    client: SNSClient = aws.client("sns")
    with calling("sns:Publish"):
        client.publish(TopicArn=topic, Message=json.dumps(message))
