"""A pod serves while anything may send to it, whatever its Ready condition says."""

from dataclasses import replace

import pytest

from lastcall.drain.model.observed import Endpoint, Service
from lastcall.drain.model.pod_state import Refuser
from lastcall.drain.outcome import endings, tracking
from lastcall.kube.pod_manifests import parse_pod
from lastcall.kube.services import Slice, endpoints_by_service, with_members_marked
from tests.support.early import ask
from tests.support.replicas import (
    SERVICE,
    budget,
    detached,
    ip_group,
    plan,
    replica,
    steps,
    unready,
)
from tests.support.rules import NOW, Scene

SERVED = {"services": (SERVICE,)}
SET = {"workload": {"kind": "StatefulSet", "reference": None}}
OLD, NEW = detached(replica()), replica("new", "staying")
POD_NAME = "statefulset.kubernetes.io/pod-name"


def member(number, node="node", **fields):
    return replica(f"db-{number}", node, owner_kind="StatefulSet", **fields)


def refused(one):
    scene = Scene()
    by = Refuser(title="budget shop/web", is_budget=True)
    tracking.refused(scene.drain, one, "its budget refuses", NOW, by=by, answered=True)
    return scene


@pytest.mark.parametrize(
    ("reason", "serves"), [("ReadinessGatesNotReady", True), ("ContainersNotReady", False)]
)
def test_a_pod_that_only_its_readiness_gate_makes_unready_may_be_serving(reason, serves):
    ready = {"type": "Ready", "status": "False", "reason": reason}
    manifest = {
        "metadata": {"namespace": "shop", "name": "web", "uid": "1"},
        "spec": {"containers": [{"name": "main"}]},
        "status": {"phase": "Running", "conditions": [ready]},
    }
    assert parse_pod(manifest).is_serving is serves


def test_a_successor_whose_gate_is_shut_does_not_yet_replace_the_pod():
    assert steps(plan(Scene(), OLD, NEW, **SERVED)) == ["unlist old"]
    assert steps(plan(Scene(), OLD, replace(NEW, is_gated=True), **SERVED)) == []


def test_a_pre_stop_hook_covers_no_lag_where_the_service_publishes_unready_pods():
    slow, publishing = replica(pre_stop=60), replace(SERVICE, lists_unready=True)
    assert slow.behind([SERVICE]).pre_stop == 60
    assert slow.behind([publishing]).pre_stop == 0


def test_an_unready_pod_serves_where_the_service_publishes_unready_pods():
    failing = replica(ready=False, phase="Running")
    assert not failing.behind([SERVICE]).is_serving
    assert failing.behind([replace(SERVICE, lists_unready=True)]).is_serving


def test_a_pod_without_the_named_port_of_its_service_is_marked():
    with_port, without = Endpoint("a", "node"), Endpoint("b", "staying")
    slices = [Slice("web", {"http"}, [with_port]), Slice("web", set(), [without])]
    assert [endpoint.lacks_port for endpoint in endpoints_by_service(slices)["web"]] == [
        False,
        True,
    ]


@pytest.mark.parametrize("lacks_port", [True, False])
def test_a_pod_without_the_named_port_is_no_spare(lacks_port):
    other = Endpoint("other", "staying", "10.0.0.9", lacks_port)
    scene, one = Scene(), member(0, pre_stop=60)

    assert plan(scene, one, services=(replace(SERVICE, ready=(other,)),), **SET).evict
    endings.stopped(scene.drain, one, "Evicted", NOW)

    assert [harm.kind for harm in scene.drain.disruptions] == ["last-replica"] * lacks_port


@pytest.mark.parametrize(("names", "is_missed"), [(["db-0", "db-1"], False), (["db-0"], True)])
def test_clients_miss_a_member_only_if_no_other_member_has_a_service(names, is_missed):
    services = with_members_marked([Service("shop", name, {POD_NAME: name}) for name in names])
    assert services[0].calls(member(0)) is is_missed


@pytest.mark.parametrize(("state", "goes"), [("unhealthy", False), ("healthy", True)])
def test_the_next_member_goes_once_the_one_before_is_a_healthy_target(state, goes):
    pods = member(0, "staying"), member(1, "staying"), member(2, pre_stop=200)
    group = ip_group(**{"db-0": state, "db-1": "healthy", "db-2": "healthy"})
    assert bool(plan(Scene(), *pods, ip_groups=(group,), **SERVED | SET).evict) is goes


def test_a_member_that_stops_while_another_is_down_may_cost_the_quorum():
    pods = member(0, "staying", ready=False), member(1, "staying"), member(2, pre_stop=200)
    scene = Scene()

    plan(scene, *pods, **SERVED | SET)
    assert scene.drain.unvouched == []

    assert steps(plan(scene, *pods, at=300, **SERVED | SET)) == ["evict db-2"]
    assert scene.drain.unvouched == ["the quorum of StatefulSet shop/web"]


def test_an_unlisted_pod_is_deleted_if_its_budget_refuses_it_only_for_being_unready():
    one, other = member(0), Endpoint("other", "staying", "10.0.0.9")
    scene = Scene()
    tracking.begin_unlisting(scene.drain, one, 0, NOW).out_since = NOW
    around = {
        "services": (replace(SERVICE, ready=(other,)),),
        "budgets": (budget(most=1, allowed=0, healthy=0, needed=0),),
    }
    assert steps(plan(scene, unready(one), at=3, **around | SET)) == ["delete db-0"]


@pytest.mark.parametrize(("needed", "step"), [(0, "delete db-0"), (1, "evict db-0")])
def test_a_starting_pod_is_not_left_to_get_ready_for_a_budget_that_needs_no_pod(needed, step):
    starting = member(0, ready=False)
    budgets = (budget(most=1, allowed=0, healthy=0, needed=needed),)
    assert steps(plan(refused(starting), starting, budgets=budgets, **SET)) == [step]


def test_overruling_a_budget_gives_the_pod_its_successor_first():
    one = replica()
    scene = refused(one)
    ask(scene, "force-some", budgets=True)
    assert steps(plan(scene, one, budgets=(budget(most=0, allowed=0),), **SERVED)) == ["detach old"]


def test_overruling_a_budget_still_stops_one_member_at_a_time():
    pods = member(0, "staying", ready=False), member(1, pre_stop=200)
    scene = refused(pods[1])
    ask(scene, "force-some", budgets=True)
    around = SERVED | SET | {"budgets": (budget(most=0, allowed=0, needed=2, expected=2),)}

    assert steps(plan(scene, *pods, **around)) == []
    assert steps(plan(scene, member(0, "staying"), pods[1], at=9, **around)) == ["delete db-1"]
