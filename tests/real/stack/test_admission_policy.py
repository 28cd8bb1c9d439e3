"""The real API server keeps the function to its own marks. Every real drain shows the rest."""

import json

import pytest

from lastcall.aws import eks
from lastcall.errors import ApiError
from lastcall.kube.client import Kube
from lastcall_sandbox.cluster.admin import pod_path
from lastcall_sandbox.timing import wait_until

LEAVING = "lastcall-leaving"
THEIR_TAINT = {"key": "dedicated", "effect": "NoSchedule"}


@pytest.fixture
def patch(cluster):
    """A function that patches with lastcall's role, and returns the refusal, or None."""
    plane = cluster.rig.control_plane
    kube = Kube.at(plane.url, plane.ca_file.read_text())
    kube.use_token(eks.make_token(cluster.cloud.as_function, cluster.name))

    def send(path, body):
        try:
            kube.request("PATCH", path, body)
        except ApiError as error:
            assert "ValidatingAdmissionPolicy 'lastcall'" in error.cause  # noqa: PT017
            return error.cause
        return None

    label = metadata(labels={"probe": "1"})
    wait_until(lambda: send(f"/api/v1/nodes/{cluster.node}?dryRun=All", label), "the policy", 10)
    return send


@pytest.fixture
def pod(cluster):
    return cluster.apps.pod("web", on=cluster.node, labels={"tier": "web"}).first.pod


def metadata(**fields):
    return {"metadata": fields}


def with_label(value, kept):
    marks = json.dumps({"format": 1, "deployment": "web", "labels": {"tier": kept}})
    return metadata(labels={"tier": value}, annotations={"lastcall/detached": marks})


def test_it_can_change_nothing_of_a_pod_but_its_marks(cluster, patch, pod):
    path = pod_path(pod)
    live = cluster.admin.request("GET", path)
    containers = [container | {"image": "evil"} for container in live["spec"]["containers"]]
    gate_opened = [*live["status"]["conditions"], {"type": "example.com/gate", "status": "True"}]

    for where, body, words in (
        (path, {"spec": {"containers": containers}}, "nothing in a pod's spec"),
        (path, {"spec": {"activeDeadlineSeconds": 1}}, "nothing in a pod's spec"),
        (path, metadata(labels={"role": "admin"}), "lastcall-leaving"),
        (path, metadata(labels={"lastcall/detached": "true"}), "lastcall-leaving"),
        (path, metadata(labels={"tier": "database"}), "lastcall-leaving"),
        (path, metadata(labels={"tier": None}), "lastcall-leaving"),
        (path, metadata(annotations={"example.com/role": "admin"}), "annotations that it uses"),
        (path, metadata(annotations={"lastcall/drain": "evict"}), "annotations that it uses"),
        (path, metadata(finalizers=["example.com/stay"]), "no finalizer"),
        (f"{path}/status", metadata(labels={"role": "admin"}), "lastcall-leaving"),
        (f"{path}/status", {"status": {"phase": "Failed"}}, "only the Ready condition"),
        (f"{path}/status", {"status": {"conditions": gate_opened}}, "only the Ready condition"),
    ):
        assert words in (patch(where, body) or ""), body
    assert patch(path, metadata(annotations={"lastcall/stop-at": "soon"})) is None


def test_a_label_that_it_has_changed_can_only_get_its_own_value_back(patch, pod):
    path = pod_path(pod)

    assert patch(path, with_label(LEAVING, kept="database"))
    assert patch(path, with_label(LEAVING, kept="web")) is None
    assert patch(path, with_label(LEAVING, kept="database"))
    assert patch(path, with_label("database", kept="database"))
    assert patch(path, with_label("web", kept="web")) is None


def test_it_can_change_nothing_of_a_node_but_its_marks(cluster, patch):
    path = f"/api/v1/nodes/{cluster.node}"
    cluster.patch_node({"spec": {"taints": [THEIR_TAINT]}})
    ours = {"key": "lastcall/draining", "value": "true", "effect": "NoSchedule"}
    owner = {"apiVersion": "v1", "kind": "Namespace", "name": "gone", "uid": "1"}

    for body, words in (
        (metadata(labels={"pci": "true"}), "only the exclusion label"),
        (metadata(labels={"kubernetes.io/hostname": None}), "only the exclusion label"),
        (metadata(annotations={"lastcall/stop-at": "soon"}), "annotations that it uses"),
        (metadata(ownerReferences=[owner]), "no Node's owner"),
        ({"spec": {"podCIDR": "10.0.0.0/24", "podCIDRs": ["10.0.0.0/24"]}}, "cordon and taints"),
        ({"spec": {"taints": [ours]}}, "only its own taints"),
        ({"spec": {"taints": [THEIR_TAINT, ours | {"effect": "NoExecute"}]}}, "may evict"),
    ):
        assert words in (patch(path, body) or ""), body
    assert patch(path, {"spec": {"unschedulable": True, "taints": [THEIR_TAINT, ours]}}) is None
