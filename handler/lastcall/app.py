"""The Lambda entry point."""

import os
from functools import lru_cache
from typing import Any, Protocol

from lastcall.aws.session import Aws
from lastcall.clock import Clock
from lastcall.function import handle, start
from lastcall.reconcile.runtime.runtime import Runtime
from lastcall.settings import Settings

DOCTOR_TYPE = "lastcall Doctor"
_USUAL_TIMEOUT = 30.0


class LambdaContext(Protocol):
    def get_remaining_time_in_millis(self) -> int: ...


def handler(event: object, context: LambdaContext | None = None) -> dict[str, Any]:
    """Takes one event, or an SQS or SNS batch of them, or a request from `lastcall doctor`."""
    seconds_left = context.get_remaining_time_in_millis() / 1000 if context else _USUAL_TIMEOUT
    runtime = start(os.environ, _runtime, event, seconds_left)
    if isinstance(event, dict) and event.get("detail-type") == DOCTOR_TYPE:
        # Imported here, because no pass needs it.
        from lastcall.doctor.in_function import answer

        return answer(runtime.aws, runtime.settings, event, seconds_left)
    handle(runtime, event, seconds_left)
    # A record that is handed back blocks its whole FIFO group, so none ever is.
    return {"batchItemFailures": []}


@lru_cache(maxsize=1)
def _runtime(settings: Settings) -> Runtime:
    return Runtime(settings, Aws(), Clock())
