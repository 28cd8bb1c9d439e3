"""The model as an API server: for many threads, with watches, behind urllib3."""

import json
import random
import threading
from collections import deque
from io import BytesIO
from types import SimpleNamespace
from urllib.parse import parse_qsl

from urllib3 import HTTPResponse

from lastcall_sandbox.binaries import KUBERNETES
from lastcall_sandbox.cluster.admin import Admin, RefusedError
from tests.handover.model.api import MERGE_PATCH, Call, answer
from tests.handover.model.clients import authorize
from tests.handover.model.cluster import CONTROLLERS
from tests.handover.model.controller import REACTION
from tests.handover.model.store import StatusError, Store
from tests.support.modelled.defaults import with_defaults, without_empty_fields

_EKS_TOKEN = "Bearer k8s-aws-v1."


class _Store(Store):
    def create(self, thing, *, dry_run=False):
        return super().create(with_defaults(thing), dry_run=dry_run)

    def update(self, thing, *, dry_run=False):
        return super().update(without_empty_fields(thing), dry_run=dry_run)


class Server(Admin):
    """Is its own administrator's client. A request that the model cannot answer fails the test."""

    def __init__(self, clock, timers, authenticator):
        self._authenticator = authenticator
        self._timers = timers
        self._lock = threading.Lock()
        self._store = _Store(SimpleNamespace(now=clock.now, after=self._after), random.Random(0))
        for controller in CONTROLLERS:
            controller(self._store)

    def request(self, method, path, body=None, **query):
        try:
            reply = self._answer(Call.parse(method, path), json.dumps(body), query, MERGE_PATCH)
        except StatusError as error:
            raise RefusedError(error.code, str(error)) from None
        return json.loads(reply)

    def urlopen(self, method, url, body=None, headers=None, preload_content=True, **_):
        """For lastcall's own client. The function has the rights of infra/rbac.yaml."""
        path, _, query = url.partition("?")
        if path == "/version":
            return _response(200, json.dumps({"gitVersion": f"v{KUBERNETES}"}), preload_content)
        call, kind = Call.parse(method, path), headers.get("Content-Type")
        try:
            self._admit(call, headers.get("Authorization", ""))
            reply = self._answer(call, body or "null", dict(parse_qsl(query)), kind)
            status = 201 if method == "POST" else 200
        except StatusError as error:
            status, reply = error.code, json.dumps(error.body)
        except Exception as error:
            self._timers.fail(error)  # The client would take it for an outage.
            raise
        return _response(status, reply, preload_content)

    def watch(self, kind):
        return _Watch(self._store[kind], self._timers)

    def _admit(self, call, token):
        if not token.startswith(_EKS_TOKEN):
            return
        if self._authenticator.groups is None:
            raise StatusError(401, "Unauthorized", "Unauthorized")
        authorize(call)

    def _answer(self, call, body, query, content_type):
        with self._lock:
            return json.dumps(answer(self._store, call, json.loads(body), query, content_type))

    def _after(self, delay, task):
        """The controllers react at once, as a scene is set in real time."""

        def run():
            with self._lock:
                task()

        self._timers.after(delay - REACTION, run)


def _response(status, text, preload_content):
    return HTTPResponse(BytesIO(text.encode()), status=status, preload_content=preload_content)


class _Watch:
    """Tells of each change in order, from a timer, so that a listener may call the server."""

    def __init__(self, resource, timers):
        self.objects, self.listeners, self.version = {}, [], 0
        self._timers = timers
        self._changes = deque()
        self._telling = threading.Lock()
        resource.listeners.append(self._on_change)

    def all(self):
        return list(self.objects.values())

    def _on_change(self, thing, deleted):
        self._changes.append((thing, deleted))
        self._timers.after(0, self._tell_next)

    def _tell_next(self):
        with self._telling:
            thing, deleted = self._changes.popleft()
            self.objects[thing["metadata"]["uid"]] = thing
            if deleted:
                del self.objects[thing["metadata"]["uid"]]
            for listener in self.listeners:
                listener(thing, deleted)
            self.version = max(self.version, int(thing["metadata"]["resourceVersion"]))
