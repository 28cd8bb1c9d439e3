"""A boto3 session whose requests go to a WSGI application in this process, with no socket.

A connection and a server thread for each call cost more than moto's answer does.
"""

import sys
from collections.abc import Callable, Iterator
from io import BytesIO
from typing import Any
from urllib.parse import unquote, urlsplit

import boto3
from botocore import UNSIGNED
from botocore.awsrequest import AWSPreparedRequest, AWSRequest, AWSResponse
from werkzeug.test import run_wsgi_app

from lastcall_sandbox.aws.account import REGION, SECRET

Application = Callable[..., Any]


class _Body(BytesIO):
    def stream(self) -> Iterator[bytes]:
        yield self.read()


def direct_session(key: str, endpoint: str, app: Application) -> boto3.Session:
    """Returns a boto3 session that sends its calls for `endpoint` straight to `app`.

    The calls are serialized, parsed and retried as usual, but cannot time out. The sandbox checks
    no signature, so the Authorization header only names the caller.
    """

    def name_the_caller(request: AWSRequest, signing_name: str, **_: object) -> None:
        scope = f"{key}/20200101/{REGION}/{signing_name}/aws4_request"
        request.headers["Authorization"] = f"AWS4-HMAC-SHA256 Credential={scope}, Signature=0"

    def send(request: AWSPreparedRequest, **_: object) -> AWSResponse | None:
        if not request.url.startswith(f"{endpoint}/"):
            return None
        chunks, status, headers = run_wsgi_app(app, _environ(request), buffered=True)
        body: Any = _Body(b"".join(chunks))
        return AWSResponse(request.url, int(status[:3]), dict(headers), body)  # type: ignore[arg-type]

    session = boto3.Session(key, SECRET, region_name=REGION)
    events: Any = session.events
    events.register_first("choose-signer", lambda **_: UNSIGNED)
    events.register("before-sign", name_the_caller)
    events.register("before-send", send)
    return session


def _environ(request: Any) -> dict[str, Any]:
    url = urlsplit(request.url)
    body = request.body or b""
    headers = {
        "HTTP_" + name.upper().replace("-", "_"): text.decode() if isinstance(text, bytes) else text
        for name, text in request.headers.items()
    }
    return {
        "REQUEST_METHOD": request.method,
        "SCRIPT_NAME": "",
        "PATH_INFO": unquote(url.path),
        "RAW_URI": url.path,
        "QUERY_STRING": url.query,
        "SERVER_NAME": url.hostname,
        "SERVER_PORT": str(url.port),
        "HTTP_HOST": url.netloc,
        "CONTENT_TYPE": headers.pop("HTTP_CONTENT_TYPE", ""),
        "CONTENT_LENGTH": headers.pop("HTTP_CONTENT_LENGTH", "0"),
        "wsgi.url_scheme": url.scheme,
        "wsgi.input": BytesIO(body.encode() if isinstance(body, str) else body),
        "wsgi.errors": sys.stderr,
        **headers,
    }
