"""A successor first: which pods get one, and for how long it is waited for."""

from dataclasses import replace

import pytest

from lastcall.drain.departure import opening
from lastcall.drain.model.observed import HASH, ROLLOUT_HASH, IpGroup, Service, Source, Surroundings
from lastcall.drain.outcome import endings, tracking
from lastcall.drain.pods.waves import Allowances
from lastcall.kube.pod_manifests import parse_pod
from tests.support import replicas
from tests.support.replicas import SERVICE, budget, detached, ip_group, plan, replica, steps
from tests.support.rules import NOW, Scene, pod

OLD, NEW, OTHER = replica(), replica("new", "staying"), replica("other", "staying")
STARTING = replace(NEW, ready=False)
SERVED = {"services": (SERVICE,)}
HEALTHY = {"services": (SERVICE,), "ip_groups": (ip_group(old="healthy", other="healthy"),)}
ROLLOUT = {"workload": {"kind": "Rollout"}}
HOLD = 6 * 3600


def sleeping(seconds):
    return replace(OLD, pre_stop=seconds)


@pytest.mark.parametrize(
    ("pods", "fields", "step"),
    [
        ([OLD], {}, "detach"),
        ([OLD, OTHER], {}, "evict"),
        ([OLD, STARTING], {}, "detach"),
        ([replace(OLD, ready=False)], {}, "evict"),
        ([OLD], {"replicas": 0}, "evict"),
        ([OLD, OTHER], SERVED, "detach"),
        ([sleeping(2), OTHER], SERVED, "detach"),
        ([sleeping(3), OTHER], SERVED, "evict"),
        ([OLD, OTHER], {"services": (replace(SERVICE, headless=True),)}, "evict"),
        ([sleeping(119), OTHER], HEALTHY, "detach"),
        ([sleeping(120), OTHER], HEALTHY, "evict"),
        (
            [sleeping(10), OTHER],
            SERVED | {"ip_groups": (ip_group("alb", old="healthy", other="healthy"),)},
            "evict",
        ),
        (
            [sleeping(120), OTHER],
            SERVED | {"ip_groups": (ip_group(old="healthy", other="initial"),)},
            "detach",
        ),
        ([sleeping(3), OTHER], SERVED | {"ip_groups": (ip_group(other="healthy"),)}, "evict"),
        (
            [sleeping(3), OTHER],
            SERVED | {"ip_groups": (IpGroup("unseen", SERVICE.title),)},
            "detach",
        ),
        ([OLD, OTHER], {"budgets": (budget(2, allowed=0),)}, "detach"),
        ([OLD, OTHER], {"budgets": (budget(1),)}, "evict"),
        ([OLD, OTHER], {"budgets": (budget(most=1, allowed=0),)}, "evict"),
        ([OLD, OTHER], {"services": (replace(SERVICE, only_scraped=True),)}, "evict"),
        ([replace(OLD, priority=-1)], {}, "evict"),
        ([replace(OLD, priority=-1)], SERVED, "detach"),
        ([replace(OLD, spreads_over_zones=True), OTHER], SERVED, "unlist"),
        ([replace(OLD, spreads_over_zones=True)], SERVED, "detach"),
        ([OLD, STARTING], SERVED | {"replicas": 1}, "detach"),  # A stuck rollout's last good pod.
        ([OLD, OTHER, STARTING], SERVED | {"replicas": 2}, "unlist"),
        ([replica(labels={"app": "web", ROLLOUT_HASH: "abc"})], SERVED | ROLLOUT, "detach"),
        ([OLD, OTHER], SERVED | ROLLOUT | {"budgets": (budget(1),)}, "detach"),
        ([OLD, OTHER], SERVED | ROLLOUT | {"budgets": (budget(most=1),)}, "unlist"),
    ],
)
def test_a_pod_gets_a_successor_only_if_an_eviction_would_do_harm(pods, fields, step):
    assert steps(plan(Scene(), *pods, **fields)) == [f"{step} old"]


def test_a_replica_on_another_leaving_node_is_no_stand_in():
    seen = {"leaving": frozenset({"node", "staying"})}
    assert steps(plan(Scene(), OLD, OTHER, seen=seen)) == ["detach old"]


@pytest.mark.parametrize(
    ("one", "values", "fields", "why"),
    [
        (OLD, {"replace_pods": "false"}, {}, "LASTCALL_REPLACE_PODS"),
        (replica(annotations={"lastcall/replace": "False"}), {}, {}, "lastcall/replace: false"),
        (replica(owner_kind="StatefulSet"), {}, {}, "only a pod of a Deployment"),
        (OLD, {}, {"no_successor": "it is Recreate"}, "Recreate"),
        (OLD, {}, {"sole_claim": "data"}, "PersistentVolumeClaim data"),
        (
            OLD,
            {},
            {"denied": {"get deployments"}, "workload": {"reference": None}},
            "RBAC permissions",
        ),
    ],
)
def test_a_pod_with_no_successor_is_evicted_and_the_record_says_why(one, values, fields, why):
    scene = Scene(**values)
    assert steps(plan(scene, one, **SERVED | fields)) == ["evict old"]

    endings.stopped(scene.drain, one, "Evicted", NOW)

    assert scene.drain.disruptions[0].kind == "last-replica"
    assert why in scene.drain.disruptions[0].text


@pytest.mark.parametrize(
    ("fields", "changed"),
    [
        ({}, {HASH}),
        ({"budgets": (budget(1, of=f"{HASH}=abc"),)}, set()),
        ({"services": (Service("shop", "web", {HASH: "abc"}),)}, set()),
        ({"policy_words": frozenset({HASH})}, set()),
        ({"policy_words": None}, set()),
    ],
    ids=["free", "budget", "service", "policy", "unread policy"],
)
def test_the_hash_is_changed_only_where_nothing_can_select_it(fields, changed):
    (change,) = plan(Scene(), OLD, **fields).changes
    assert set(change.to.labels) == changed
    assert change.controller["kind"] == "Deployment"


def test_a_pre_stop_that_covers_the_lag_needs_no_unlisting():
    assert steps(plan(Scene(), detached(sleeping(3)), NEW, **SERVED)) == ["evict old"]


def test_a_successor_counts_once_its_min_ready_seconds_are_over_however_long_they_are():
    scene, new = Scene(), replace(NEW, ready_since=NOW)
    found = [
        steps(plan(scene, detached(OLD), new, at=at, workload={"min_ready": 900}, **SERVED))
        for at in (0, 290, 580, 899, 900)
    ]
    assert found == [[], [], [], [], ["unlist old"]]


def test_a_successor_counts_only_once_the_service_lists_it():
    seen = replicas.around(detached(OLD), NEW, **SERVED)
    around = replace(seen["surroundings"][OLD.uid], services=(replicas.listing(SERVICE, [OLD]),))
    assert steps(Scene().plan(detached(OLD), **seen | {"surroundings": {OLD.uid: around}})) == []


def test_a_leader_is_stopped_as_soon_as_its_successor_is_there_and_is_not_unlisted():
    leader, scene = replica(labels={**OLD.labels, "role": "leader"}), Scene()
    services = SERVICE, Service("shop", "active", {"role": "leader"})
    assert steps(plan(scene, detached(leader), NEW, services=services)) == ["evict old"]
    assert scene.drain.pods[OLD.uid].exposure.last_in == "Service shop/active"


def test_the_only_healthy_ip_target_waits_for_another_however_long_that_is_initial():
    scene = Scene()

    def step(at, state):
        groups = (ip_group(old="healthy", new=state),)
        return steps(plan(scene, detached(OLD), NEW, at=at, ip_groups=groups, **SERVED))

    assert [step(at, "initial") for at in (0, 290, 580)] == [[], [], []]
    assert step(600, "healthy") == ["unlist old"]


@pytest.mark.parametrize(
    ("others", "surge", "detaches"),
    [
        ([], 1, 1),
        ([], 2, 2),
        ([detached(replica("far", "elsewhere"))], 2, 1),
        ([detached(replica("far", "elsewhere"))], 1, 0),
        ([STARTING], 2, 1),
    ],
    ids=["one", "two", "shared with another drain", "taken by another drain", "with a rollout"],
)
def test_the_surge_is_never_exceeded(others, surge, detaches):
    here = [replica(f"old-{number}") for number in range(3)]
    found = plan(Scene(), *here, *others, replicas=3, surge=surge)

    Allowances().trim(found)

    assert len(found.changes) == detaches
    assert found.evict == []


def test_a_scale_down_by_an_autoscaler_lowers_what_is_waited_for():
    assert steps(plan(Scene(), detached(OLD, ready=3), OTHER, replicas=3)) == []
    assert steps(plan(Scene(), detached(OLD, ready=3), OTHER, replicas=1)) == ["evict old"]


def test_a_detached_pod_is_given_back_to_an_owner_that_wants_none():
    scene = Scene()
    assert steps(plan(scene, detached(OLD), replicas=0, **SERVED)) == ["reattach old"]
    assert scene.drain.disruptions == []


def test_a_pod_whose_turn_is_far_off_is_not_detached_and_one_that_is_does_not_wait_for_it():
    scene, cart, dns = Scene(), pod("cart", node="node"), replace(OLD, critical=True, pre_stop=3)
    tracking.refused(scene.drain, cart, "its budget", NOW, answered=True)

    def step(*pods):
        return steps(scene.plan(cart, pods[0], **replicas.around(*pods, **SERVED)))

    assert step(dns) == ["evict cart"]
    assert step(detached(dns), NEW) == ["evict cart", "evict old"]


@pytest.mark.parametrize(
    "budgets",
    [(budget(most=0),), (budget("100%"),), (budget(2, needed=2),), (budget(1), budget(1))],
    ids=["maxUnavailable 0", "100%", "more than there are", "two"],
)
def test_a_budget_that_blocks_has_its_say_until_the_deadline_and_ends_with_a_successor(budgets):
    scene, old = Scene(), sleeping(3)

    def step(at, *pods):
        return steps(plan(scene, *pods, at=at, budgets=budgets, **SERVED))

    assert step(0, old) == ["evict old"]
    tracking.refused(scene.drain, old, "its budget", NOW, answered=True)
    assert step(HOLD - 400, old) == ["evict old"]
    assert step(HOLD - 340, old) == ["detach old"]
    assert step(HOLD - 300, detached(old), NEW) == []
    assert step(HOLD - 40, detached(old), NEW) == ["delete old"]


def test_a_budget_that_has_not_recovered_in_a_minute_gets_a_successor():
    scene, fields = Scene(), {"budgets": (budget(most=1, allowed=0),)}
    tracking.refused(scene.drain, OLD, "its budget", NOW, answered=True)
    found = [steps(plan(scene, OLD, OTHER, at=at, **fields)) for at in (59, 60)]
    assert found == [["evict old"], ["detach old"]]


def gives_up_at(*pods, seen=None, values=None, **fields):
    scene = Scene(**values or {})
    for at in range(0, 3600, 10):
        if steps(plan(scene, detached(OLD), *pods, at=at, seen=seen, replicas=1, **fields)):
            assert scene.warnings == ["NoSuccessor"] or values == {"max_hold": "20m"}
            return at
    return None


def pending(message):
    scheduled = {"type": "PodScheduled", "reason": "Unschedulable", "message": message}
    read = parse_pod(
        {
            "metadata": {"namespace": "shop", "name": "new", "uid": "new"},
            "spec": {"containers": []},
            "status": {"conditions": [scheduled]},
        }
    )
    return replace(STARTING, node="", unschedulable=read.unschedulable, lacks_room=read.lacks_room)


@pytest.mark.parametrize(
    ("pods", "fields", "at"),
    [
        ([STARTING], {}, 300),
        ([STARTING], {"values": {"replacement_wait": "1m"}}, 60),
        ([], {"failure": "exceeded quota"}, 0),
        ([pending("2 node(s) didn't match Pod's node affinity/selector")], {}, 30),
        ([pending("2 Insufficient cpu")], {}, 300),
        ([pending("2 Insufficient cpu")], {"seen": {"launching": True}}, None),
        ([pending("1 node(s) were unschedulable")], {"seen": {"launching": True}}, None),
        ([STARTING], {"seen": {"launching": True}}, 300),
        ([pending("")], {"seen": {"launching": True}, "values": {"max_hold": "20m"}}, 1160),
    ],
)
def test_a_successor_that_cannot_come_ends_the_wait(pods, fields, at):
    assert gives_up_at(*pods, **fields) == at


def test_the_last_pod_gets_a_try_of_its_own_after_the_first_successor_failed():
    scene, last = Scene(), replica("last")
    plan(scene, detached(OLD, ready=2), last, STARTING, replicas=2)
    assert steps(plan(scene, detached(OLD, ready=2), last, STARTING, at=300, replicas=2)) == [
        "evict old"
    ]
    assert steps(plan(scene, last, STARTING, at=301, replicas=2)) == ["detach last"]


def test_on_spot_the_wait_leaves_the_pod_its_grace_period():
    scene = Scene()
    opening.add_spot_warning(scene.drain, NOW + 120, NOW)
    assert steps(plan(scene, OLD)) == ["detach old"]
    assert steps(plan(scene, detached(OLD), STARTING, at=76)) == []
    assert steps(plan(scene, detached(OLD), STARTING, at=77)) == ["evict old"]


def test_force_waits_for_no_successor():
    scene = Scene()
    scene.drain.orders.forcing = True
    assert steps(plan(scene, detached(OLD), STARTING)) == ["evict old"]


def test_surroundings_that_cannot_be_read_are_waited_for_and_then_not_vouched_for():
    scene, seen = Scene(), {"surroundings": {OLD.uid: Surroundings((SERVICE,), unread="timed out")}}
    assert steps(scene.plan(OLD, at=0, **seen)) == []
    assert steps(scene.plan(OLD, at=300, **seen)) == ["evict old"]

    scene.plan(at=301)

    assert scene.drain.outcome == "unverified"


def test_services_that_cannot_be_listed_delay_a_deployments_pod_by_30s():
    scene, seen = Scene(), {"unread": {Source.SERVICES: "timed out"}}
    assert [steps(plan(scene, OLD, OTHER, at=at, seen=seen)) for at in (0, 30)] == [
        [],
        ["evict old"],
    ]


@pytest.mark.parametrize("value", ["wait", "skip"])
def test_a_detached_pod_that_is_to_stay_after_all_is_given_back(value):
    marked = replace(detached(OLD), annotations={"lastcall/drain": value})
    assert steps(plan(Scene(), marked, STARTING)) == ["reattach old"]


def test_a_pod_that_was_given_back_gets_a_whole_wait_for_its_next_successor():
    scene, marked = Scene(), replace(detached(OLD), annotations={"lastcall/drain": "wait"})
    plan(scene, detached(OLD), STARTING)
    assert steps(plan(scene, marked, STARTING, at=10)) == ["reattach old"]

    assert steps(plan(scene, OLD, at=900)) == ["detach old"]
    assert steps(plan(scene, detached(OLD, at=900), STARTING, at=910)) == []


def test_a_server_that_gets_a_session_is_given_back_unless_none_can_reach_it():
    server = replica(labels={**OLD.labels, "run": "shinyproxy"})
    seen = {
        "shinyproxy_apps": (pod("sp", None, labels={"openanalytics.eu/sp-proxied-app": "true"}),)
    }

    assert steps(plan(Scene(), server, seen=seen)) == []
    assert steps(plan(Scene(), detached(server), STARTING, seen=seen)) == ["reattach old"]
    assert steps(plan(Scene(), detached(server, lag=0), NEW, seen=seen)) == ["evict old"]
