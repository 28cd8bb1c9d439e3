"""Requests to the API server, as plain JSON.

The official client carries them, but its generated classes stay unloaded: they take longer to
import than the rest of the function together, and a drain reads only a few fields.
"""

import json
import ssl
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar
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
)
from lastcall.tasks import TimeLimit

if TYPE_CHECKING:
    from kubernetes.client import ApiClient, Configuration

Json = dict[str, Any]
T = TypeVar("T")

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
    """Joins a fixed prefix and names, which stay names whatever is in them."""
    return "/".join([parts[0], *(quote(part, safe="") for part in parts[1:])])


def load_library() -> None:
    import_module("kubernetes.client.api_client")


@dataclass(frozen=True)
class Limits:
    """The time that one pass has."""

    reading: TimeLimit  # No list goes on to another page after this.
    ending: TimeLimit  # No answer is awaited after this.


@dataclass
class _PartList:
    items: list[Any] = field(default_factory=list)
    token: str = ""
    read_at: float = 0.0


class Kube:
    def __init__(self, api: "ApiClient", timeouts: tuple[float, float] | None = None) -> None:
        self._api = api
        self._own_timeouts = timeouts
        self.outage: UnreachableError | None = None  # Until it is cleared, no request is sent.
        self._limits: Limits | None = None
        self._part_lists: dict[str, _PartList] = {}
        self._has_answered = False
        self._silent: set[str] = set()  # The resources whose reads have timed out.

    @classmethod
    def at(cls, endpoint: str, ca_bundle: str) -> "Kube":
        # Imported here, because no heartbeat should wait for it.
        from kubernetes.client import Configuration

        return cls(api_client(Configuration(host=endpoint.rstrip("/")), ca_bundle))

    @property
    def _timeouts(self) -> tuple[float, float]:
        return self._own_timeouts or _TIMEOUT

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
        self._limits, self._has_answered, self._silent, self.outage = limits, False, set(), None

    def drop_connections(self) -> None:
        """Closes the open connections. The next request makes a new one."""
        self._api.close()  # type: ignore[no-untyped-call]

    def get(self, url: str, query: Mapping[str, str] | None = None) -> Json | None:
        """The object, or None if the API server itself says that it is not found."""
        try:
            return self.request("GET", url, query=query)
        except ApiError as error:
            if error.code == "NotFound":
                return None
            raise

    def get_if_installed(self, url: str) -> Json | None:
        """A custom resource, or None. If its kind is not installed, the 404 gives no reason."""
        try:
            return self.request("GET", url)
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    def collect(self, url: str, parse: Callable[[Json], T | None], **query: str) -> tuple[T, ...]:
        """The whole list, parsed, without the items that give None.

        In a pass, a long list raises OutOfTimeError, and the next call goes on where it stopped.
        """
        if self._limits is None:
            return tuple(item for item in map(parse, self.list(url, **query)) if item is not None)
        key, limit = f"{url} {query}", self._limits.reading.at_most(_PAGES_FOR)
        for old_key, old in tuple(self._part_lists.items()):
            if limit.clock.now() > old.read_at + _RESUME_WITHIN:
                self._part_lists.pop(old_key, None)
        part = self._part_lists.pop(key, None) or _PartList()
        while True:
            try:
                items, part.token = self._page(url, query, part.token)
            except (UnreachableError, ThrottledError):
                self._part_lists[key] = part
                raise
            part.items += (item for item in map(parse, items) if item is not None)
            part.read_at = limit.clock.now()
            if not part.token:
                return tuple(part.items)
            if limit.spent:
                self._part_lists[key] = part
                raise OutOfTimeError(f"the list {url} is too long for one pass, so it goes on")

    def list(self, url: str, **query: str) -> Iterator[Json]:
        token = ""
        while True:
            items, token = self._page(url, query, token)
            yield from items
            if not token:
                return

    def list_if_installed(self, url: str) -> Iterator[Json]:
        """The custom resources of a kind, or none if that kind is not installed."""
        try:
            yield from self.list(url)
        except ApiError as error:
            if error.status != 404:
                raise

    def request(
        self,
        method: str,
        url: str,
        body: Json | None = None,
        query: Mapping[str, str] | None = None,
    ) -> Json:
        """Sends one request. A PATCH is a JSON merge patch."""
        if self.outage is not None:
            raise self.outage.with_traceback(None)  # Spares each other drain the same timeout.
        operation = f"{method} {url}"
        # Nobody waits for an Event, so it gets no more patience than a read.
        is_write = method != "GET" and not url.endswith("/events")
        patience = self._at_most(max(_WRITE_TIMEOUT * is_write, self._timeouts[1]))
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
        """Returns status and body. Tries twice, as a frozen function's connection gets reset."""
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
        """The error for a timeout. It is an outage if two resources are silent and none answers."""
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
    """The official client, which makes no retries of its own, and trusts `ca_bundle` if given."""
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
    message, code = str(reply.get("message", "")), str(reply.get("reason", ""))
    match reply:  # A proxy's JSON can have any shape.
        case {"details": {"causes": [*causes]}}:
            for cause in causes:
                match cause:
                    case {"reason": "DisruptionBudget" | "NamespaceTerminating" as code}:
                        message = str(cause.get("message", message))
    if status == 401:
        message = "the cluster does not know this IAM identity. Give it an access entry"
    raise _BY_STATUS.get(status, ApiError)(operation, f"{message} (HTTP {status})", code, status)
