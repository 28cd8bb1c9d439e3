"""Stand-ins for the gate's two kinds of API Gateway API, each with one route to its function."""

import base64
import json
import re
import threading
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from werkzeug import Request, Response

from lastcall.clock import Clock
from lastcall_sandbox.aws.account import REGION
from lastcall_sandbox.aws.functions import CrashError
from lastcall_sandbox.aws.iam import meets
from lastcall_sandbox.aws.template import Template

_LARGEST_BODY = 6 * 1024 * 1024  # Lambda's limit, which is below API Gateway's own.

Invoke = Callable[[object], Future[object]]


class Api(ABC):
    """Has the template's route, throttle and timeout."""

    def __init__(
        self, limits: dict[str, Any], timeout_ms: int, clock: Clock, invoke: Invoke
    ) -> None:
        self.burst: float = limits["ThrottlingBurstLimit"]
        self.rate: float = limits["ThrottlingRateLimit"]
        self.timeout = timeout_ms / 1000
        self._clock = clock
        self._invoke = invoke
        self._tokens, self._tokens_at = self.burst, clock.now()
        self._lock = threading.Lock()

    @abstractmethod
    def answer(self, request: Request) -> Response: ...

    def _pass_on(self, request: Request, event: dict[str, Any]) -> Response:
        if not self._takes_token():
            return error(429, "Too Many Requests")
        is_text, sent = request.is_json or request.mimetype.startswith("text/"), request.get_data()
        if len(sent) > _LARGEST_BODY:
            return error(413, "Request Entity Too Large")
        event["body"] = (
            sent.decode(errors="replace") if is_text else base64.b64encode(sent).decode()
        )
        event["isBase64Encoded"] = not is_text
        event["queryStringParameters"] = request.args.to_dict()
        try:
            result = self._invoke(event).result(self.timeout)
        except TimeoutError:
            return error(503, "Service Unavailable")
        except CrashError:
            return error(500, "Internal Server Error")
        if not isinstance(result, dict) or "statusCode" not in result:
            return error(502, "Internal Server Error")
        body = result.get("body", "")
        body = base64.b64decode(body) if result.get("isBase64Encoded") else body
        return Response(body, result["statusCode"], result.get("headers"))

    def _takes_token(self) -> bool:
        with self._lock:
            now = self._clock.now()
            tokens = min(self.burst, self._tokens + self.rate * (now - self._tokens_at))
            self._tokens, self._tokens_at = tokens - (tokens >= 1), now
            return tokens >= 1


class HttpApi(Api):
    """The public API, which speaks payload 2.0."""

    def __init__(self, template: Template, clock: Clock, invoke: Invoke) -> None:
        limits = template.property("GateStage", "DefaultRouteSettings")
        timeout = template.property("GateIntegration", "TimeoutInMillis")
        super().__init__(limits, timeout, clock, invoke)
        self._route: str = template.property("GateRoute", "RouteKey")

    def answer(self, request: Request) -> Response:
        found = _match(self._route, f"{request.method} {request.path}")
        if found is None:
            return error(404, "Not Found")
        event = {
            "version": "2.0",
            "routeKey": self._route,
            "rawPath": request.path,
            "rawQueryString": request.query_string.decode(),
            "pathParameters": found,
            "headers": {name.lower(): value for name, value in request.headers.items()},
            "requestContext": {
                "http": {"method": request.method, "path": request.path, "sourceIp": "127.0.0.1"},
                "requestId": str(uuid.uuid4()),
                "routeKey": self._route,
                "stage": "$default",
                "timeEpoch": int(self._clock.now() * 1000),
            },
        }
        return self._pass_on(request, event)


class PrivateRestApi(Api):
    """The private API. The first part of a request's path stands for its host."""

    def __init__(self, template: Template, clock: Clock, invoke: Invoke) -> None:
        stage, method = map(template.properties, ("GatePrivateStage", "GatePrivateMethod"))
        timeout = method["Integration"]["TimeoutInMillis"]
        super().__init__(stage["MethodSettings"][0], timeout, clock, invoke)
        api = template.properties("GatePrivateApi")
        self._statements = api["Policy"]["Statement"]
        self._stage: str = stage["StageName"]
        self._resource = "/" + template.property("GatePrivateResource", "PathPart")
        self._route = f"{method['HttpMethod']} {self._stage}{self._resource}"
        (associated,) = api["EndpointConfiguration"]["VpcEndpointIds"]
        self._host = f"{method['RestApiId']}-{associated}.execute-api.{REGION}.amazonaws.com"
        self.source_endpoint: str = associated  # Through which calls come.

    def answer(self, request: Request) -> Response:
        host, _, path = request.path[1:].partition("/")
        keys = {"aws:SourceVpce": self.source_endpoint}
        effects = {
            each["Effect"] for each in self._statements if meets(each.get("Condition", {}), keys)
        }
        found = _match(self._route, f"{request.method} {path}")
        if host != self._host or effects != {"Allow"} or found is None:
            return error(403, "Forbidden")
        event = {
            "resource": self._resource,
            "path": path.removeprefix(self._stage),
            "httpMethod": request.method,
            "pathParameters": found,
            "headers": dict(request.headers),
            "requestContext": {"path": f"/{path}", "stage": self._stage},
        }
        return self._pass_on(request, event)


def error(status: int, message: str) -> Response:
    return Response(json.dumps({"message": message}), status, content_type="application/json")


def _match(route: str, asked: str) -> dict[str, str] | None:
    """The path's parameters, if the request is for this route."""
    found = re.fullmatch(re.sub(r"\{(\w+)\}", r"(?P<\1>[^/]+)", route), asked)
    return None if found is None else found.groupdict()
