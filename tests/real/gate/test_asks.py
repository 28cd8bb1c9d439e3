"""Under a cordon, an eviction is prepared while it is tried again, and is owed nothing after."""

import pytest

from lastcall.clock import format_time
from tests.support.evictions import (
    ask,
    cordon,
    keep_asking,
    web,
)
from tests.support.webhook import refusing_user


@pytest.mark.parametrize("is_same_cordon", [True, False])
def test_a_refusal_counts_only_under_its_own_cordon(cluster, is_same_cordon):
    """The sandbox runs no node lifecycle controller, so the test adds the taint that it would."""

    def cordon_now():
        taint = {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}
        dated = taint | {"timeAdded": format_time(cluster.clock.now())}
        cluster.patch_node({"spec": {"unschedulable": True, "taints": [dated]}})

    app = web(cluster)
    cordon_now()
    assert ask(cluster, app.first)[0] == 429
    cluster.run_for("2m")
    if not is_same_cordon:
        cordon_now()

    assert ask(cluster, app.first)[0] == (201 if is_same_cordon else 429)


@pytest.mark.slow
def test_what_a_policy_forbids_the_evictor_is_not_done_by_lastcall(cluster):
    app = web(cluster)
    with refusing_user(cluster, app.first, "intern"):
        cordon(cluster)

        assert keep_asking(cluster, app.first, "2m", user="intern") == 403
        record = cluster.finish()

    assert app.first.signalled_at is None
    assert record.outcome == "called-off"
