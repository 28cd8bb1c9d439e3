"""Which pods are stopped, in which order, and how."""

from dataclasses import replace

import pytest

from lastcall.drain.balancers import memberships
from lastcall.drain.model import marks
from lastcall.drain.model.marks import Mark
from lastcall.drain.model.observed import Endpoint, Service, Source
from lastcall.drain.model.teardown_marker import Marker, Step
from lastcall.drain.outcome import tracking
from tests.support.rules import NOW, OPEN_NODE, Scene, names, pod, reading

APP, SESSION = pod("app"), pod("session", owner_kind=None)
DNS, SHIPPER = pod("dns", critical=True), pod("shipper", owner_kind="DaemonSet")
CNI = pod("cni", owner_kind="DaemonSet", critical=True)
SERVER = pod("server", labels={"app": "shinyproxy"})
SHINY_APP = pod("shiny", owner_kind=None, labels={"openanalytics.eu/sp-proxied-app": "true"})
UNTAINTED = marks.with_marks(OPEN_NODE, set(Mark) - {Mark.TAINT})


def marker(age=0, step=Step.NOTIFY):
    return Marker("prod", "a1", step, NOW - age, NOW - age + 60, NOW - age + 1800)


def in_a_balancer(**values):
    scene = Scene(**values)
    found = reading(i_1="healthy", i_2="healthy")
    memberships.take_reading(scene.drain, found, {"i-1"}, scene.settings)
    return scene


@pytest.mark.parametrize(
    ("present", "evicted"),
    [
        ([APP, DNS, SESSION, SHIPPER, CNI], ["app"]),
        ([DNS, SESSION, SHIPPER, CNI], ["dns"]),
        ([SESSION, SHIPPER, CNI], []),
        ([SERVER, SHIPPER, CNI], ["server"]),
        ([SHIPPER, CNI], ["shipper"]),
        ([CNI], ["cni"]),
    ],
)
def test_each_wave_waits_for_those_before_it(present, evicted):
    plan = Scene().plan(*present)
    assert names(plan.evict) == evicted
    assert plan.delete == []
    assert not plan.release


def test_a_wave_is_over_when_its_pods_are_gone_not_when_they_are_evicted():
    assert Scene().plan(replace(APP, kill_at=NOW + 30), DNS).evict == []


def test_nothing_is_evicted_before_the_cordon():
    plan = Scene().plan(APP, node=OPEN_NODE)
    assert plan.evict == []
    assert Mark.CORDON in plan.marks


def test_the_taint_becomes_no_schedule_only_when_the_daemons_turn_has_come():
    scene = Scene()
    assert scene.plan(APP, SHIPPER, node=UNTAINTED).marks == set()

    plan = scene.plan(SHIPPER, node=UNTAINTED)

    assert plan.marks == {Mark.TAINT}
    assert plan.evict == []


def test_the_taint_is_soft_at_first():
    wanted = Scene().plan(APP, node=OPEN_NODE).marks
    assert wanted & {Mark.SOFT_TAINT, Mark.TAINT} == {Mark.SOFT_TAINT}


@pytest.mark.parametrize(
    ("order", "evicted"), [("overlap", ["app"]), ("strict", [])], ids=["overlap", "strict"]
)
def test_pods_that_take_traffic_on_the_node_wait_for_its_balancers(order, evicted):
    edge, ingress = pod("edge", on_host_network=True), pod("ingress", labels={"app": "ingress"})
    ready = Endpoint(ingress.uid, "node"), Endpoint("other", "staying")
    service = Service("shop", "ingress", {"app": "ingress"}, ready=ready)

    plan = in_a_balancer(order=order).plan(APP, edge, ingress, services=(service,))

    assert names(plan.evict) == evicted


def test_without_the_services_any_pod_may_take_traffic_but_only_while_a_balancer_drains():
    unread = {Source.SERVICES: "timed out"}
    assert in_a_balancer().plan(APP, unread=unread).evict == []
    assert Scene().plan(APP, unread=unread).evict == [APP]


@pytest.mark.parametrize(
    ("seen", "evicted"),
    [
        ({"shinyproxy_apps": (SHINY_APP,)}, []),
        ({"unread": {Source.SHINYPROXY_APPS: "timed out"}}, []),
        ({}, [SERVER]),
    ],
)
def test_a_server_goes_only_when_it_is_known_to_have_no_session(seen, evicted):
    assert Scene().plan(SERVER, **seen).evict == evicted


def test_a_queued_drain_waits_for_half_its_hold_at_most_and_then_evicts():
    scene = Scene(max_hold="10m")
    assert scene.plan(APP, at=299, queued=True).evict == []

    plan = scene.plan(APP, at=300, queued=True)

    assert plan.evict == [APP]
    assert plan.delete == []


@pytest.mark.parametrize(
    ("teardown", "overruled"),
    [
        (None, False),
        (marker(), True),
        (marker(age=1801), False),
        (marker(age=3 * 3600, step=Step.REPORT), True),
        (marker(age=30 * 86400, step=Step.REPORT), False),
    ],
    ids=["none", "running", "given up", "finished", "finished a month ago"],
)
def test_only_a_teardown_in_force_overrules_a_budget(teardown, overruled):
    scene = Scene()
    assert scene.plan(APP, teardown=teardown).evict == [APP]
    tracking.refused(scene.drain, APP, "budget", NOW, answered=True)

    plan = scene.plan(APP, at=1, teardown=teardown)

    assert plan.evict == ([] if overruled else [APP])
    assert plan.delete == ([APP] if overruled else [])
    assert ("TeardownExpired" in scene.warnings) == bool(teardown and not overruled)


def test_a_marker_that_cannot_be_read_delays_only_controllers_and_not_for_long():
    scene, controller = Scene(), pod("elb", owner_name="aws-load-balancer-controller")
    unread = {Source.TEARDOWN: "timed out"}

    assert scene.plan(APP, controller, unread=unread).evict == [APP]
    assert scene.plan(controller, at=30, unread=unread).evict == [controller]
