"""The sandbox's kubelet, kube-proxy and `ip` controller, when someone sets a pod unready."""

import pytest

from lastcall_sandbox.cluster.admin import pod_path
from lastcall_sandbox.cluster.kube_proxy import KubeProxy
from lastcall_sandbox.timing import wait_until


def conditions(cluster, life):
    status = cluster.admin.request("GET", pod_path(life.pod))["status"]
    return {condition["type"]: condition["status"] for condition in status["conditions"]}


def overwrite(cluster, life, **changes):
    """Overwrites the pod's conditions, as anyone can who may patch pods/status."""
    written = [
        {"type": kind, "status": status}
        for kind, status in (conditions(cluster, life) | changes).items()
    ]
    patch = {"status": {"conditions": written}}
    cluster.admin.request("PATCH", pod_path(life.pod) + "/status", patch)


def await_endpoint(cluster, life, *, ready):
    def has_followed():
        return any(
            endpoint["conditions"]["ready"] is ready
            for part in cluster.cluster.slices.all()
            for endpoint in part["endpoints"] or []
            if endpoint.get("targetRef", {}).get("uid") == life.uid
        )

    wait_until(has_followed, "the EndpointSlice")


def tick_in(cluster, span):
    cluster.cluster.kubelet.first_tick = cluster.clock.now() + span


def test_the_kubelet_writes_its_own_view_back_at_its_next_tick(cluster):
    life = cluster.apps.pod("web").first
    tick_in(cluster, 8)

    overwrite(cluster, life, Ready="False", Gate="True")
    cluster.run_for("3s")
    assert conditions(cluster, life)["Ready"] == "False"

    cluster.run_for("6s")
    assert conditions(cluster, life).items() >= {"Ready": "True", "Gate": "True"}.items()


def test_a_failing_probe_lasts_until_it_passes_whatever_others_write(cluster):
    life = cluster.apps.pod("web").first
    kubelet = cluster.cluster.kubelet

    kubelet.fail_probe(life)
    overwrite(cluster, life, Ready="True")
    cluster.run_for("12s")
    assert conditions(cluster, life).items() >= {("Ready", "False"), ("ContainersReady", "False")}

    kubelet.pass_probe(life)
    assert conditions(cluster, life).items() >= {("Ready", "True"), ("ContainersReady", "True")}


def test_a_container_that_exits_stays_ended(cluster):
    containers = [{"name": name, "image": "sandbox.invalid/none"} for name in ("main", "proxy")]
    life = cluster.apps.pod("task", spec={"containers": containers, "restartPolicy": "Never"}).first

    cluster.cluster.kubelet.exit_container(life, "main")
    cluster.run_for("12s")

    states = [list(container["state"]) for container in life.pod["status"]["containerStatuses"]]
    assert states == [["terminated"], ["running"]]
    assert conditions(cluster, life)["Ready"] == "False"


@pytest.mark.slow
def test_an_unready_pod_leaves_kube_proxy_but_is_a_target_until_its_probe_fails(cluster):
    proxy = KubeProxy(cluster.clock, cluster.cluster.services, cluster.cluster.slices)
    app = cluster.apps.deployment("web", 2, serves=True)
    port = cluster.apps.service(app)
    (life, other) = app.lives
    (target,) = cluster.add_ip_balancer(app).of(life.address)
    tick_in(cluster, 9.9)

    overwrite(cluster, life, Ready="False")
    await_endpoint(cluster, life, ready=False)
    cluster.run_for("1.5s")
    assert proxy.pods_behind(cluster.node, port) == [other.uid]
    assert not target.leaving

    cluster.run_for("10s")
    await_endpoint(cluster, life, ready=True)
    cluster.cluster.kubelet.fail_probe(life)
    await_endpoint(cluster, life, ready=False)
    cluster.run_for("1s")
    assert target.leaving


@pytest.mark.slow
def test_a_deregistered_address_comes_back_once_the_controllers_cache_has_expired(cluster):
    app = cluster.apps.deployment("web", 2, serves=True)
    cluster.apps.service(app)
    pool = cluster.add_ip_balancer(app)
    (life, other) = app.lives

    def is_back_after(change, *, ready):
        change(other)
        await_endpoint(cluster, other, ready=ready)
        cluster.run_for("1s")
        return not pool.of(life.address)[0].leaving

    kubelet = cluster.cluster.kubelet
    assert is_back_after(kubelet.fail_probe, ready=False)
    pool.deregister(life.address, pool.port, by="api")
    assert not is_back_after(kubelet.pass_probe, ready=True)
    cluster.clock.jump_to(cluster.clock.now() + 300)
    assert is_back_after(kubelet.fail_probe, ready=False)
