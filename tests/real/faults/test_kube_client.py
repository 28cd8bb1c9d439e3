"""What the client makes of the real API server's answers, and of a sign-in plugin's."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from lastcall.errors import ConflictError, SignInError
from lastcall.kube import pods
from lastcall_cli.kube.kubeconfig import open_cluster

VERSION = "client.authentication.k8s.io/v1beta1"


def test_a_pod_whose_name_is_taken_counts_as_gone_but_a_changed_one_does_not(cluster):
    name = cluster.apps.pod("session", on=cluster.node).first.name
    kube = open_cluster(None)
    (pod,) = [pod for pod in pods.pods_on(kube, cluster.node) if pod.name == name]
    earlier = replace(pod, uid="an-earlier-pod")

    pods.evict(kube, earlier)
    pods.delete(kube, earlier)
    with pytest.raises(ConflictError):
        pods.evict(kube, replace(pod, resource_version="1"), if_unchanged=True)

    stored = kube.get(f"/api/v1/namespaces/{pod.namespace}/pods/{name}")
    assert "deletionTimestamp" not in stored["metadata"]


def test_a_kind_that_is_not_installed_has_no_objects(rig):
    kube = open_cluster(None)
    url = "/apis/example.invalid/v1/widgets"
    assert kube.get_if_installed(f"{url}/a") is None
    assert list(kube.list_if_installed(url)) == []


def test_a_plugins_token_is_renewed_when_it_runs_out(rig, tmp_path, monkeypatch):
    config = json.loads(Path(rig.control_plane.kubeconfig).read_text())
    (user,) = config["users"]
    credential = tmp_path / "credential"
    status = {"token": user["user"]["token"], "expirationTimestamp": "2000-01-01T00:00:00Z"}
    credential.write_text(
        json.dumps({"apiVersion": VERSION, "kind": "ExecCredential", "status": status})
    )
    user["user"] = {"exec": {"apiVersion": VERSION, "command": "cat", "args": [str(credential)]}}
    (tmp_path / "kubeconfig").write_text(json.dumps(config))
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "kubeconfig"))
    kube = open_cluster(None)

    assert kube.get("/api/v1/namespaces/default")["kind"] == "Namespace"
    credential.unlink()
    with pytest.raises(SignInError, match="`cat`, which failed: process returned 1"):
        kube.get("/api/v1/namespaces/default")
