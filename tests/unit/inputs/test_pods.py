"""What is read from a pod's manifest."""

import json

import pytest

from lastcall.drain.pods.detachment import DETACHED, patch_for
from lastcall.kube.pod_manifests import parse_pod
from tests.fakes.kubernetes.patches import merge
from tests.support.paths import FORMATS

SAMPLES = sorted((FORMATS / "detached-pod").glob("*.json"))


def parse(*containers, status=None, spec=(), **metadata):
    names = {"namespace": "shop", "name": "web", "uid": "1"}
    spec = {"containers": list(containers), "terminationGracePeriodSeconds": 100} | dict(spec)
    return parse_pod({"metadata": names | metadata, "spec": spec, "status": status or {}})


def hook(*command, ports=True):
    return {"lifecycle": {"preStop": {"exec": {"command": command}}}, "ports": [{}] * ports}


@pytest.mark.parametrize(
    ("containers", "seconds"),
    [
        ([{"lifecycle": {"preStop": {"sleep": {"seconds": 7}}}}], 7),
        ([hook("/bin/sleep", "15")], 15),
        ([hook("sh", "-c", "touch /x && sleep 1m; nginx -s quit")], 60),
        ([hook("sh", "-c", "sleep $DELAY")], 0),
        ([hook("/wait-shutdown")], 0),
        ([hook("sleep", "500")], 100),
        ([hook("sleep", "15"), hook("sleep", "5")], 5),
        ([hook("sleep", "15"), hook("true", ports=False)], 0),
        ([hook("/bin/bash", "-ec", "echo bye >&2\nsleep 5")], 5),
        ([hook("sh", "-c", "nginx -s quit; sleep 15")], 0),
        ([hook("sh", "-c", "kill -TERM 1 && sleep 15")], 0),
        ([hook("sh", "-c", "echo quit | nc 127.0.0.1 9; sleep 15")], 0),
        ([hook("sh", "-c", "sleep 15 & nginx -s quit")], 0),
        ([hook("sh", "-c", "while pgrep nginx; do sleep 5; done")], 0),
        ([hook("kong", "quit", "--wait=15")], 15),
    ],
)
def test_a_pre_stop_counts_only_while_every_container_serves_on(containers, seconds):
    assert parse(*containers).pre_stop == seconds


@pytest.mark.parametrize(
    ("status", "never_started", "cannot_start"),
    [
        (
            {"containerStatuses": [{"state": {"waiting": {"reason": "ImagePullBackOff"}}}]},
            True,
            True,
        ),
        (
            {"containerStatuses": [{"state": {"waiting": {"reason": "ContainerCreating"}}}]},
            True,
            False,
        ),
        ({"initContainerStatuses": [{"state": {"running": {}}}]}, False, False),
        ({"phase": "Running"}, False, False),
    ],
)
def test_a_pod_has_started_once_any_container_has_run(status, never_started, cannot_start):
    found = parse(status=status)
    assert found.never_started == never_started
    assert found.cannot_start == cannot_start


@pytest.mark.parametrize("file", SAMPLES, ids=lambda file: f"format {file.stem}")
def test_a_detached_pod_is_read_as_it_was(file):
    found = parse(**json.loads(file.read_text()))

    assert found.owner_kind == "ReplicaSet"
    assert found.owner_name == "web-abc"
    assert found.is_relabelled
    assert found.labels.items() >= {"app": "web", "pod-template-hash": "abc"}.items()
    assert found.annotations == {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}


@pytest.mark.parametrize("text", ["", "{", "[]", '{"labels": 3}'])
def test_details_that_cannot_be_read_leave_a_pod_that_is_simply_evicted(text):
    found = parse(annotations={DETACHED: text, "lastcall/drain": "evict"})
    assert found.detached is None
    assert found.annotations == {"lastcall/drain": "evict"}


@pytest.mark.parametrize("file", SAMPLES, ids=lambda file: f"format {file.stem}")
def test_a_detached_pod_is_given_back_as_it_was(file):
    stored = json.loads(file.read_text())

    restored = merge(stored, patch_for(parse(**stored), None)["metadata"])

    assert restored["labels"] == {"app": "web", "pod-template-hash": "abc"}
    assert restored["annotations"] == {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}
    assert [(owner["kind"], owner["controller"]) for owner in restored["ownerReferences"]] == [
        ("ReplicaSet", True)
    ]


@pytest.mark.parametrize(
    ("policy", "states", "is_done"),
    [
        ("Never", {"base": 0, "istio-proxy": None}, True),
        ("Never", {"base": 1, "linkerd-proxy": None, "vault-agent": None}, True),
        ("OnFailure", {"base": 1, "istio-proxy": None}, False),
        ("Always", {"base": 0, "istio-proxy": None}, False),
        ("Never", {"base": 0, "upload": None, "istio-proxy": None}, False),
        ("Never", {"base": None, "istio-proxy": 0}, False),
        ("Never", {"envoy": None}, False),
    ],
)
def test_a_pod_is_done_when_only_known_sidecars_run(policy, states, is_done):
    listed = [
        {
            "name": name,
            "state": {"running": {}} if code is None else {"terminated": {"exitCode": code}},
        }
        for name, code in states.items()
    ]
    found = parse(status={"containerStatuses": listed}, spec={"restartPolicy": policy})
    assert found.only_sidecars_run == is_done


@pytest.mark.parametrize(
    ("rule", "counts_the_old_pod"),
    [
        ({}, True),
        ({"topologyKey": "kubernetes.io/hostname"}, False),
        ({"matchLabelKeys": ["pod-template-hash"]}, False),
        ({"labelSelector": {"matchLabels": {"app": "other"}}}, False),
    ],
)
def test_which_spread_rules_would_send_a_twin_to_another_zone(rule, counts_the_old_pod):
    usual = {
        "topologyKey": "topology.kubernetes.io/zone",
        "labelSelector": {"matchLabels": {"app": "web"}},
    }
    spec, labels = (
        {"topologySpreadConstraints": [usual | rule]},
        {"app": "web", "pod-template-hash": "abc"},
    )
    assert parse(spec=spec, labels=labels).spreads_over_zones == counts_the_old_pod
