"""The gate's Lambda entry point: an admission webhook that makes other programs' evictions wait."""

import os
from functools import cache

from lastcall.aws.session import Aws
from lastcall.clock import Clock
from lastcall.gate.webhook import Webhook
from lastcall.settings import PREFIX
from lastcall.type_aliases import Json


def handler(event: object, context: object = None) -> Json:
    """Answers a request from API Gateway, in an HTTP API's payload 2.0 or a REST API's payload."""
    variables = tuple(item for item in os.environ.items() if item[0].startswith(PREFIX))
    return _webhook(variables).handle(event)


@cache
def _webhook(variables: tuple[tuple[str, str], ...]) -> Webhook:
    return Webhook(dict(variables), Aws(), Clock())
