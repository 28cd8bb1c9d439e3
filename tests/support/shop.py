"""A node with one of everything, and what must be true of its drain whatever went wrong."""


class Shop:
    """An app, a log shipper and a load balancer on the leaving node."""

    def __init__(self, cluster, hook_timeout=120, shutdown="3s", delay="6s"):
        self.cluster = cluster
        cluster.groups.put_hook("workers", cluster.hook, hook_timeout)
        self.app = cluster.apps.deployment("app", on=cluster.node, shutdown=shutdown).first
        (self.shipper,) = cluster.apps.daemonset("shipper").on(cluster.node)
        members = [cluster.leaving, cluster.staying]
        self.pool = cluster.add_balancer("web", "alb", delay=delay, members=members)

    def assert_drained_safely(self, outcome="clean", earlier=()):
        """Finishes the drain. Asserts that the hook was held long enough and completed once."""
        cluster = self.cluster
        record = cluster.finish()
        cluster.assert_completed_once()  # A hook that got no heartbeat is closed by "timeout".
        assert self.pool.quiet_at(*self.pool.of(cluster.leaving.id)) <= cluster.action().closed_at
        assert not self.app.killed
        assert not self.shipper.killed
        assert self.app.gone_at <= self.shipper.signalled_at
        assert [drain.outcome for drain in cluster.finished_drains()] == [outcome, *earlier], (
            record.reason
        )
        assert cluster.open_drains() == []
        return record
