"""A stand-in for an API Gateway HTTP API with one route, to a Lambda function."""

import base64
import json
import re
import threading
import uuid
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from werkzeug import Request, Response

from lastcall.clock import Clock
from lastcall_sandbox.aws.functions import CrashError
from lastcall_sandbox.aws.template import Template

_LARGEST_BODY = 6 * 1024 * 1024  # Lambda's limit, which is below API Gateway's own.


class HttpApi:
    """Has the template's route, throttle and timeout, and speaks payload 2.0."""

    def __init__(
        self, template: Template, clock: Clock, invoke: Callable[[object], Future[object]]
    ) -> None:
        limits = template.properties("GateStage")["DefaultRouteSettings"]
        self.burst: float = limits["ThrottlingBurstLimit"]
        self.rate: float = limits["ThrottlingRateLimit"]
        self.timeout: float = template.properties("GateIntegration")["TimeoutInMillis"] / 1000
        self._route: str = template.properties("GateRoute")["RouteKey"]
        self._pattern = re.sub(r"\{(\w+)\}", r"(?P<\1>[^/]+)", self._route)
        self._clock = clock
        self._invoke = invoke
        self._tokens, self._tokens_at = self.burst, clock.now()
        self._lock = threading.Lock()

    def answer(self, request: Request) -> Response:
        found = re.fullmatch(self._pattern, f"{request.method} {request.path}")
        if found is None:
            return error(404, "Not Found")
        if not self._takes_token():
            return error(429, "Too Many Requests")
        if len(request.get_data()) > _LARGEST_BODY:
            return error(413, "Request Entity Too Large")
        try:
            result = self._invoke(self._event(request, found.groupdict())).result(self.timeout)
        except TimeoutError:
            return error(503, "Service Unavailable")
        except CrashError:
            return error(500, "Internal Server Error")
        if not isinstance(result, dict) or "statusCode" not in result:
            return Response(json.dumps(result), content_type="application/json")
        body = result.get("body", "")
        body = base64.b64decode(body) if result.get("isBase64Encoded") else body
        return Response(body, result["statusCode"], result.get("headers"))

    def _takes_token(self) -> bool:
        with self._lock:
            now = self._clock.now()
            tokens = min(self.burst, self._tokens + self.rate * (now - self._tokens_at))
            self._tokens, self._tokens_at = tokens - (tokens >= 1), now
            return tokens >= 1

    def _event(self, request: Request, parameters: dict[str, str]) -> dict[str, Any]:
        is_text, body = request.is_json or request.mimetype.startswith("text/"), request.get_data()
        return {
            "version": "2.0",
            "routeKey": self._route,
            "rawPath": request.path,
            "rawQueryString": request.query_string.decode(),
            "queryStringParameters": request.args.to_dict(),
            "pathParameters": parameters,
            "headers": {name.lower(): value for name, value in request.headers.items()},
            "requestContext": {
                "http": {"method": request.method, "path": request.path, "sourceIp": "127.0.0.1"},
                "requestId": str(uuid.uuid4()),
                "routeKey": self._route,
                "stage": "$default",
                "timeEpoch": int(self._clock.now() * 1000),
            },
            "body": body.decode(errors="replace") if is_text else base64.b64encode(body).decode(),
            "isBase64Encoded": not is_text,
        }


def error(status: int, message: str) -> Response:
    return Response(json.dumps({"message": message}), status, content_type="application/json")
