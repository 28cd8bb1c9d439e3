"""What is read from a pod's manifest."""

import json
from pathlib import Path

import pytest

from lastcall.drain.detachment import DETACHED
from lastcall.kube.pods import parse_pod

SAMPLES = sorted((Path(__file__).parents[1] / "stack" / "formats" / "detached-pod").glob("*.json"))


def parse(*containers, status=None, **metadata):
    names = {"namespace": "shop", "name": "web", "uid": "1"}
    spec = {"containers": list(containers), "terminationGracePeriodSeconds": 100}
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
        ([hook("sleep", "15"), hook("true", ports=False)], 15),
    ],
)
def test_only_a_sleep_counts_as_a_pre_stop_delay(containers, seconds):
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
    assert (found.never_started, found.cannot_start) == (never_started, cannot_start)


@pytest.mark.parametrize("file", SAMPLES, ids=lambda file: f"format {file.stem}")
def test_a_detached_pod_is_read_as_it_was(file):
    found = parse(**json.loads(file.read_text()))

    assert (found.owner_kind, found.owner_name, found.is_unlisted) == (
        "ReplicaSet",
        "web-abc",
        True,
    )
    assert found.labels.items() >= {"app": "web", "pod-template-hash": "abc"}.items()
    assert found.annotations == {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}


@pytest.mark.parametrize("text", ["", "{", "[]", '{"labels": 3}'])
def test_details_that_cannot_be_read_leave_a_pod_that_is_simply_evicted(text):
    found = parse(annotations={DETACHED: text, "lastcall/drain": "evict"})
    assert (found.detached, found.annotations) == (None, {"lastcall/drain": "evict"})
