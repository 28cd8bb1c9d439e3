"""The order of the waves."""


def test_an_evicted_daemonset_stays_gone(cluster):
    agent = cluster.apps.daemonset("agent")
    cluster.apps.daemonset("dns", critical=True, shutdown="10s")

    cluster.scale_in()

    assert len(agent.on(cluster.node)) == 1
    assert agent.on(cluster.staying.node)[0].running
