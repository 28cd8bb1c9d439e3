"""The tests' two-node sandbox, on the model."""

from unittest.mock import patch

from urllib3 import HTTPSConnectionPool

from lastcall_sandbox.cluster import cluster
from tests.support.cluster import Cluster
from tests.support.modelled.server import Server


class _StandIns(cluster.Cluster):
    def catch_up(self):
        """Each change is told from a timer, and a step of the clock waits for those."""

    def _watch(self, api_version, kind):
        return self.admin.watch(kind)


class ModelledCluster(Cluster):
    def _start_cluster(self, namespace):
        plane = self.rig.control_plane
        server = Server(self.clock, self.timers, plane.authenticator)
        urlopen = HTTPSConnectionPool.urlopen

        def divert(pool, *request, **options):
            if pool.port == plane.port:
                return server.urlopen(*request, **options)
            return urlopen(pool, *request, **options)

        self._exits.enter_context(patch.object(HTTPSConnectionPool, "urlopen", divert))
        return _StandIns(self._exits, server, self.clock, self.timers, namespace)
