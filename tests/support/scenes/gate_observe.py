"""Set-up that is shared by the modules `gate/test_observe.py`."""

import pytest

from lastcall.kube.client import Kube


@pytest.fixture
def cluster(make_cluster, monkeypatch):
    """Fails the test if the function writes to Kubernetes or to a balancer, or raises an alarm."""
    cluster = make_cluster(gate="true", mode="observe")
    writes = []
    request = Kube.request

    def note_write(kube, method, url, *args, **kwargs):
        if method != "GET" and "lastcall-gate-probe" not in url:
            writes.append(url)
        return request(kube, method, url, *args, **kwargs)

    monkeypatch.setattr(Kube, "request", note_write)
    cluster.tick()
    yield cluster
    assert writes == []
    assert cluster.interceptor.by_function("elasticloadbalancing:*egister*") == []
    assert cluster.metric("DrainsWithDisruptions") == 0
    assert cluster.metric("Errors") == 0
