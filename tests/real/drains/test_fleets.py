"""Many nodes at once."""

from lastcall.kube import client


def test_lists_are_paged(make_cluster, monkeypatch):
    cluster = make_cluster(replace_pods="false")
    monkeypatch.setattr(client, "_PAGE", 2)
    app = cluster.apps.deployment("app", 5, on=cluster.node, shutdown="5s")
    cluster.begin()
    assert len(cluster.record().closing.residents) == 5
    assert len(app.on(cluster.node)) == 5
