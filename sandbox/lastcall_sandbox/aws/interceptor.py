"""The layer in front of moto, which records calls, applies IAM policies and injects faults."""

import json
import math
import re
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from io import BytesIO
from typing import Any
from xml.sax.saxutils import escape

from werkzeug import Request, Response

from lastcall.clock import Clock
from lastcall_sandbox.aws.account import FUNCTION_KEY, GATE_KEY

_CREDENTIAL = re.compile(r"Credential=([^/]+)/[^/]+/[^/]+/([^/]+)/")
_DENIED = {"ec2": "UnauthorizedOperation"}
_THROTTLED = {"ec2": "RequestLimitExceeded"}
_SENDS_A_SECOND = 300  # To a FIFO queue.


@dataclass
class Call:
    """One AWS API call that the sandbox has received."""

    at: float
    action: str  # As IAM names it.
    params: dict[str, Any] = field(repr=False)
    by_function: bool
    status: int = 0
    by_gate: bool = False  # By the gate's function.

    @property
    def has_role(self) -> bool:
        """Whether one of lastcall's functions made the call, so that IAM and faults apply."""
        return self.by_function or self.by_gate


@dataclass
class Fault:
    """Makes calls of lastcall's functions fail if their action matches `actions`.

    `actions` is a pattern such as `dynamodb:*`. `hits` counts the calls that have failed.
    """

    actions: str
    kind: str  # throttle, error or deny
    until: float = math.inf
    when: Callable[[Call], bool] = lambda call: True
    hits: int = 0


class Interceptor:
    """A WSGI application that sees each AWS call first, and refuses it or passes it to moto."""

    def __init__(self, moto: Callable[..., Iterable[bytes]], lock: threading.RLock) -> None:
        self._moto = moto
        self._lock = lock
        self.reset(Clock())

    def reset(self, clock: Clock) -> None:
        self.calls: list[Call] = []
        self.faults: list[Fault] = []
        self.latency = 0.0  # Added to each call of either function, in real time.
        # Actions that never reach moto, and that run without its lock.
        self.stand_ins: dict[str, Callable[[Request], Response]] = {}
        self.routes: dict[str, Callable[[Request, re.Match[str]], Response]] = {}  # By path.
        self.allows: Callable[[Call], bool] = lambda call: False
        self.allows_gate: Callable[[Call], bool] = lambda call: False
        self.sent_by_gate: set[str] = set()  # The ids of queued messages. moto keeps no sender.
        self._clock = clock
        self._describes = 40.0
        self._describes_at = clock.now()
        self._sends: deque[float] = deque(maxlen=_SENDS_A_SECOND)

    def by_function(self, actions: str = "*") -> list[Call]:
        """Returns the main function's calls whose action matches the pattern."""
        return [
            call for call in self.calls if call.by_function and fnmatchcase(call.action, actions)
        ]

    def __call__(self, environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
        request = Request(environ)
        environ["wsgi.input"] = BytesIO(request.get_data())
        call = self._read(request)
        if call.action in self.stand_ins and (not call.has_role or self._is_allowed(call)):
            return self.stand_ins[call.action](request)(environ, start_response)
        if call.has_role and self.latency:
            time.sleep(self.latency)
        # moto is not thread-safe, and a conditional write must be atomic.
        with self._lock:
            self.calls.append(call)
            kind = self._refusal(call) if call.has_role else None
            if kind is None:
                response = self._route(request) or Response.from_app(self._moto, environ, True)
            else:
                as_xml = "Action" in request.form or call.action.startswith("route53:")
                response = _error(call, kind, as_xml=as_xml)
            call.status = response.status_code
            if call.by_gate and (call.action, call.status) == ("sqs:SendMessage", 200):
                self.sent_by_gate.add(json.loads(response.data)["MessageId"])
        return response(environ, start_response)

    def _route(self, request: Request) -> Response | None:
        for pattern, stand_in in self.routes.items():
            if match := re.fullmatch(pattern, request.path):
                return stand_in(request, match)
        return None

    def _read(self, request: Request) -> Call:
        credential = _CREDENTIAL.search(request.headers.get("Authorization", ""))
        key, service = credential.groups() if credential else ("", "")
        params: dict[str, Any] = request.form.to_dict()
        if target := request.headers.get("X-Amz-Target"):
            name = target.rpartition(".")[2]
            params = json.loads(request.data or "{}")
            if "Item" in params:  # Every call is kept, so drop all but the key of a large item.
                params["Item"] = {"pk": params["Item"].get("pk")}
        elif service == "eks" and request.method == "GET" and request.path.count("/") == 2:
            name = "DescribeCluster"
            params = {"name": request.path.rpartition("/")[2]}
        elif service == "eks" and request.method == "GET" and "/node-groups/" in request.path:
            cluster, _, group = request.path.removeprefix("/clusters/").partition("/node-groups/")
            name = "DescribeNodegroup"
            params = {"name": cluster, "nodegroupName": group}
        elif service == "eks" and (request.method, request.path) == ("GET", "/clusters"):
            name = "ListClusters"
        elif service == "route53" and request.method == "GET":
            name = "ListResourceRecordSets" if "/rrset" in request.path else "ListHostedZones"
        elif service == "lambda" and request.path.endswith("/invocations"):
            name = "InvokeFunction"
        elif service == "lambda" and request.path.rstrip("/") == "/2015-03-31/functions":
            name = "ListFunctions" if request.method == "GET" else "CreateFunction"
        else:
            name = params.get("Action", f"{request.method} {request.path}")
        now = self._clock.now()
        action = f"{service}:{name}"
        return Call(now, action, params, key == FUNCTION_KEY, by_gate=key == GATE_KEY)

    def _is_allowed(self, call: Call) -> bool:
        return self.allows_gate(call) if call.by_gate else self.allows(call)

    def _refusal(self, call: Call) -> str | None:
        """Returns "throttle", "error" or "deny" if the call must fail, or else None."""
        for fault in self.faults:
            if (
                call.at < fault.until
                and fnmatchcase(call.action, fault.actions)
                and fault.when(call)
            ):
                fault.hits += 1
                return fault.kind
        if call.action.startswith("elasticloadbalancing:Describe"):
            # An account has a burst of 40 such calls, which refills at 10 a second.
            self._describes = min(40.0, self._describes + 10 * (call.at - self._describes_at))
            self._describes_at = call.at
            if self._describes < 1:
                return "throttle"
            self._describes -= 1
        if call.action == "sqs:SendMessage":
            if len(self._sends) == _SENDS_A_SECOND and call.at < self._sends[0] + 1:
                return "throttle"
            self._sends.append(call.at)
        return None if self._is_allowed(call) else "deny"


def _error(call: Call, kind: str, *, as_xml: bool) -> Response:
    service = call.action.partition(":")[0]
    suffix = "" if as_xml else "Exception"
    status, code, message = {
        "throttle": (400, _THROTTLED.get(service, f"Throttling{suffix}"), "Rate exceeded"),
        "error": (503, "ServiceUnavailable", "The service is unavailable"),
        "deny": (
            403,
            _DENIED.get(service, f"AccessDenied{suffix}"),
            f"The role is not authorized to perform: {call.action}",
        ),
    }[kind]
    if not as_xml:
        body = json.dumps({"__type": code, "message": message})
        return Response(body, status, {"x-amzn-ErrorType": code})
    error = f"<Error><Code>{code}</Code><Message>{escape(message)}</Message></Error>"
    if service == "ec2":
        return Response(f"<Response><Errors>{error}</Errors></Response>", status)
    return Response(f"<ErrorResponse>{error}</ErrorResponse>", status)
