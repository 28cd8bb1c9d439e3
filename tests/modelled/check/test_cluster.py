"""The check of a live cluster, and that it agrees with real drains."""

import pytest

from tests.support.scenes.check_cluster import apply, by_name, foretold, harms_in


@pytest.mark.slow
@pytest.mark.parametrize("is_remedied", [False, True])
def test_what_it_says_holds_a_node_does_so_until_it_is_remedied(
    make_cluster, lastcall, is_remedied
):
    cluster = make_cluster(max_hold="1m")
    apps = cluster.apps
    here = {"on": cluster.node, "grace": "5s"}
    apps.budget(apps.deployment("guarded", 2, **here), max_unavailable=0)
    apps.pod("bare", **here)
    apps.service(apps.statefulset("db", **here))

    found = lastcall("check", "-n", apps.namespace, "--set", "MaxHold=1m", "-o", "json")
    if is_remedied:
        for workload in by_name(found).values():
            apply(cluster, workload["remedy"]["patches"])
    cluster.run_for("2s")

    assert foretold(found).keys() == {"guarded", "bare", "db"}
    assert harms_in(cluster.scale_in()) == (
        {"db": {("last-replica", True)}} if is_remedied else foretold(found)
    )
