"""Pods that end only when their operator moves them, and nodes that Karpenter is launching."""

import pytest

from lastcall.drain.pods.verdicts import SAFE_TO_EVICT


@pytest.mark.also_real
def test_marked_workers_with_long_shutdowns_stop_side_by_side(cluster):
    options = {"start": "5s", "shutdown": "15m", "annotations": {SAFE_TO_EVICT: "false"}}
    workers = cluster.apps.deployment("worker", 3, on=cluster.node, **options).on(cluster.node)
    cluster.begin()
    cluster.run_for("3m")
    assert [worker.signalled_at is not None for worker in workers] == [True] * 3
