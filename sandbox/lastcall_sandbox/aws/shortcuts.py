"""moto's server, made cheap for the calls that every pass or every stack makes.

Their replies are plain JSON. So moto's own handlers answer them, without its routing, parsing
and serializing, which take three quarters of the time.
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
    "AWSEvents.PutRule": (EventsHandler, "put_rule"),
    "AWSEvents.PutTargets": (EventsHandler, "put_targets"),
    "AmazonSQS.SendMessage": (SQSResponse, "send_message"),
    "DynamoDB_20120810.PutItem": (DynamoHandler, "put_item"),
    "DynamoDB_20120810.Query": (DynamoHandler, "query"),
}


def moto_server() -> Callable[..., Iterable[bytes]]:
    """A WSGI application for behind the gate, which has read each body into a BytesIO."""
    moto: Any = DomainDispatcherApplication(create_backend_app)
    _remember(moto, "get_backend_for_host")
    _remember(responses, "method_names_from_class")
    _remember(sqs_models, "camelcase_to_underscores")

    def app(environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
        if reply := _answer(environ):
            start_response("200 OK", [("Content-Type", environ["CONTENT_TYPE"])])
            return [reply.encode()]
        chunks: Iterable[bytes] = moto(environ, start_response)
        return chunks

    return app


def _remember(owner: object, function: str) -> None:
    setattr(owner, function, cache(getattr(owner, function)))


def _answer(environ: dict[str, Any]) -> str | None:
    """None leaves the call to the whole of moto: binary values, other regions, and errors."""
    target, body = environ.get("HTTP_X_AMZ_TARGET", ""), environ["wsgi.input"]
    is_here = f"/{REGION}/" in environ.get("HTTP_AUTHORIZATION", "")
    if target not in _HANDLERS or not is_here or b'"B":' in body.getvalue():
        return None
    kind, method = _HANDLERS[target]
    handler = kind()
    handler.current_account, handler.region, handler.uri_match = ACCOUNT, REGION, {}
    handler.body = handler.params = json.loads(body.getvalue())
    with suppress(HTTPException, ServiceException):
        return dynamo_json_dump(getattr(handler, method)().result)
    return None
