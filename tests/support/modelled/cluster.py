"""The tests' two-node sandbox, on the model."""

import json
from unittest.mock import patch

from urllib3 import HTTPSConnectionPool
from werkzeug import Request

from lastcall_sandbox.cluster import cluster
from tests.support.cluster import Cluster
from tests.support.modelled.server import Server


class _StandIns(cluster.Cluster):
    def catch_up(self):
        """Each change is told from a timer, and a step of the clock waits for those."""

    def _watch(self, api_version, kind):
        return self.admin.watch(kind)


class ModelledCluster(Cluster):
    def _post_review(self, url, review):
        """With no socket. Returns None for a failed call."""
        path = url.removeprefix(self.gate_endpoint())
        if self._webhook is None or path == url:
            return None
        reply = self._webhook.answer(Request.from_values(path, method="POST", json=review))
        return json.loads(reply.data) if reply.status_code == 200 else None

    def _start_cluster(self, namespace):
        plane = self.rig.control_plane
        server = Server(self.clock, self.timers, plane.authenticator, self._post_review)
        urlopen = HTTPSConnectionPool.urlopen

        def divert(pool, *request, **options):
            if pool.port == plane.port:
                return server.urlopen(*request, **options)
            return urlopen(pool, *request, **options)

        self._exits.enter_context(patch.object(HTTPSConnectionPool, "urlopen", divert))
        return _StandIns(self._exits, server, self.clock, self.timers, namespace)
