"""Checks EKS tokens as aws-iam-authenticator does, for the API server's token webhook."""

import base64
import json
import time
from datetime import UTC, datetime
from urllib.parse import parse_qsl, urlsplit

from botocore.auth import SigV4QueryAuth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from werkzeug import Request, Response

from lastcall_sandbox.aws.account import FUNCTION_KEY, REGION, SECRET

_PREFIX = "k8s-aws-v1."
_VALID_FOR = 15 * 60
_PARAMETERS = {"Action", "Version"} | {
    f"X-Amz-{name}"
    for name in ("Algorithm", "Credential", "Date", "Expires", "Security-Token", "SignedHeaders")
}


class Authenticator:
    def __init__(self) -> None:
        self.cluster = ""
        self.groups: list[str] | None = None  # Of the function's access entry, if it has one.

    def app(self, request: Request) -> Response:
        review = json.loads(request.data)
        review["status"] = {"authenticated": False}
        if self.groups is not None and self.accepts(review["spec"]["token"], time.time()):
            user = {"username": "lastcall-function", "groups": self.groups}
            review["status"] = {"authenticated": True, "user": user}
        return Response(json.dumps(review), content_type="application/json")

    def accepts(self, token: str, now: float) -> bool:
        encoded = token.removeprefix(_PREFIX)
        if encoded == token or len(token) > 4096 or "=" in encoded:
            return False
        try:
            url = base64.urlsafe_b64decode(encoded + "==").decode()
            unsigned, _, signature = url.partition("&X-Amz-Signature=")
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
        """What STS would compute. It covers the cluster's name, through the header."""
        request = AWSRequest("GET", url, headers={"x-k8s-aws-id": self.cluster})
        request.context["timestamp"] = date
        signer = SigV4QueryAuth(Credentials(FUNCTION_KEY, SECRET), "sts", REGION)
        text = signer.string_to_sign(request, signer.canonical_request(request))
        return str(signer.signature(text, request))
