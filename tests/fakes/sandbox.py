"""The tests' two-node sandbox, with the model of Kubernetes in place of the real control plane.

Everything else is the sandbox's own: moto, the stack, the stand-ins and the clock. A test runs on
either control plane unchanged. The model is cheaper, and its controllers keep the sandbox's time.
"""

import json
import random
import threading
from collections import deque
from io import BytesIO
from types import SimpleNamespace
from unittest.mock import patch

from urllib3 import HTTPResponse, HTTPSConnectionPool
from werkzeug import Request

from lastcall_sandbox.cluster import cluster
from tests.fakes.kubernetes.clients import AdminClient
from tests.fakes.kubernetes.controllers import WORKLOAD_CONTROLLERS
from tests.fakes.kubernetes.controllers.base import REACTION
from tests.fakes.kubernetes.objects import uid_of
from tests.fakes.kubernetes.rbac import ADMIN
from tests.fakes.kubernetes.server import ApiServer
from tests.support.cluster import Cluster

_EKS_TOKEN = "k8s-aws-v1."


class ModelledCluster(Cluster):
    """What the `cluster` fixture gives a test that runs on the model."""

    def _start_cluster(self, namespace):
        clock = SimpleNamespace(now=self.clock.now, after=self._after_without_reaction)
        server = ApiServer(clock, random.Random(0), on_bug=self.timers.fail)
        server.post_review = self._post_review
        server.start(WORKLOAD_CONTROLLERS)
        self._divert_requests_to(server)
        return _StandIns(self._exits, AdminClient(server), self.clock, self.timers, namespace)

    def _after_without_reaction(self, delay, task):
        """Has the controllers react at once, because a test sets its scene in real time."""
        self.timers.after(delay - REACTION, task)

    def _divert_requests_to(self, server):
        """Answers from the model whatever lastcall sends to the real control plane's port."""
        port = self.rig.control_plane.port
        real_urlopen = HTTPSConnectionPool.urlopen

        def answer(method, url, body=None, headers=None, preload_content=True, **_):
            user = self._authenticate(headers.get("Authorization", ""))
            status, text = server.handle(user, method, url, body, headers.get("Content-Type"))
            content = BytesIO(text.encode())
            return HTTPResponse(content, status=status, preload_content=preload_content)

        def urlopen(pool, *request, **options):
            if pool.port == port:
                return answer(*request, **options)
            return real_urlopen(pool, *request, **options)

        self._exits.enter_context(patch.object(HTTPSConnectionPool, "urlopen", urlopen))

    def _authenticate(self, header):
        """Returns the caller, or None for an EKS token whose role has no access entry."""
        token = header.removeprefix("Bearer ")
        if token.startswith(_EKS_TOKEN):
            return self.rig.control_plane.authenticator.user_of(token)
        return ADMIN

    def _post_review(self, url, review):
        """Calls the sandbox's gate without a socket. Returns None if the call fails."""
        path = url.removeprefix(self.gate_endpoint())
        if self._webhook is None or path == url:
            return None
        reply = self._webhook.answer(Request.from_values(path, method="POST", json=review))
        return json.loads(reply.data) if reply.status_code == 200 else None


class _StandIns(cluster.Cluster):
    """The sandbox's kubelet, scheduler and evictors, which here watch the model."""

    def catch_up(self):
        """Does nothing: timers deliver each change, and a step of the clock waits for timers."""

    def _watch(self, api_version, kind):
        return _Watch(self.admin.server.store[kind], self._timers)


class _Watch:
    """Delivers a resource's changes in order, from timers, so a listener may call the server."""

    def __init__(self, resource, timers):
        self.objects = {}  # By UID.
        self.listeners = []
        self.version = 0
        self._timers = timers
        self._changes = deque()
        self._delivering = threading.Lock()
        resource.listeners.append(self._on_change)

    def all(self):
        return list(self.objects.values())

    def _on_change(self, manifest, deleted):
        self._changes.append((manifest, deleted))
        self._timers.after(0, self._deliver_next)

    def _deliver_next(self):
        with self._delivering:
            manifest, deleted = self._changes.popleft()
            self.objects[uid_of(manifest)] = manifest
            if deleted:
                del self.objects[uid_of(manifest)]
            for listener in self.listeners:
                listener(manifest, deleted)
            self.version = max(self.version, int(manifest["metadata"]["resourceVersion"]))
