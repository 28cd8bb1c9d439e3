"""Sends requests to the API server, and returns plain JSON.

The official client carries the requests, but its generated classes stay unloaded. They take longer
to import than the rest of the function together, and a drain reads only a few fields.
"""

import json
import ssl
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlencode

import urllib3

from lastcall.errors import (
    ApiError,
    ConflictError,
    DeniedError,
    OutOfTimeError,
    SignInError,
    ThrottledError,
    UnreachableError,
    suppress_codes,
)
from lastcall.tasks import TimeLimit
from lastcall.type_aliases import Json, T

if TYPE_CHECKING:
    from kubernetes.client import ApiClient, Configuration


_TIMEOUT = (2, 5)  # To connect, and to read.
_WRITE_TIMEOUT = 21  # An admission webhook gets 10 seconds by default, and there may be two.
_PAGE = 250
_PAGES_FOR = 4.0  # One long list must leave a pass the time to read others.
_RESUME_WITHIN = 120.0  # The API server forgets a list after 5 minutes.
_CONNECTIONS = 64
_TOKEN = "BearerToken"  # The library's name for the Authorization header.
_BY_STATUS: dict[int, type[ApiError]] = {
    401: DeniedError,
    403: DeniedError,
    409: ConflictError,
    429: ThrottledError,
}


def path(*parts: str) -> str:
    """A URL path from a fixed prefix and names. Each name is quoted, so it stays one segment."""
    return "/".join([parts[0], *(quote(part, safe="") for part in parts[1:])])


def names_of(thing: Json) -> tuple[str, str]:
    """An object's namespace and name."""
    return thing["metadata"]["namespace"], thing["metadata"]["name"]


def conditions_of(thing: Json) -> defaultdict[str, Json]:
    """An object's status conditions, by type. A condition that it lacks is empty."""
    listed = (thing.get("status") or {}).get("conditions") or ()
    return defaultdict(dict, {condition.get("type"): condition for condition in listed})


def is_true(thing: Json, condition: str) -> bool:
    """Whether the object's status has a condition of this type, with the status True."""
    return conditions_of(thing)[condition].get("status") == "True"


@dataclass(frozen=True)
class Limits:
    """The time limits of one pass, for its requests to the API server."""

    reading: TimeLimit  # No list goes on to another page after this.
    ending: TimeLimit  # No answer is awaited after this.


@dataclass
class _PartialList:
    items: list[Any] = field(default_factory=list)
    token: str = ""
    read_at: float = 0.0


class Kube:
    """A client for one cluster's API server, whose failures are lastcall's `ApiError`."""

    def __init__(self, api: "ApiClient", timeouts: tuple[float, float] | None = None) -> None:
        self._api = api
        self._timeouts = timeouts or _TIMEOUT
        self.outage: UnreachableError | None = None  # Until it is cleared, no request is sent.
        self._limits: Limits | None = None
        self._partial_lists: dict[str, _PartialList] = {}
        self._has_answered = False
        self._silent: set[str] = set()  # The resources whose reads have timed out.

    @classmethod
    def at(cls, endpoint: str, ca_bundle: str) -> "Kube":
        # Imported here, because no heartbeat should wait for it.
        from kubernetes.client import Configuration

        return cls(api_client(Configuration(host=endpoint.rstrip("/")), ca_bundle))

    @property
    def ca_bundle(self) -> str:
        """The certificates that a kubeconfig trusts for its cluster, as PEM."""
        file = self._api.configuration.ssl_ca_cert
        return Path(file).read_text() if file else ""

    @property
    def endpoint(self) -> str:
        return str(self._api.configuration.host)

    def use_token(self, token: str) -> None:
        self._api.configuration.api_key[_TOKEN] = f"Bearer {token}"

    def begin_pass(self, limits: Limits | None) -> None:
        """Forgets the last pass's failures. With no limits, lists are read whole."""
        self._limits = limits
        self._has_answered = False
        self._silent = set()
        self.outage = None

    def drop_connections(self) -> None:
        """Closes the open connections. The next request makes a new one."""
        self._api.close()  # type: ignore[no-untyped-call]

    def get(self, url: str) -> Json | None:
        """The object at this URL, or None if the API server itself says that it is not found."""
        return self.request_if_there("GET", url)

    def request_if_there(self, method: str, url: str, body: Json | None = None) -> Json | None:
        """Sends one request. Returns None if the API server says that the object is not found."""
        with suppress_codes("NotFound"):
            return self.request(method, url, body)
        return None

    def get_if_installed(self, url: str) -> Json | None:
        """A custom resource, or None. If its kind is not installed, the 404 gives no reason."""
        with suppress_codes(404):
            return self.request("GET", url)
        return None

    def collect(self, url: str, parse: Callable[[Json], T | None], **query: str) -> tuple[T, ...]:
        """A whole list with each item parsed. Items that are parsed as None are left out.

        In a pass, a list that takes too long raises OutOfTimeError, and the next call goes on where
        this call stopped.
        """
        if self._limits is None:
            return tuple(item for item in map(parse, self.list(url, **query)) if item is not None)
        key = f"{url} {query}"
        limit = self._limits.reading.at_most(_PAGES_FOR)
        for old_key, old in tuple(self._partial_lists.items()):
            if limit.clock.now() > old.read_at + _RESUME_WITHIN:
                self._partial_lists.pop(old_key, None)
        part = self._partial_lists.pop(key, None) or _PartialList()
        while True:
            try:
                items, part.token = self._page(url, query, part.token)
            except (UnreachableError, ThrottledError):
                self._partial_lists[key] = part
                raise
            part.items += (item for item in map(parse, items) if item is not None)
            part.read_at = limit.clock.now()
            if not part.token:
                return tuple(part.items)
            if limit.spent:
                self._partial_lists[key] = part
                raise OutOfTimeError(
                    f"the list {url} is too long for one pass, so the next pass reads the rest"
                )

    def list(self, url: str, **query: str) -> Iterator[Json]:
        """Yields the items of a list, page by page."""
        token = ""
        while True:
            items, token = self._page(url, query, token)
            yield from items
            if not token:
                return

    def list_if_installed(self, url: str) -> Iterator[Json]:
        """The custom resources of one kind, or nothing if that kind is not installed."""
        with suppress_codes(404):
            yield from self.list(url)

    def request(
        self,
        method: str,
        url: str,
        body: Json | None = None,
        query: Mapping[str, str] | None = None,
    ) -> Json:
        """Sends one request, and returns the answer or raises ApiError.

        A PATCH is a merge patch.
        """
        if self.outage is not None:
            raise self.outage.with_traceback(None)  # Spares each other drain the same timeout.
        operation = f"{method} {url}"
        # Nobody waits for an Event, so it gets no more patience than a read.
        is_write = method != "GET" and not url.endswith("/events")
        patience = self._at_most(max(_WRITE_TIMEOUT if is_write else 0, self._timeouts[1]))
        try:
            status, data = self._send(method, url, body, query, patience)
        except urllib3.exceptions.ReadTimeoutError as error:
            raise self._no_answer(method, url, patience, error) from error
        except SignInError:  # A plugin's token ran out, and it gave no other.
            raise
        except Exception as error:
            raise self._give_up(error) from error
        self._has_answered = True
        return _decode(operation, status, data)

    def _page(self, url: str, query: Mapping[str, str], token: str) -> tuple[Sequence[Json], str]:
        paging = {"limit": str(_PAGE)} | ({"continue": token} if token else {})
        page = self.request("GET", url, query={**query, **paging})
        if "items" not in page:
            raise ApiError(f"GET {url}", "the reply is not a list")
        return page["items"] or [], page.get("metadata", {}).get("continue", "")

    def _at_most(self, seconds: float) -> float:
        if self._limits is None:
            return seconds
        ending = self._limits.ending
        ending.check()
        return min(seconds, max(0.1, ending.until - ending.clock.now()))

    def _send(
        self,
        method: str,
        url: str,
        body: Json | None,
        query: Mapping[str, str] | None,
        patience: float,
    ) -> tuple[int, bytes]:
        """Returns the answer's status and body.

        It tries twice, because Lambda's connections get reset while frozen.
        """
        kind = "merge-patch+json" if method == "PATCH" else "json"
        headers = {"Accept": "application/json", "Content-Type": f"application/{kind}"}
        headers["User-Agent"] = self._api.user_agent
        if token := self._api.configuration.get_api_key_with_prefix(_TOKEN):  # Renews a plugin's.
            headers["Authorization"] = token
        full_url = self.endpoint + url + (f"?{urlencode(query)}" if query else "")

        def send() -> tuple[int, bytes]:
            timeout = self._timeouts[0], patience
            response = self._api.call_api(method, full_url, headers, body, _request_timeout=timeout)
            return response.status, response.read()  # type: ignore[no-untyped-call]

        try:
            return send()
        except urllib3.exceptions.TimeoutError:  # A refused connection is one of these too.
            raise
        except Exception:
            self.drop_connections()
            return send()

    def _no_answer(self, method: str, url: str, waited: float, error: Exception) -> ApiError:
        """The error for a request that timed out.

        If reads of two resources have timed out and nothing has answered, the API server counts as
        down.
        """
        if method == "GET":
            self._silent.add("/".join(url.split("/")[:4]))
        if len(self._silent) > 1 and not self._has_answered:
            return self._give_up(error)
        return UnreachableError(f"{method} {url}", f"TimeoutError: no answer in {waited:.0f}s")

    def _give_up(self, error: Exception) -> UnreachableError:
        cause = (
            f"{type(error).__name__}: {getattr(error, 'reason', None) or error.__cause__ or error}"
        )
        if isinstance(error, urllib3.exceptions.ConnectTimeoutError):
            cause += (
                ". If the endpoint is private or limited to some addresses, the caller must be in "
                "its VPC (for the function, set SubnetIds and SecurityGroupIds)"
            )
        self.outage = UnreachableError(f"reaching {self.endpoint}", cause)
        return self.outage


def api_client(configuration: "Configuration", ca_bundle: str | None) -> "ApiClient":
    """The official Kubernetes client, with its retries off.

    It trusts `ca_bundle` if one is given.
    """
    from kubernetes.client import ApiClient

    configuration.retries = False
    configuration.connection_pool_maxsize = _CONNECTIONS
    api = ApiClient(configuration)
    if ca_bundle is not None:
        _trust(api, ca_bundle)
    return api


def _trust(api: "ApiClient", ca_bundle: str) -> None:
    """Makes the client trust this CA, even one without key identifiers.

    A cluster made on Kubernetes 1.16 or earlier has such a CA, which Python 3.13 refuses by
    default. The chain and the host name are still checked. `Configuration` takes neither an
    SSLContext nor its flags, so this alone reaches into the pinned library.
    """
    try:
        context = ssl.create_default_context(cadata=ca_bundle)
    except (ssl.SSLError, ValueError) as error:
        raise ApiError("reading the cluster's CA", str(error)) from error
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    api.rest_client.pool_manager.connection_pool_kw["ssl_context"] = context


def _decode(operation: str, status: int, data: bytes) -> Json:
    try:
        reply = json.loads(data)
    except ValueError:
        reply = None  # Priority and Fairness, and proxies, answer in plain text.
    except RecursionError as error:  # The API server stores 10,000 levels.
        raise ApiError(operation, "an object in the answer is nested too deeply to read") from error
    if not isinstance(reply, dict):
        reply = {"message": data[:200].decode(errors="replace").strip()}
    elif 200 <= status < 300:
        return reply
    message = str(reply.get("message", ""))
    code = str(reply.get("reason", ""))
    match reply:  # A proxy's JSON can have any shape.
        case {"details": {"causes": [*causes]}}:
            for cause in causes:
                match cause:
                    case {"reason": "DisruptionBudget" | "NamespaceTerminating" as code}:
                        message = str(cause.get("message", message))
    if status == 401:
        message = "the cluster does not know this IAM identity. Give it an access entry"
    raise _BY_STATUS.get(status, ApiError)(operation, f"{message} (HTTP {status})", code, status)
