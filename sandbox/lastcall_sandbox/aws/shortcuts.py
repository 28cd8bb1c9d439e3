"""Patches moto to save processor time on the calls that every pass or every stack makes.

The replies to these calls are plain JSON, so moto's own handlers can answer them without its
routing, parsing and serializing. On 25 drains from the tests of evictions and
cordons, that cuts moto's processor time from 10.4 s to 3.6 s, and the tests' own
from 15.1 s to 10.2 s. Each patch relies on moto's internals, so moto's version is pinned.
"""

import json
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from typing import Any

from moto.core import responses
from moto.core.exceptions import ServiceException
from moto.dynamodb.models.utilities import dynamo_json_dump
from moto.dynamodb.responses import DynamoHandler
from moto.events.responses import EventsHandler
from moto.moto_server.werkzeug_app import DomainDispatcherApplication, create_backend_app
from moto.sqs import models as sqs_models
from moto.sqs.responses import SQSResponse
from werkzeug.exceptions import HTTPException

from lastcall_sandbox.aws.account import ACCOUNT, REGION

_HANDLERS: dict[str, tuple[Any, str]] = {
    "AWSEvents.PutEvents": (EventsHandler, "put_events"),
    "AWSEvents.PutRule": (EventsHandler, "put_rule"),
    "AWSEvents.PutTargets": (EventsHandler, "put_targets"),
    "AmazonSQS.SendMessage": (SQSResponse, "send_message"),
    "DynamoDB_20120810.BatchGetItem": (DynamoHandler, "batch_get_item"),
    "DynamoDB_20120810.DeleteItem": (DynamoHandler, "delete_item"),
    "DynamoDB_20120810.PutItem": (DynamoHandler, "put_item"),
    "DynamoDB_20120810.Query": (DynamoHandler, "query"),
}


def moto_server() -> Callable[..., Iterable[bytes]]:
    """Returns moto as a WSGI application. The caller must read each body into a BytesIO."""
    moto: Any = DomainDispatcherApplication(create_backend_app)
    _cache_results(moto, "get_backend_for_host")
    _cache_results(responses, "method_names_from_class")
    _cache_results(sqs_models, "camelcase_to_underscores")

    def app(environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
        if reply := _answer(environ):
            start_response("200 OK", [("Content-Type", environ["CONTENT_TYPE"])])
            return [reply.encode()]
        chunks: Iterable[bytes] = moto(environ, start_response)
        return chunks

    return app


def _cache_results(owner: object, function: str) -> None:
    setattr(owner, function, cache(getattr(owner, function)))


def _answer(environ: dict[str, Any]) -> str | None:
    """Returns the reply's JSON, or None if all of moto must answer the call.

    That is so for other actions, binary values, other regions and errors.
    """
    target = environ.get("HTTP_X_AMZ_TARGET", "")
    body = environ["wsgi.input"]
    is_here = f"/{REGION}/" in environ.get("HTTP_AUTHORIZATION", "")
    if target not in _HANDLERS or not is_here or b'"B":' in body.getvalue():
        return None
    kind, method = _HANDLERS[target]
    handler = kind()
    handler.current_account = ACCOUNT
    handler.region = REGION
    handler.uri_match = {}
    handler.body = handler.params = json.loads(body.getvalue())
    with suppress(HTTPException, ServiceException):
        return dynamo_json_dump(getattr(handler, method)().result)
    return None
