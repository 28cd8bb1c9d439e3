"""`kubectl drain`, kured, and whoever else evicts under a plain cordon."""

from tests.support.evictions import (
    ask,
    cordon,
    web,
)


def test_a_cordon_a_dry_run_and_an_ordinary_node_start_nothing(cluster):
    app = web(cluster)
    other = web(cluster, on=cluster.staying.node, name="other")
    cordon(cluster)
    cluster.tick()

    answers = [
        ask(cluster, app.first, query={"dryRun": "All"}),
        ask(cluster, app.first, dryRun=["All"]),
        ask(cluster, other.first),
    ]
    cluster.run(lambda: other.first.gone_at)

    assert answers == [(201, "")] * 3
    assert app.first.signalled_at is None
    assert cluster.open_drains() == []
    assert cluster.marks() == {"cordon"}
    assert cluster.metric("GateNotReached") == 0
