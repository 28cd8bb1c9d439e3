"""Requests to the API server, as plain JSON.

The official client carries them, but its generated classes stay unloaded: they take longer to
import than the rest of the function together, and a drain reads only a few fields.
"""

import json
import os
import ssl
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlencode

import urllib3

from lastcall.errors import (
    ApiError,
    ConflictError,
    DeniedError,
    LastcallError,
    ThrottledError,
    UnreachableError,
)

if TYPE_CHECKING:
    from kubernetes.client import ApiClient

Json = dict[str, Any]

_TIMEOUT = (2, 5)  # To connect, and to read.
_PAGE = 250
_BY_STATUS: dict[int, type[ApiError]] = {
    401: DeniedError,
    403: DeniedError,
    409: ConflictError,
    429: ThrottledError,
}


def path(*parts: str) -> str:
    """Joins a fixed prefix and names, which stay names whatever is in them."""
    return "/".join([parts[0], *(quote(part, safe="") for part in parts[1:])])


class Kube:
    def __init__(self, api: "ApiClient") -> None:
        self._api = api
        self.outage: UnreachableError | None = None

    @classmethod
    def at(cls, endpoint: str, ca_bundle: str) -> "Kube":
        # Imported here, because an idle tick never needs it.
        from kubernetes.client import ApiClient, Configuration

        configuration = Configuration(host=endpoint.rstrip("/"))
        configuration.retries = False
        configuration.connection_pool_maxsize = 32
        api = ApiClient(configuration)
        _trust(api, ca_bundle)
        return cls(api)

    @classmethod
    def from_kubeconfig(cls, context: str | None) -> "Kube":
        from kubernetes.client import ApiClient, Configuration
        from kubernetes.config import load_kube_config

        configuration = Configuration()
        try:
            files = os.environ.get("KUBECONFIG") or "~/.kube/config"
            load_kube_config(files, context, configuration, persist_config=False)  # type: ignore[no-untyped-call]
        except Exception as error:
            raise LastcallError(
                f"The kubeconfig cannot be used: {str(error).rstrip('.')}. "
                "Run `aws eks update-kubeconfig --name CLUSTER`, or pass --context."
            ) from error
        configuration.retries = False
        configuration.connection_pool_maxsize = 32
        api = ApiClient(configuration)
        if configuration.verify_ssl and configuration.ssl_ca_cert:
            _trust(api, Path(configuration.ssl_ca_cert).read_text())
        return cls(api)

    @property
    def ca_bundle(self) -> str:
        """Of a kubeconfig's cluster."""
        file = self._api.configuration.ssl_ca_cert
        return Path(file).read_text() if file else ""

    @property
    def endpoint(self) -> str:
        return str(self._api.configuration.host)

    def use_token(self, token: str) -> None:
        self._api.set_default_header("Authorization", f"Bearer {token}")  # type: ignore[no-untyped-call]

    def get(self, url: str, query: Mapping[str, str] | None = None) -> Json | None:
        """None means that the API server itself said "not found"."""
        try:
            return self.request("GET", url, query=query)
        except ApiError as error:
            if error.code == "NotFound":
                return None
            raise

    def list(self, url: str, **query: str) -> Iterator[Json]:
        query["limit"] = str(_PAGE)
        while True:
            page = self.request("GET", url, query=query)
            if "items" not in page:
                raise ApiError(f"GET {url}", "the reply is not a list")
            yield from page["items"] or []
            query["continue"] = page.get("metadata", {}).get("continue", "")
            if not query["continue"]:
                return

    def list_if_installed(self, url: str) -> Iterator[Json]:
        """For a custom resource. Without its definition, the API server does not know the path."""
        try:
            yield from self.list(url)
        except ApiError as error:
            if error.code not in ("NotFound", "HTTP 404"):
                raise

    def request(
        self,
        method: str,
        url: str,
        body: Json | None = None,
        query: Mapping[str, str] | None = None,
    ) -> Json:
        """A PATCH is a JSON merge patch."""
        if self.outage is not None:
            raise self.outage.with_traceback(None)  # Spares each other drain the same timeout.
        operation = f"{method} {url}"
        kind = "merge-patch+json" if method == "PATCH" else "json"
        headers = {"Accept": "application/json", "Content-Type": f"application/{kind}"}
        _, full_url, headers, _, _ = self._api.param_serialize(
            method, url, header_params=headers, auth_settings=["BearerToken"]
        )
        if query:
            full_url += "?" + urlencode(query)
        try:
            response = self._api.call_api(method, full_url, headers, body, None, _TIMEOUT)
            data: bytes = response.read()  # type: ignore[no-untyped-call]
        except Exception as error:
            raise self._no_answer(method, operation, error) from error
        return _decode(operation, response.status, data)

    def _no_answer(self, method: str, operation: str, error: Exception) -> UnreachableError:
        if method != "GET" and isinstance(error, urllib3.exceptions.ReadTimeoutError):
            # One slow admission webhook is no reason to give up on the whole cluster.
            return UnreachableError(operation, f"no answer in {_TIMEOUT[1]}s")
        cause = getattr(error, "reason", None) or error.__cause__ or error
        self.outage = UnreachableError(
            f"reaching {self.endpoint}",
            f"{type(error).__name__}: {cause}. If the endpoint is private or limited to some "
            "addresses, the caller must be in its VPC (for the function, set SubnetIds and "
            "SecurityGroupIds)",
        )
        return self.outage


def _trust(api: "ApiClient", ca_bundle: str) -> None:
    try:
        context = ssl.create_default_context(cadata=ca_bundle)
    except (ssl.SSLError, ValueError) as error:
        raise ApiError("reading the cluster's CA", str(error)) from error
    # The CA of a cluster made on Kubernetes 1.16 or earlier has no key identifiers, which
    # Python 3.13 refuses by default. The chain and the host name are still checked.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    api.rest_client.pool_manager.connection_pool_kw["ssl_context"] = context


def _decode(operation: str, status: int, data: bytes) -> Json:
    try:
        reply = json.loads(data)
    except ValueError:
        reply = None  # Priority and Fairness, and proxies, answer in plain text.
    if not isinstance(reply, dict):
        reply = {"message": data[:200].decode(errors="replace").strip()}
    elif 200 <= status < 300:
        return reply
    message, code = str(reply.get("message", "")), str(reply.get("reason", f"HTTP {status}"))
    for cause in (reply.get("details") or {}).get("causes") or []:
        if cause.get("reason") in ("DisruptionBudget", "NamespaceTerminating"):
            message, code = cause.get("message", message), cause["reason"]
    if status == 401:
        message = "the cluster does not know this IAM identity. Give it an access entry"
    raise _BY_STATUS.get(status, ApiError)(operation, f"{message} (HTTP {status})", code)
