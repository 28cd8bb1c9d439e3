"""Requests that did not come from the API server."""

from lastcall.aws import messaging
from lastcall.events import Eviction
from lastcall.settings import load_settings
from tests.support.evictions import cordon, web


def test_a_forged_message_starts_no_drain_on_a_node_that_is_not_leaving(cluster):
    life = web(cluster).first
    settings = load_settings(cluster.stack.variables)
    cordon(cluster, cluster.staying)
    for instance in (cluster.leaving, cluster.staying):  # The pod is not on the cordoned one.
        hint = Eviction(instance.id, instance.node, "me", cluster.clock.now(), life.name, life.uid)
        messaging.send(cluster.cloud.admin, settings, hint)

    cluster.run_for("5s")

    assert cluster.open_drains() == []
    assert len(cluster.lines("Event ignored")) == 2
