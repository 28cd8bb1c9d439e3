"""Simulates Lambda's SQS trigger, for a FIFO queue with one message group."""

import json
from typing import Any

from lastcall.clock import Clock
from lastcall_sandbox.aws.cloud import Cloud
from lastcall_sandbox.aws.deployment import Deployment
from lastcall_sandbox.aws.functions import CrashError, Function
from lastcall_sandbox.timing import SandboxClock

_RECURSION_LIMIT = 16


class SqsTrigger:
    """Delivers the queue's messages to the function, one batch at a time."""

    def __init__(self, cloud: Cloud, clock: Clock, stack: Deployment, function: Function) -> None:
        self.crashes: list[CrashError] = []
        self.longest_chain = 0
        self.latency = 0.0  # From the queue to the function.
        self._cloud = cloud
        self._clock = clock
        self._stack = stack
        self._function = function
        self._name = stack.queue_url.rpartition("/")[2]
        self._failed: list[Any] = []
        self._blocked_until = 0.0
        self._chain = 0

    def deliver(self) -> bool:
        """Invokes the function on one batch. Returns False if no message can be received now."""
        batch = self.receive()
        if not batch:
            return False
        self._clock.sleep(self.latency)
        is_from_lastcall = all('"source": "lastcall"' in message.body for message in batch)
        self._chain = self._chain + 1 if is_from_lastcall else 1
        self.longest_chain = max(self.longest_chain, self._chain)
        try:
            if (
                self._chain > _RECURSION_LIMIT
                and self._stack.function.get("RecursiveLoop") != "Allow"
            ):
                raise CrashError("RecursiveInvocationException")
            self._function.invoke({"Records": [self._record(message) for message in batch]})
        except CrashError as error:
            # The batch stays in flight, and nothing behind it is delivered meanwhile.
            self.crashes.append(error)
            self._failed = batch
            self._blocked_until = self._clock.now() + self._stack.visibility_timeout
        else:
            self.delete(batch)
        return True

    def receive(self) -> list[Any]:
        """Takes the next batch off the queue, without invoking the function."""
        if self._clock.now() < self._blocked_until:
            return []
        with self._cloud.lock:
            sqs = self._cloud.backend("sqs")
            size = self._stack.batch_size
            if not self._stack.is_triggered:
                return []
            for message in self._failed:  # moto's visibility timeout runs on real time.
                sqs.change_message_visibility(self._name, message.receipt_handle, 0)
            self._failed = []
            return list(sqs.receive_message(self._name, size, 0, 3600))

    def delete(self, batch: list[Any]) -> None:
        with self._cloud.lock:
            for message in batch:
                self._cloud.backend("sqs").delete_message(self._name, message.receipt_handle)

    def send(self, body: object) -> None:
        """Puts a message on the queue: a string unchanged, and anything else as JSON."""
        self._cloud.client("sqs").send_message(
            QueueUrl=self._stack.queue_url,
            MessageBody=body if isinstance(body, str) else json.dumps(body),
            MessageGroupId=self._stack.variables["LASTCALL_CLUSTER_NAME"],
        )

    def _sender(self, message: Any) -> str:
        """Returns the message's SenderId. For a role, that is its id and its session's name."""
        gate = (
            self._stack.find_gate() if message.id in self._cloud.interceptor.sent_by_gate else None
        )
        return f"{gate.role_id}:{gate.function_name}" if gate else str(message.sender_id)

    def _record(self, message: Any) -> dict[str, Any]:
        sent = message.sent_timestamp / 1000
        if isinstance(self._clock, SandboxClock):
            sent = self._clock.at(sent)
        return {
            "messageId": message.id,
            "receiptHandle": message.receipt_handle,
            "body": message.body,
            "attributes": {
                "ApproximateReceiveCount": str(message.approximate_receive_count),
                "SenderId": self._sender(message),
                "SentTimestamp": str(int(sent * 1000)),
            },
            "eventSource": "aws:sqs",
            "eventSourceARN": self._stack.queue_arn,
        }
