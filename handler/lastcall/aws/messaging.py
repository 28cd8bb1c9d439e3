"""SQS, EventBridge and SNS: the messages that lastcall sends."""

import json
import uuid
from collections.abc import Sequence

from lastcall.aws.session import Aws, call
from lastcall.errors import ApiError
from lastcall.events import Command, HintsLeft, WakeUp
from lastcall.messages import write_message
from lastcall.settings import Settings
from lastcall.type_aliases import Json

MAX_EVENTS = 10  # In one call to EventBridge.


def send(
    aws: Aws, settings: Settings, event: WakeUp | Command | HintsLeft, deduplication_id: str = ""
) -> None:
    """Queues an event for the function. A cluster has one message group, so passes take turns."""
    call(
        aws,
        "sqs:SendMessage",
        QueueUrl=settings.queue_url,
        MessageBody=write_message(event),
        MessageGroupId=settings.cluster_name,
        # Without an id, the queue would drop a body that it saw in the last 5 minutes.
        MessageDeduplicationId=deduplication_id or uuid.uuid4().hex,
    )


def put_events(aws: Aws, kind: str, details: Sequence[Json]) -> None:
    """Puts events on EventBridge's default bus. Raises ApiError if any of them is refused."""
    entries = [
        {"Source": "lastcall", "DetailType": kind, "Detail": json.dumps(detail)}
        for detail in details
    ]
    for entry in call(aws, "events:PutEvents", Entries=entries)["Entries"]:
        if "ErrorCode" in entry:
            raise ApiError("events:PutEvents", entry.get("ErrorMessage", ""), entry["ErrorCode"])


def publish(aws: Aws, topic: str, message: Json) -> None:
    """Publishes a message to an SNS topic, as JSON."""
    call(aws, "sns:Publish", TopicArn=topic, Message=json.dumps(message))
