"""The model as an API server: for many threads, with watches, behind urllib3."""

import copy
import json
import random
import threading
from collections import deque
from io import BytesIO
from types import SimpleNamespace
from urllib.parse import parse_qsl

from urllib3 import HTTPResponse

from lastcall.clock import format_time
from lastcall_sandbox.binaries import KUBERNETES
from lastcall_sandbox.cluster.admin import Admin, RefusedError
from tests.handover.model.api import MERGE_PATCH, Call, answer
from tests.handover.model.clients import authorize
from tests.handover.model.cluster import CONTROLLERS
from tests.handover.model.controller import REACTION
from tests.handover.model.objects import is_terminating
from tests.handover.model.store import Resource, StatusError, Store
from tests.support.modelled.admission import admit
from tests.support.modelled.defaults import with_defaults, without_empty_fields

_EKS_TOKEN = "Bearer k8s-aws-v1."
_ADMIN = {"username": "admin", "groups": ["system:masters"]}
_GATE = "lastcall-gate"
_ONLY_STORED = "rbac.authorization.k8s.io/v1", "flowcontrol.apiserver.k8s.io/v1"
_FINALIZED = "Node", "NodeClaim"  # The kinds whose finalizers the model honours.


class _Store(Store):
    def serve_kind_of(self, thing):
        if thing["kind"] not in self.by_kind:
            self._serve(Resource(thing["apiVersion"], thing["kind"], is_namespaced=False))

    def create(self, thing, *, dry_run=False):
        made = super().create(with_defaults(thing), dry_run=dry_run)
        if thing["kind"] == "NodeClaim" and not dry_run:
            return self.patch(made, {"status": thing.get("status", {})})
        return made

    def update(self, thing, *, dry_run=False):
        updated = super().update(without_empty_fields(thing), dry_run=dry_run)
        if thing["kind"] in _FINALIZED and is_terminating(updated) and not _finalizers(updated):
            return updated if dry_run else self._remove(updated)
        return updated

    def delete(self, thing, options=None, *, dry_run=False):
        if thing["kind"] not in _FINALIZED or not _finalizers(thing) or dry_run:
            return super().delete(thing, options, dry_run=dry_run)
        since = thing["metadata"].get("deletionTimestamp", format_time(self.clock.now()))
        return self.patch(thing, {"metadata": {"deletionTimestamp": since}})


def _finalizers(thing):
    return thing["metadata"].get("finalizers")


class Server(Admin):
    """Is its own administrator's client. A request that the model cannot answer fails the test."""

    def __init__(self, clock, timers, authenticator, post):
        self._post = post
        self._user = _ADMIN
        self._authenticator = authenticator
        self._timers = timers
        self._lock = threading.Lock()
        self._store = _Store(SimpleNamespace(now=clock.now, after=self._after), random.Random(0))
        for controller in CONTROLLERS:
            controller(self._store)

    def as_user(self, name):
        other = copy.copy(self)
        other._user = _ADMIN | {"username": name}
        return other

    def create(self, thing):
        if thing["apiVersion"] in _ONLY_STORED:  # Only the gate's own are applied here.
            self._store.serve_kind_of(thing)
        return super().create(thing)

    def request(self, method, path, body=None, **query):
        call = Call.parse(method, path)
        try:
            reply = self._answer(call, json.dumps(body), query, MERGE_PATCH, self._user)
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
            user = self._authorize(call, headers.get("Authorization", ""))
            reply = self._answer(call, body or "null", dict(parse_qsl(query)), kind, user)
            status = 201 if method == "POST" else 200
        except StatusError as error:
            status, reply = error.code, json.dumps(error.body)
        except Exception as error:
            self._timers.fail(error)  # The client would take it for an outage.
            raise
        return _response(status, reply, preload_content)

    def watch(self, kind):
        return _Watch(self._store[kind], self._timers)

    def _authorize(self, call, header):
        """Returns the caller."""
        if not header.startswith(_EKS_TOKEN):
            return _ADMIN
        user = self._authenticator.user_of(header.removeprefix("Bearer "))
        if user and user["username"] == _GATE:
            self._authorize_gate(call)
            return user
        if self._authenticator.groups is None:
            raise StatusError(401, "Unauthorized", "Unauthorized")
        authorize(call)
        return user or _ADMIN

    def _authorize_gate(self, call):
        role = self._store["ClusterRole"].objects.get((None, _GATE), {"rules": []})
        if call.plural and not any(
            call.plural in rule["resources"]
            and call.verb in rule["verbs"]
            and call.name in rule.get("resourceNames", [call.name])
            for rule in role["rules"]
        ):
            raise StatusError(403, "Forbidden", f'cannot {call.verb} resource "{call.plural}"')

    def _answer(self, call, body, query, content_type, user):
        """The gate is asked without the lock, as it calls back."""
        body = admit(self._store, self._post, call, json.loads(body), query, user)
        with self._lock:
            return json.dumps(answer(self._store, call, body, query, content_type))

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
