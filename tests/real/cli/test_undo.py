"""`lastcall undo`, on the real control plane. No test runs the function after its stack's end."""

import json

import pytest

from lastcall.drain.model import marks
from lastcall.errors import DeniedError
from lastcall.kube import nodes, pods
from lastcall_cli.kube.kubeconfig import open_cluster
from lastcall_sandbox.cluster.admin import pod_path
from lastcall_sandbox.timing import wait_until
from tests.support.evictions import cordon, web


def stored(cluster, life):
    return cluster.admin.request("GET", pod_path(life.pod))


def annotations(cluster, life):
    return stored(cluster, life)["metadata"].get("annotations", {})


def taints(cluster, instance):
    return [taint["key"] for taint in cluster.cluster.node(instance.node)["spec"].get("taints", [])]


def steer(cluster, instance):
    cluster.patch_node({"spec": {"taints": [marks.STEERING_TAINT]}}, instance)


def test_it_undoes_a_drain_whose_stack_has_gone_and_needs_no_aws(cluster, lastcall):
    cluster.patch_node({"metadata": {"labels": {marks.EXCLUDE_LABEL: "false"}}})
    app = web(cluster, start="10m")
    session = cluster.apps.pod("session", on=cluster.node).first
    before = stored(cluster, app.first)["metadata"]
    cluster.begin()
    cluster.run(lambda: "lastcall/detached" in annotations(cluster, app.first), "1m")
    cluster.run(lambda: "lastcall/stop-at" in annotations(cluster, session), "1m")
    wait_until(lambda: len(app.lives) == 2, "the successor")
    assert cluster.marks() == {"cordon", "taint", "label"}
    calls = len(cluster.interceptor.calls)

    result = lastcall("undo", "--yes")

    assert result.code == 0
    assert cluster.interceptor.calls[calls:] == []
    node = cluster.cluster.node(cluster.node)
    assert not node["spec"].get("unschedulable")
    assert "lastcall/draining" not in taints(cluster, cluster.leaving)
    assert node["metadata"]["labels"][marks.EXCLUDE_LABEL] == "false"
    left = node["metadata"].get("annotations", {}).keys()
    assert left.isdisjoint({marks.MARKS_ANNOTATION, marks.NO_SCALE_DOWN})
    after = stored(cluster, app.first)["metadata"]
    for key in ("labels", "annotations", "ownerReferences"):
        assert after.get(key) == before.get(key)
    assert "lastcall/stop-at" not in annotations(cluster, session)
    assert "are not registered again" in result.err
    assert lastcall("undo").out == "No cordon, taint, label or annotation of lastcall was found.\n"


def test_a_pod_that_release_0_2_0_detached_is_given_back(cluster, lastcall):
    app = web(cluster, start="10m")
    before = stored(cluster, app.first)["metadata"]
    (owner,) = before["ownerReferences"]
    mark = {
        "format": 1,
        "deployment": "web",
        "owner_uid": owner["uid"],
        "at": 1.0,
        "ready": 1,
        "labels": before["labels"],
        "annotations": {"lastcall/drain": None},
    }
    metadata = {
        "labels": dict.fromkeys(before["labels"]) | {"lastcall/detached": "true"},
        "annotations": {"lastcall/detached": json.dumps(mark), "lastcall/drain": "evict"},
        "ownerReferences": [owner | {"controller": False}],
    }
    cluster.admin.request("PATCH", pod_path(app.first.pod), {"metadata": metadata})

    assert lastcall("undo", "--yes").code == 0

    after = stored(cluster, app.first)["metadata"]
    for key in ("labels", "annotations", "ownerReferences"):
        assert after.get(key) == before.get(key)


def test_a_pod_that_was_set_unready_on_an_unmarked_node_serves_again(cluster, lastcall):
    life = web(cluster).first
    kube = open_cluster(None)
    pod = pods.get_named(kube, cluster.apps.namespace, life.name)
    pods.set_readiness(kube, pod, ready=False)

    (change,) = lastcall("undo", "--yes", "-o", "json").json["changes"]

    assert change["applied"]
    assert not pods.get(kube, pod).set_unready


@pytest.mark.parametrize("annotation", [json.dumps({"format": 1}), None], ids=["kept", "lost"])
def test_someone_elses_cordon_stays(cluster, lastcall, annotation):
    ours = {"annotations": {marks.MARKS_ANNOTATION: annotation}}
    cluster.patch_node({"metadata": ours, "spec": {"taints": [marks.TAINT]}})
    cordon(cluster)

    assert "stays cordoned" in lastcall("undo", "--yes").out
    assert cluster.marks() == {"cordon"}


def test_it_changes_only_what_it_was_told_to(cluster, lastcall):
    steer(cluster, cluster.leaving)
    steer(cluster, cluster.staying)

    assert lastcall("undo", "--dry-run").code == 0
    assert lastcall("undo", stdin="n\n").code == 1
    assert lastcall("undo", "no-such-node", "--yes").code == 3
    assert taints(cluster, cluster.leaving) == ["lastcall/refresh"]

    assert lastcall("undo", cluster.leaving.id, stdin="y\n").code == 0
    assert taints(cluster, cluster.leaving) == []
    assert taints(cluster, cluster.staying) == ["lastcall/refresh"]


def test_it_goes_on_past_a_failure_and_exits_with_1(cluster, lastcall, monkeypatch):
    first, second = sorted((cluster.leaving, cluster.staying), key=lambda instance: instance.node)
    steer(cluster, first)
    steer(cluster, second)
    broken = cluster.apps.pod("broken", annotations={"lastcall/detached": "{"}).first
    patch_node = nodes.patch_node

    def deny_the_first(kube, name, patch):
        if name == first.node:
            raise DeniedError("patching the Node", "forbidden")
        return patch_node(kube, name, patch)

    monkeypatch.setattr(nodes, "patch_node", deny_the_first)

    result = lastcall("undo", "--yes", "-o", "json")

    assert result.code == 1
    failed = [change["name"] for change in result.json["changes"] if change["error"]]
    assert failed == [first.node, f"{cluster.apps.namespace}/{broken.name}"]
    assert taints(cluster, second) == []


@pytest.mark.slow
def test_it_warns_of_the_gates_webhook_until_that_is_removed(make_cluster, lastcall):
    cluster = make_cluster(gate="true")
    assert "kubectl delete mutatingwebhookconfiguration lastcall" in lastcall("undo").err

    configurations = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations"
    cluster.admin.request("DELETE", f"{configurations}/lastcall")

    assert lastcall("undo").err == ""
