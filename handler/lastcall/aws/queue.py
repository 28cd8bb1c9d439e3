"""SQS: the one message group through which every pass is started."""

import uuid
from typing import TYPE_CHECKING

from lastcall.aws.session import Aws, calling
from lastcall.settings import Settings

if TYPE_CHECKING:
    from mypy_boto3_sqs import SQSClient


def send(aws: Aws, settings: Settings, body: str, deduplication_id: str = "") -> None:
    client: SQSClient = aws.client("sqs")
    with calling("sqs:SendMessage"):
        client.send_message(
            QueueUrl=settings.queue_url,
            MessageBody=body,
            MessageGroupId=settings.cluster_name,
            # Without it, the queue would drop a body that it saw in the last 5 minutes.
            MessageDeduplicationId=deduplication_id or uuid.uuid4().hex,
        )
