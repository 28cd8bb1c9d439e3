"""Checks EKS tokens as aws-iam-authenticator does, for the API server's token webhook."""

import base64
import json
import time
from datetime import UTC, datetime
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from botocore.auth import SigV4QueryAuth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from werkzeug import Request, Response

from lastcall_sandbox.aws.account import FUNCTION_KEY, GATE_KEY, REGION, SECRET

_PREFIX = "k8s-aws-v1."
_VALID_FOR = 15 * 60
_PARAMETERS = {"Action", "Version"} | {
    f"X-Amz-{name}"
    for name in ("Algorithm", "Credential", "Date", "Expires", "Security-Token", "SignedHeaders")
}


class Authenticator:
    """Maps the EKS tokens of lastcall's two functions to Kubernetes users and groups."""

    def __init__(self) -> None:
        self.cluster = ""
        self.groups: list[str] | None = None  # Of the function's access entry, if it has one.
        self.gate_groups: list[str] | None = None

    def app(self, request: Request) -> Response:
        review = json.loads(request.data)
        review["status"] = {"authenticated": False}
        token = review["spec"]["token"]
        if (user := self.user_of(token)) and self.accepts(token, time.time()):
            review["status"] = {"authenticated": True, "user": user}
        return Response(json.dumps(review), content_type="application/json")

    def user_of(self, token: str) -> dict[str, Any] | None:
        """Returns the user that the token claims to be, or None if it has no access entry."""
        for key, name, groups in (
            (FUNCTION_KEY, "lastcall-function", self.groups),
            (GATE_KEY, "lastcall-gate", self.gate_groups),
        ):
            if groups is not None and f"X-Amz-Credential={key}%2F" in _url_in(token):
                return {"username": name, "groups": groups}
        return None

    def accepts(self, token: str, now: float) -> bool:
        """Whether the token is well formed, not expired, and signed for this cluster."""
        encoded = token.removeprefix(_PREFIX)
        if encoded == token or len(token) > 4096 or "=" in encoded:
            return False
        try:
            unsigned, _, signature = _url_in(token).partition("&X-Amz-Signature=")
            parts = urlsplit(unsigned)
            query = dict(parse_qsl(parts.query))
            signed_at = datetime.strptime(query["X-Amz-Date"] + "+0000", "%Y%m%dT%H%M%SZ%z")
            return (
                (parts.scheme, parts.netloc, parts.path)
                == ("https", f"sts.{REGION}.amazonaws.com", "/")
                and query.keys() <= _PARAMETERS
                and query["Action"] == "GetCallerIdentity"
                and 0 <= int(query["X-Amz-Expires"]) <= 900
                and now - signed_at.astimezone(UTC).timestamp() <= _VALID_FOR
                and signature == self._signature(unsigned, query["X-Amz-Date"])
            )
        except (ValueError, KeyError):
            return False

    def _signature(self, url: str, date: str) -> str:
        """Returns the signature that STS would expect. It covers the cluster's name."""
        request = AWSRequest("GET", url, headers={"x-k8s-aws-id": self.cluster})
        request.context["timestamp"] = date
        signer = SigV4QueryAuth(Credentials(FUNCTION_KEY, SECRET), "sts", REGION)
        text = signer.string_to_sign(request, signer.canonical_request(request))
        return str(signer.signature(text, request))


def _url_in(token: str) -> str:
    try:
        return base64.urlsafe_b64decode(token.removeprefix(_PREFIX) + "==").decode()
    except ValueError:
        return ""
