"""Connects the sandbox's client and lastcall's client to the model, in place of a socket."""

import json
import math
from types import SimpleNamespace
from urllib.parse import urlencode

from kubernetes.client import Configuration
from urllib3.exceptions import NewConnectionError, ReadTimeoutError

from lastcall.kube.gate import PROBE
from lastcall_sandbox.cluster.admin import Admin, RefusedError
from tests.fakes.clock import Killed
from tests.fakes.kubernetes.api import MERGE_PATCH, Call
from tests.fakes.kubernetes.rbac import ADMIN

HOST = "https://model.invalid"


class AdminClient(Admin):
    """The client of the sandbox's stand-ins and of tests. It has every right, and no latency."""

    def __init__(self, server, name="admin"):
        self.server = server
        self._user = ADMIN | {"username": name}

    def as_user(self, name):
        return AdminClient(self.server, name)

    def request(self, method, path, body=None, **query):
        url = f"{path}?{urlencode(query)}"
        status, text = self.server.handle(self._user, method, url, _to_json(body), MERGE_PATCH)
        if status >= 300:
            raise RefusedError(status, text)
        return json.loads(text)


class Transport:
    """Replaces the official ApiClient, so that all of lastcall's own client runs.

    It is also the network, which a test can make slow or break.
    """

    configuration = Configuration(host=HOST)
    user_agent = "model"

    def __init__(self, server, user):
        self.latency = lambda method, path: 0.0  # In seconds. An infinite one is a hang.
        self.is_down = False  # Each connection is refused.
        self.writes_until_killed = math.inf  # Lambda kills the function after so many more.
        self.listeners = []  # Each gets the Call and its query, just before the server does.
        self.requests_sent = 0
        self._server = server
        self._user = user

    def close(self):
        pass

    def call_api(self, method, url, headers, body, _request_timeout):
        if self.is_down:
            raise NewConnectionError(None, "Connection refused")
        self.requests_sent += 1
        url = url.removeprefix(HOST)
        path, _, query = url.partition("?")
        self._wait(method, path, read_timeout=_request_timeout[1])
        call = Call.parse(method, path)
        for listener in self.listeners:
            listener(call, query)
        content_type = headers["Content-Type"]
        status, text = self._server.handle(self._user, method, url, _to_json(body), content_type)
        if method != "GET" and call.plural != "events" and call.name != PROBE:
            self.writes_until_killed -= 1
            if self.writes_until_killed == 0:
                raise Killed
        return SimpleNamespace(status=status, read=text.encode)

    def _wait(self, method, path, read_timeout):
        latency = self.latency(method, path)
        if latency:
            self._server.store.clock.sleep(min(latency, read_timeout))
        if latency > read_timeout:
            raise ReadTimeoutError(None, path, "Read timed out")


def _to_json(body):
    return None if body is None else json.dumps(body)
