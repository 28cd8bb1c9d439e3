"""When the exclusion label goes on, and what a refused mark stops."""

import pytest

from lastcall.drain.balancers import memberships
from lastcall.drain.departure import opening
from lastcall.drain.model import marks, pacing
from lastcall.drain.model.marks import Mark
from lastcall.drain.model.observed import Endpoint, Service, Source
from tests.support.replicas import around, detached, replica
from tests.support.rules import NOW, OPEN_NODE, WEB, Scene, names, pod, reading

CORDONED = marks.with_marks(
    OPEN_NODE, {Mark.CORDON, Mark.SOFT_TAINT, Mark.NO_SCALE_DOWN, Mark.NO_CAPACITY}
)
REPLICAS = [pod(f"ingress-{number}", labels={"app": "ingress"}) for number in (1, 2)]


def labels(scene, *pods, **seen):
    return Mark.LABEL in scene.plan(*pods, node=CORDONED, **seen).marks


def with_targets(scene, **states):
    memberships.take_reading(scene.drain, reading(**states), {"i-1"}, scene.settings)
    return scene


def local(*pods):
    ready = tuple(Endpoint(pod.uid, "node") for pod in pods)
    service = Service("shop", "ingress", {"app": "ingress"}, ready=ready)
    return {"services": (service,), "leaving": frozenset({"node"})}


@pytest.mark.parametrize(
    ("replaced", "other", "at_once"),
    [
        (True, "healthy", True),
        (True, "unhealthy", False),
        (False, "initial", False),
        (False, "unhealthy", True),
    ],
)
def test_the_last_healthy_target_waits_only_if_another_is_coming(replaced, other, at_once):
    scene = with_targets(Scene(replaced=replaced), i_1="healthy", i_2=other)
    assert labels(scene) is at_once


@pytest.mark.parametrize(("max_hold", "wait"), [("6h", 300), ("4m", 120)])
def test_the_wait_ends_after_its_setting_or_half_the_hold_and_says_so(max_hold, wait):
    scene = with_targets(Scene(replaced=True, max_hold=max_hold), i_1="healthy")
    assert not labels(scene, at=wait - 1)
    assert labels(scene, at=wait)
    assert scene.warnings == ["NoReplacement"]


def test_force_ends_the_wait():
    scene = with_targets(Scene(replaced=True), i_1="healthy")
    scene.drain.orders.forcing = True
    assert labels(scene)


def test_on_spot_the_wait_leaves_each_pod_its_grace_period():
    scene, slow = with_targets(Scene(replaced=True), i_1="healthy"), pod(grace=90)
    opening.add_spot_warning(scene.drain, NOW + 120, NOW)

    assert scene.plan(slow, at=5, node=CORDONED).evict == []
    assert scene.plan(slow, at=20, node=CORDONED).evict == [slow]


@pytest.mark.parametrize(("likely_done", "at_once"), [(False, False), (True, True)])
def test_a_replaced_node_waits_for_the_search_of_the_clusters_own_groups(likely_done, at_once):
    scene = Scene(replaced=True)
    scene.drain.scan.done, scene.drain.scan.likely_done = False, likely_done
    assert labels(scene) is at_once


def test_a_last_target_that_is_found_after_the_label_still_waits_for_its_replacement():
    scene = Scene(replaced=True)
    scene.plan()
    scene.drain.outcome = None
    with_targets(scene, i_1="healthy")

    assert scene.plan(at=299).deregister == []
    assert scene.plan(at=300).deregister == [WEB.id]


def test_where_none_can_have_a_twin_one_replica_of_a_local_service_goes_ahead_of_the_label():
    plan = Scene().plan(*REPLICAS, pod("other"), node=CORDONED, **local(*REPLICAS))
    assert names(plan.evict) == ["ingress-1"]
    assert plan.marks == set()


def test_a_single_replica_cannot_go_ahead_and_gets_a_warning():
    scene = Scene()
    assert labels(scene, REPLICAS[0], **local(REPLICAS[0]))
    assert scene.warnings == ["SingleLocalEndpoint"]


def test_services_that_cannot_be_listed_delay_the_label_of_a_node_with_pods_only():
    unread = {Source.SERVICES: "timed out"}
    assert not labels(Scene(), pod(), unread=unread)
    assert labels(Scene(), unread=unread)


def test_a_refused_label_stops_no_eviction_and_delays_the_deregistration_by_30s():
    scene = with_targets(Scene(), i_1="healthy", i_2="healthy")
    pacing.record_result(scene.drain, Mark.LABEL, "a policy forbids it", NOW)

    first, later = (scene.plan(pod(), at=at, node=CORDONED) for at in (1, 30))

    assert names(first.evict) == ["app"]
    assert first.deregister == []
    assert later.deregister == [WEB.id]
    assert later.marks == {Mark.LABEL}
    assert scene.warnings[-1] == "MarkRefused"


def test_if_the_cordon_is_refused_the_hard_taint_does_its_job():
    scene = Scene()
    pacing.record_result(scene.drain, Mark.CORDON, "a policy forbids it", NOW)

    wanted = scene.plan(pod(), node=OPEN_NODE).marks - {Mark.CORDON}

    assert names(scene.plan(pod(), node=marks.with_marks(OPEN_NODE, wanted)).evict) == ["app"]


@pytest.mark.parametrize(("ready_at", "is_in_doubt"), [(9, False), (11, True)])
def test_a_successor_that_was_ready_before_the_label_leaves_no_doubt(ready_at, is_in_doubt):
    old, new = detached(replica()), replica("new", "staying", ready_since=NOW + ready_at)
    ready = Endpoint(old.uid, "node"), Endpoint(new.uid, "staying")
    seen = around(old, new) | {"services": (Service("shop", "web", {}, ready=ready),)}
    scene = with_targets(Scene(), i_1="healthy", i_2="healthy")
    scene.plan(old, at=10, **seen)
    with_targets(scene, at=12, i_1="draining", i_2="healthy")

    scene.plan(old, at=12, **seen)

    assert bool(scene.drain.unvouched) is is_in_doubt
