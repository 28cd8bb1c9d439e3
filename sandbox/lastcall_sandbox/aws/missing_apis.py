"""Serves APIs that Terraform calls and moto lacks: access entries, recursion and HTTP APIs."""

import json
import re
import time
from collections.abc import Callable
from functools import cache
from typing import Any

from moto.moto_server.werkzeug_app import create_backend_app
from werkzeug import Request, Response

from lastcall_sandbox.aws.account import ACCOUNT, REGION
from lastcall_sandbox.aws.cloud import Cloud

Json = dict[str, Any]

_HTTP_API = r"https://\w+\.execute-api\.[a-z0-9-]+\.amazonaws\.com"


def serve_missing_apis(
    cloud: Cloud, cluster: Callable[[], Json | None], gate_endpoint: Callable[[], str]
) -> None:
    """Adds these APIs to the interceptor's routes.

    `cluster` returns what DescribeCluster says, and `gate_endpoint` the address of any HTTP API.
    """

    def http_apis(request: Request, _: re.Match[str]) -> Response:
        response = Response.from_app(_moto_app("apigatewayv2"), request.environ, buffered=True)
        response.data = re.sub(_HTTP_API, gate_endpoint(), response.get_data(as_text=True))
        return response

    def access_entries(request: Request, match: re.Match[str]) -> Response:
        described = cluster()
        entries = cloud.access_entries
        principal = match[2]
        if described is None or described["name"] != match[1]:
            return _refusal(404, "ResourceNotFoundException", f"No cluster found: {match[1]}")
        if described["accessConfig"]["authenticationMode"] == "CONFIG_MAP":
            text = "The cluster's authentication mode must be API or API_AND_CONFIG_MAP."
            return _refusal(400, "InvalidRequestException", text)
        if principal is None and request.method == "GET":
            return _answer({"accessEntries": list(entries)})
        if principal is None:
            return _create_entry(entries, match[1], json.loads(request.data))
        if principal not in entries:
            return _refusal(404, "ResourceNotFoundException", "There is no such access entry.")
        if request.method == "POST":
            entries[principal] |= json.loads(request.data)
        entry = entries.pop(principal) if request.method == "DELETE" else entries[principal]
        return _answer({"accessEntry": entry})

    def recursion(request: Request, match: re.Match[str]) -> Response:
        if match[1] not in [
            function.function_name for function in cloud.backend("lambda").list_functions()
        ]:
            return _refusal(404, "ResourceNotFoundException", f"Function not found: {match[1]}")
        if request.method == "PUT":
            cloud.recursion[match[1]] = json.loads(request.data)["RecursiveLoop"]
        return _answer({"RecursiveLoop": cloud.recursion.get(match[1], "Terminate")})

    cloud.interceptor.routes = {
        r"/clusters/([^/]+)/access-entries(?:/(.+))?": access_entries,
        r"/2024-08-31/functions/([^/]+)/recursion-config": recursion,
        r"/v2/.*": http_apis,
        r"/restapis/[^/]+": _rest_api,
    }


def _rest_api(request: Request, _: re.Match[str]) -> Response:
    """Escapes the quotes in a REST API's policy, as API Gateway does and moto does not."""
    response = Response.from_app(_moto_app("apigateway"), request.environ, buffered=True)
    described = json.loads(response.data or "{}")
    if policy := described.get("policy"):
        response.data = json.dumps(described | {"policy": json.dumps(policy)[1:-1]})
    return response


@cache
def _moto_app(service: Any) -> Any:
    """Returns moto's app for one service. moto's routing would take an HTTP API for a REST API."""
    return create_backend_app(service)


def _create_entry(entries: dict[str, Json], cluster: str, given: Json) -> Response:
    principal = given["principalArn"]
    if principal in entries:
        return _refusal(409, "ResourceInUseException", "The access entry exists already.")
    entries[principal] = {
        "clusterName": cluster,
        "accessEntryArn": f"arn:aws:eks:{REGION}:{ACCOUNT}:access-entry/{cluster}/{len(entries)}",
        "createdAt": time.time(),
        "modifiedAt": time.time(),
        "kubernetesGroups": [],
        "type": "STANDARD",
        "username": principal,
    } | given
    return _answer({"accessEntry": entries[principal]})


def _answer(body: Json) -> Response:
    return Response(json.dumps(body), content_type="application/json")


def _refusal(status: int, code: str, message: str) -> Response:
    return Response(json.dumps({"message": message}), status, {"x-amzn-ErrorType": code})
