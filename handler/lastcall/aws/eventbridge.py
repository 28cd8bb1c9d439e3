"""EventBridge: events on the default bus."""

import json
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from lastcall.aws.session import Aws, calling
from lastcall.errors import ApiError

if TYPE_CHECKING:
    from mypy_boto3_events import EventBridgeClient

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
