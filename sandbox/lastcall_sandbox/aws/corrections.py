"""Where moto's queues and functions differ from AWS's, in ways that a deploy would notice."""

import json
from functools import cache
from typing import Any

from moto.awslambda.models import LambdaFunction
from moto.sqs.models import Queue, SQSBackend

Json = dict[str, Any]


@cache
def correct_moto() -> None:
    queue: Any = Queue
    sqs: Any = SQSBackend
    function: Any = LambdaFunction
    set_attributes, get_attributes = queue._set_attributes, sqs.get_queue_attributes
    make, describe = function.__init__, function.get_configuration

    def set_keeping_the_policy(self: Any, attributes: Json, now: float | None = None) -> None:
        set_attributes(self, {"Policy": getattr(self, "policy", None)} | attributes, now)

    def get_without_spaces(*arguments: Any, **named: Any) -> Json:
        found = dict(get_attributes(*arguments, **named))
        if policy := found.get("RedrivePolicy"):
            found["RedrivePolicy"] = json.dumps(json.loads(policy), separators=(",", ":"))
        return found

    def make_with_logging(self: Any, account_id: str, spec: Json, *more: Any, **named: Any) -> None:
        make(self, account_id, spec, *more, **named)
        self.logging = {key: spec[key] for key in spec.keys() & {"LoggingConfig"}}

    queue._set_attributes, sqs.get_queue_attributes = set_keeping_the_policy, get_without_spaces
    function.__init__ = make_with_logging
    function.get_configuration = lambda self, *a, **named: (
        describe(self, *a, **named) | self.logging
    )
    # Or moto would start a container for each message. The sandbox's Trigger delivers them.
    queue.lambda_event_source_mappings = property(lambda _: {}, lambda _, __: None)
