import time

import pytest

from lastcall.errors import ApiError
from lastcall.kube.client import Kube
from tests.support.shinyproxy import server, session


@pytest.fixture
def cluster(make_cluster):
    return make_cluster(head_start="0s")


def listed(lastcall, *flags):
    result = lastcall("orphans", "-o", "json", *flags)
    assert "private-user-name" not in result.out
    return [(orphan["name"], orphan["status"], orphan["rule"]) for orphan in result.json["orphans"]]


def pod_then_server(cluster, config):
    old = session(cluster, "sp-pod-old", cluster.node)
    time.sleep(1.1)  # Kubernetes keeps times in whole seconds.
    server(cluster, cluster.node, config=config)
    return old, session(cluster, "sp-pod-new", cluster.node, config=config)


@pytest.mark.also_real
def test_after_a_restart_old_pods_are_suspected_and_go_once_the_store_is_declared(
    cluster, lastcall
):
    old, new = pod_then_server(cluster, "aaa")
    assert listed(lastcall) == [("sp-pod-old", "suspected", "restarted-server")]

    assert "No pod is proven" in lastcall("orphans", "--delete", "--yes").err
    assert lastcall("orphans", "--delete", "--memory-store", stdin="n\n").code == 1
    cluster.run_for("1s")
    assert old.running

    assert lastcall("orphans", "--delete", "--memory-store", stdin="y\n").code == 0
    cluster.run_for("1s")
    assert not old.running
    assert new.running


def test_after_an_update_in_redis_mode_none_is_listed(cluster, lastcall):
    pod_then_server(cluster, "bbb")
    assert listed(lastcall) == listed(lastcall, "--no-stack") == []


def test_the_stacks_word_that_sessions_survive_is_never_overruled(make_cluster, lastcall):
    pod_then_server(make_cluster(head_start="0s", shinyproxy_sessions_survive="true"), "aaa")

    assert listed(lastcall) == []
    assert lastcall("orphans", "--memory-store").code == 2


@pytest.mark.also_real
def test_a_server_that_is_only_scaled_to_zero_is_not_missing(cluster, lastcall):
    session(cluster, "sp-pod-1", cluster.node)
    session(cluster, "sp-pod-2", cluster.node, realm="retired")
    life = server(cluster, cluster.node)
    path = f"/apis/apps/v1/namespaces/{cluster.apps.namespace}/deployments/shinyproxy"
    cluster.admin.request("PATCH", path, {"spec": {"replicas": 0}})
    cluster.run(lambda: life.uid not in cluster.cluster.pods.objects)

    assert listed(lastcall) == [("sp-pod-2", "suspected", "no-server")]


def test_a_missing_server_is_proven_by_a_second_look(cluster, lastcall, monkeypatch):
    session(cluster, "sp-pod-1", cluster.node)
    monkeypatch.setattr("lastcall_cli.commands.drains.orphans.NO_SERVER_FOR", -1)
    monkeypatch.setattr("lastcall_cli.orphans.NO_SERVER_FOR", 0)

    assert listed(lastcall, "--confirm-no-server") == [("sp-pod-1", "proven", "no-server")]


def test_on_an_api_error_none_is_listed_or_deleted(cluster, lastcall, monkeypatch):
    old, _ = pod_then_server(cluster, "aaa")
    request = Kube.request

    def failing(kube, method, url, *rest, **named):
        if "shinyproxies" in url:
            raise ApiError(f"GET {url}", "etcd is down (HTTP 500)", "InternalError")
        return request(kube, method, url, *rest, **named)

    monkeypatch.setattr(Kube, "request", failing)
    result = lastcall("orphans", "--delete", "--memory-store", "--yes")
    cluster.run_for("1s")

    assert result.code == 3
    assert result.out == ""
    assert old.running
