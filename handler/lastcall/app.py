"""The entry point of the Lambda function that drains nodes."""

import os
from functools import lru_cache
from typing import Protocol

from lastcall.aws.hook_removal import answer_terraform
from lastcall.aws.session import Aws
from lastcall.clock import Clock
from lastcall.function import handle, start
from lastcall.reconcile.runtime.invocation import USUAL_TIMEOUT
from lastcall.reconcile.runtime.runtime import Runtime
from lastcall.settings import Settings
from lastcall.type_aliases import Json

DOCTOR_TYPE = "lastcall Doctor"
_HOOK_REMOVAL_TYPE = "lastcall Hook Removal"


class LambdaContext(Protocol):
    def get_remaining_time_in_millis(self) -> int: ...


def handler(event: object, context: LambdaContext | None = None) -> Json:
    """Handles one event, an SQS or SNS batch of events, or a request from doctor or Terraform."""
    seconds_left = context.get_remaining_time_in_millis() / 1000 if context else USUAL_TIMEOUT
    request = event if isinstance(event, dict) else {}
    if request.get("detail-type") == _HOOK_REMOVAL_TYPE:  # Bad settings must not stop a destroy.
        answer_terraform(Aws(), request, seconds_left / 2)
        return {}
    runtime = start(os.environ, _runtime, event, seconds_left)
    if request.get("detail-type") == DOCTOR_TYPE:
        # Imported here, because no pass needs it.
        from lastcall.probes.in_function import answer

        return answer(runtime.aws, runtime.settings, request, seconds_left)
    handle(runtime, event, seconds_left)
    # A record that is handed back blocks its whole FIFO group, so none ever is.
    return {"batchItemFailures": []}


@lru_cache(maxsize=1)
def _runtime(settings: Settings) -> Runtime:
    return Runtime(settings, Aws(), Clock())
