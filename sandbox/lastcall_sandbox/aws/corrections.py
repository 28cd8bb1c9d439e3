"""Patches moto where its queues and functions differ from AWS's in ways that Terraform sees."""

import json
from functools import cache
from typing import Any

from moto.awslambda.models import LambdaFunction
from moto.sqs.models import Queue, SQSBackend

Json = dict[str, Any]


@cache
def correct_moto() -> None:
    """Applies the patches, once for each process."""
    queue: Any = Queue
    sqs: Any = SQSBackend
    function: Any = LambdaFunction
    set_attributes = queue._set_attributes
    get_attributes = sqs.get_queue_attributes
    make = function.__init__
    describe = function.get_configuration

    def set_keeping_the_policy(self: Any, attributes: Json, now: float | None = None) -> None:
        set_attributes(self, {"Policy": getattr(self, "policy", None)} | attributes, now)

    def get_without_spaces(*arguments: Any, **named: Any) -> Json:
        attributes = dict(get_attributes(*arguments, **named))
        if policy := attributes.get("RedrivePolicy"):
            attributes["RedrivePolicy"] = json.dumps(json.loads(policy), separators=(",", ":"))
        return attributes

    def make_with_logging(self: Any, account_id: str, spec: Json, *more: Any, **named: Any) -> None:
        make(self, account_id, spec, *more, **named)
        self.logging = {key: spec[key] for key in spec.keys() & {"LoggingConfig"}}

    queue._set_attributes = set_keeping_the_policy
    sqs.get_queue_attributes = get_without_spaces
    function.__init__ = make_with_logging
    function.get_configuration = lambda self, *a, **named: (
        describe(self, *a, **named) | self.logging
    )
    # Otherwise moto would start a container for each message. The sandbox delivers them itself.
    queue.lambda_event_source_mappings = property(lambda _: {}, lambda _, __: None)
