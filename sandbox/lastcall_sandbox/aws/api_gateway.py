"""Simulates the two kinds of API Gateway API, public and private, that can front the gate."""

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
    """An API with the route, throttle and timeout that template.yaml gives it."""

    def __init__(
        self, limits: dict[str, Any], timeout_ms: int, clock: Clock, invoke: Invoke
    ) -> None:
        self.burst: float = limits["ThrottlingBurstLimit"]
        self.rate: float = limits["ThrottlingRateLimit"]
        self.timeout = timeout_ms / 1000
        self._clock = clock
        self._invoke = invoke
        self._tokens = self.burst
        self._tokens_at = clock.now()
        self._lock = threading.Lock()

    @abstractmethod
    def answer(self, request: Request) -> Response: ...

    def _pass_on(self, request: Request, event: dict[str, Any]) -> Response:
        if not self._takes_token():
            return error(429, "Too Many Requests")
        is_text = request.is_json or request.mimetype.startswith("text/")
        sent = request.get_data()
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
            self._tokens = tokens - 1 if tokens >= 1 else tokens
            self._tokens_at = now
            return tokens >= 1


class HttpApi(Api):
    """The public HTTP API, which sends its function payload format 2.0."""

    def __init__(self, template: Template, clock: Clock, invoke: Invoke) -> None:
        limits = template.property("GateStage", "DefaultRouteSettings")
        timeout = template.property("GateIntegration", "TimeoutInMillis")
        super().__init__(limits, timeout, clock, invoke)
        self._route: str = template.property("GateRoute", "RouteKey")

    def answer(self, request: Request) -> Response:
        parameters = _match(self._route, f"{request.method} {request.path}")
        if parameters is None:
            return error(404, "Not Found")
        event = {
            "version": "2.0",
            "routeKey": self._route,
            "rawPath": request.path,
            "rawQueryString": request.query_string.decode(),
            "pathParameters": parameters,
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
    """The private REST API. The sandbox has no DNS, so the host is the path's first part."""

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
        self.source_endpoint: str = associated  # The VPC endpoint that calls come through.

    def answer(self, request: Request) -> Response:
        host, _, path = request.path[1:].partition("/")
        keys = {"aws:SourceVpce": self.source_endpoint}
        effects = {
            statement["Effect"]
            for statement in self._statements
            if meets(statement.get("Condition", {}), keys)
        }
        parameters = _match(self._route, f"{request.method} {path}")
        if host != self._host or effects != {"Allow"} or parameters is None:
            return error(403, "Forbidden")
        event = {
            "resource": self._resource,
            "path": path.removeprefix(self._stage),
            "httpMethod": request.method,
            "pathParameters": parameters,
            "headers": dict(request.headers),
            "requestContext": {"path": f"/{path}", "stage": self._stage},
        }
        return self._pass_on(request, event)


def error(status: int, message: str) -> Response:
    """Returns an error response in API Gateway's own format."""
    return Response(json.dumps({"message": message}), status, content_type="application/json")


def _match(route: str, requested: str) -> dict[str, str] | None:
    """Returns the path parameters if the request matches the route, or else None."""
    match = re.fullmatch(re.sub(r"\{(\w+)\}", r"(?P<\1>[^/]+)", route), requested)
    return None if match is None else match.groupdict()
