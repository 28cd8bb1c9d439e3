"""SNS: messages to a topic."""

import json
from collections.abc import Mapping
from typing import TYPE_CHECKING

from lastcall.aws.session import Aws, calling

if TYPE_CHECKING:
    from mypy_boto3_sns import SNSClient


def publish(aws: Aws, topic: str, message: Mapping[str, object]) -> None:
    client: SNSClient = aws.client("sns")
    with calling("sns:Publish"):
        client.publish(TopicArn=topic, Message=json.dumps(message))
