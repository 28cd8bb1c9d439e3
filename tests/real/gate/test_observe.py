"""Observe mode records what someone else's evictions cost."""

import pytest

from lastcall.clock import format_time
from tests.support.evictions import kinds
from tests.support.scenes.gate_observe import cluster as cluster


@pytest.mark.slow
def test_a_drain_that_follows_at_once_has_its_own_record_if_its_cordon_is_dated(cluster):
    """The sandbox runs no node lifecycle controller, so the test adds the taint that it would."""
    taint = {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}
    for name in ("first", "second"):
        cluster.apps.pod(name, on=cluster.node)
        dated = taint | {"timeAdded": format_time(cluster.clock.now())}
        cluster.patch_node({"spec": {"unschedulable": True, "taints": [dated]}})
        cluster.kubectl_drain(cluster.leaving)
        cluster.run_for("15s")
        cluster.patch_node({"spec": {"unschedulable": None, "taints": None}})

    assert [kinds(record) for record in cluster.finished_drains()] == [["session-lost"]] * 2
