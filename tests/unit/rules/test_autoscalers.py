"""No autoscaler buys a node because of lastcall, and a node that is on its way is waited for."""

from dataclasses import replace

import pytest

from lastcall.drain.model import marks
from lastcall.drain.model.marks import Mark
from lastcall.drain.pods import detachment
from lastcall.drain.pods.verdicts import DO_NOT_DISRUPT, end_of_our_sparing, spared_until
from lastcall.kube.pod_manifests import parse_pod
from lastcall.kube.workloads import parse_owner
from tests.support.early import by_maintenance
from tests.support.replicas import REFERENCE, SERVICE, around, detached, replica
from tests.support.rules import CLOSED_NODE, NOW, OPEN_NODE, Scene

KARPENTERS = replace(CLOSED_NODE, labels={**CLOSED_NODE.labels, marks.NODE_POOL_LABEL: "apps"})
OLD = replica(started_at=NOW - 1000)


def annotations_when_detached(node, one=OLD):
    (change,) = Scene().plan(one, node=node, **around(one, services=(SERVICE,))).changes
    patch = detachment.patch_for(one, change.to, REFERENCE, change.spared_until)
    return patch["metadata"]["annotations"]


def test_a_held_node_is_taken_out_of_cluster_autoscalers_count():
    assert Mark.NO_CAPACITY in Scene().plan(node=OPEN_NODE).marks


def test_a_node_that_its_group_still_counts_is_left_in_that_count():
    assert Mark.NO_CAPACITY not in by_maintenance().plan(node=OPEN_NODE).marks


@pytest.mark.parametrize("was", [None, "true"])
def test_the_annotation_gets_its_earlier_value_back(was):
    node = replace(OPEN_NODE, annotations={marks.AUTOSCALER_ENABLED: was} if was else {})
    patch = marks.reopen_patch(marks.with_marks(node, {Mark.NO_CAPACITY}))
    assert patch["metadata"]["annotations"][marks.AUTOSCALER_ENABLED] == was


def test_karpenter_is_kept_off_a_detached_pod_by_a_mark_that_expires():
    value = annotations_when_detached(KARPENTERS)[DO_NOT_DISRUPT]
    assert spared_until(replace(OLD, annotations={DO_NOT_DISRUPT: value})) == pytest.approx(
        NOW + 300, abs=1
    )


@pytest.mark.parametrize(("left", "renewals"), [(200, []), (100, [NOW + 300])])
def test_the_mark_is_renewed_shortly_before_it_expires(left, renewals):
    marked = replace(detached(OLD), spared_by_us_until=NOW + left)
    plan = Scene().plan(marked, node=KARPENTERS, **around(marked, services=(SERVICE,)))
    assert [change.spared_until for change in plan.changes] == renewals


def test_a_pod_on_another_node_gets_no_such_mark():
    assert DO_NOT_DISRUPT not in annotations_when_detached(CLOSED_NODE)


def test_the_mark_goes_when_the_pod_is_given_back():
    marked = replace(detached(OLD), spared_by_us_until=NOW + 400)
    assert detachment.patch_for(marked, None)["metadata"]["annotations"][DO_NOT_DISRUPT] is None


@pytest.mark.parametrize("value", ["true", "30m", "1400s"])
def test_a_mark_of_the_pods_own_is_not_taken_for_lastcalls(value):
    assert end_of_our_sparing(value, NOW) == 0


@pytest.mark.parametrize(
    ("message", "can_pass"),
    [
        ('Internal error occurred: failed calling webhook "policy": connection refused', True),
        ('pods "web-1" is forbidden: exceeded quota', False),
        ('admission webhook "policy" denied the request', False),
    ],
)
def test_a_successor_is_waited_for_unless_it_is_forbidden(message, can_pass):
    failure = {"type": "ReplicaFailure", "reason": "FailedCreate", "message": message}
    replica_set = {
        "metadata": {"namespace": "shop", "name": "web-abc", "uid": "rs"},
        "spec": {"replicas": 1, "selector": {}, "template": {"spec": {}}},
        "status": {"conditions": [failure]},
    }
    assert (not parse_owner("ReplicaSet", replica_set).workload.failure) is can_pass


@pytest.mark.parametrize(
    ("message", "needs_node"),
    [
        ("0/3 nodes are available: 2 node(s) had volume node affinity conflict.", True),
        ("0/3 nodes are available: pod has unbound immediate PersistentVolumeClaims.", False),
    ],
)
def test_a_pod_with_no_room_in_its_volumes_zone_needs_a_new_node(message, needs_node):
    unplaced = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
    manifest = {
        "metadata": {"namespace": "shop", "name": "db-0", "uid": "1"},
        "spec": {"containers": [{"name": "main"}]},
        "status": {"phase": "Pending", "conditions": [unplaced | {"message": message}]},
    }
    assert parse_pod(manifest).lacks_room is needs_node
