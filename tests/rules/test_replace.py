"""Which pods get a successor first, and each step of that."""

from dataclasses import replace

import pytest

from lastcall.drain import replacements, residents
from lastcall.drain.allowances import Allowances
from lastcall.drain.detachment import HASH
from lastcall.drain.observed import IpGroup, Service, Source, Surroundings
from lastcall.drain.stages import confirm
from lastcall.label_selectors import parse_selector
from tests.support.replicas import SERVICE, budget, detached, ip_group, plan, replica, steps
from tests.support.rules import NOW, Scene, pod

OLD, NEW, OTHER = replica(), replica("new", "staying"), replica("other", "staying")
STARTING = replace(NEW, ready=False)
SERVED = {"services": (SERVICE,)}
HEALTHY = {"services": (SERVICE,), "ip_groups": (ip_group(old="healthy", other="healthy"),)}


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
        (replica(owner_kind="StatefulSet"), {}, {}, "only a Deployment's"),
        (OLD, {}, {"no_twin": "it is Recreate"}, "Recreate"),
        (OLD, {}, {"sole_claim": "data"}, "claim data"),
        (OLD, {}, {"denied": frozenset({"get deployments"})}, "lacks the rights"),
        (OLD, {}, {"budgets": (budget(most=0),)}, "budget shop/web"),
        (OLD, {}, {"budgets": (budget("100%"),)}, "budget shop/web"),
        (OLD, {}, {"budgets": (budget(2, needed=2),)}, "budget shop/web"),
        (OLD, {}, {"budgets": (budget(1), budget(1))}, "budget shop/web"),
        (OLD, {}, {"budgets": (budget(1, of=f"{HASH}=abc"),)}, HASH),
        (OLD, {}, {"services": (Service("shop", "web", {HASH: "abc"}),)}, HASH),
        (OLD, {}, {"policies": (parse_selector(HASH),)}, HASH),
    ],
)
def test_a_pod_that_may_have_no_twin_is_evicted_and_the_record_says_why(one, values, fields, why):
    scene = Scene(**values)
    assert steps(plan(scene, one, **fields)) == ["evict old"]

    residents.signalled(scene.drain, one, "Evicted", NOW)

    assert scene.drain.disruptions[0].kind == "last-replica"
    assert why in scene.drain.disruptions[0].text


def test_a_pod_is_unlisted_once_its_successor_is_ready_and_evicted_after_the_lag():
    scene, unlisted = Scene(), detached(OLD, lag=3)
    assert steps(plan(scene, detached(OLD), STARTING, **SERVED)) == []
    assert steps(plan(scene, detached(OLD), NEW, at=5, **SERVED)) == ["unlist old"]
    assert steps(plan(scene, unlisted, NEW, at=6, **SERVED)) == []
    assert steps(plan(scene, unlisted, NEW, at=8.9, **SERVED)) == []
    assert steps(plan(scene, unlisted, NEW, at=9, **SERVED)) == ["evict old"]

    residents.signalled(scene.drain, unlisted, "Evicted", NOW + 9)

    assert scene.drain.disruptions == []


def test_a_pre_stop_that_covers_the_lag_needs_no_unlisting():
    assert steps(plan(Scene(), detached(sleeping(3)), NEW, **SERVED)) == ["evict old"]


def test_the_only_healthy_ip_target_waits_for_another_however_long_that_is_initial():
    scene = Scene()

    def step(at, state):
        groups = (ip_group(old="healthy", new=state),)
        return steps(plan(scene, detached(OLD), NEW, at=at, ip_groups=groups, **SERVED))

    assert [step(at, "initial") for at in (0, 290, 580)] == [[], [], []]
    assert step(600, "healthy") == ["unlist old"]


def test_an_ip_targets_lag_counts_from_when_it_is_seen_to_drain():
    scene = Scene()

    def step(at, state):
        groups = (ip_group(old=state, new="healthy"),)
        return steps(plan(scene, detached(OLD, lag=120), NEW, at=at, ip_groups=groups, **SERVED))

    assert step(0, "healthy") == step(200, "healthy") == step(210, "draining") == []
    assert (step(329, "draining"), step(330, "draining")) == ([], ["evict old"])


def test_a_controller_that_never_deregisters_is_given_up_on():
    scene = Scene(controller_wait="1m")
    found = [steps(plan(scene, detached(OLD, lag=5), NEW, at=at, **HEALTHY)) for at in (0, 60, 65)]
    assert found == [[], [], ["evict old"]]
    assert [one.kind for one in scene.drain.disruptions] == ["wait-given-up"]


@pytest.mark.parametrize(
    ("selectors", "policies", "taken"),
    [
        ([["app", "tier"]], [], {"app"}),
        ([["app", "tier"]], ["app=web"], {"tier"}),
        ([["app", "tier"]], ["app=other"], {"app"}),
        ([["app", "tier"]], ["app notin (web)"], {"tier"}),
        ([["app"], ["tier"]], [], {"app", "tier"}),
        ([["app", "tier"], ["tier"]], [], {"tier"}),
        ([["app"]], ["app=web"], None),
    ],
)
def test_it_leaves_every_service_by_labels_that_no_policy_uses(selectors, policies, taken):
    services = tuple(
        Service("shop", "s", {key: OLD.labels[key] for key in keys}) for keys in selectors
    )

    found = plan(
        Scene(),
        detached(OLD),
        NEW,
        services=services,
        policies=tuple(map(parse_selector, policies)),
    )

    if taken is None:
        assert steps(found) == ["evict old"]
    else:
        assert set(found.changes[0].to.labels) == {HASH, *taken}


def test_a_budget_that_the_pod_left_is_counted_again_until_that_has_worked():
    scene, fields = Scene(), SERVED | {"budgets": (budget(1),)}
    assert plan(scene, detached(OLD), NEW, **fields).changes[0].witness == NEW
    assert steps(plan(scene, detached(OLD, lag=3), NEW, **fields)) == ["recount old"]

    replacements.record_recount(scene.drain, OLD, NOW)

    assert steps(plan(scene, detached(OLD, lag=3), NEW, **fields)) == []


def test_no_pod_is_evicted_against_a_budget_that_may_still_count_an_unlisted_one():
    unlisted = detached(replica("going", "elsewhere"), lag=3)
    assert steps(plan(Scene(), OLD, OTHER, unlisted, budgets=(budget(1),))) == []


@pytest.mark.parametrize(
    ("others", "surge", "detaches"),
    [
        ([], 1, 1),
        ([], 2, 2),
        ([detached(replica("far", "elsewhere"))], 2, 1),
        ([detached(replica("far", "elsewhere"))], 1, 0),
        ([STARTING], 1, 0),
    ],
    ids=["one", "two", "shared with another drain", "taken by another drain", "taken by a rollout"],
)
def test_the_surge_is_never_exceeded(others, surge, detaches):
    here = [replica(f"old-{number}") for number in range(3)]
    found = plan(Scene(), *here, *others, replicas=3, surge=surge)

    Allowances().trim(found)

    assert (len(found.changes), found.evict) == (detaches, [])


def test_a_scale_down_by_an_autoscaler_lowers_what_is_waited_for():
    assert steps(plan(Scene(), detached(OLD, ready=3), OTHER, replicas=3)) == []
    assert steps(plan(Scene(), detached(OLD, ready=3), OTHER, replicas=1)) == ["evict old"]


def gives_up_at(*pods, seen=None, values=None, **fields):
    scene = Scene(**values or {})
    for at in range(0, 3600, 10):
        if steps(plan(scene, detached(OLD), *pods, at=at, seen=seen, **fields)):
            assert [one.kind for one in scene.drain.disruptions] == ["wait-given-up"]
            return at
    return None


def pending(message):
    return replace(STARTING, node="", unschedulable=message)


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


def test_on_spot_the_wait_leaves_the_pod_its_grace_period():
    scene = Scene()
    confirm.add_spot_warning(scene.drain, NOW + 120, NOW)
    assert steps(plan(scene, OLD)) == ["detach old"]
    assert steps(plan(scene, detached(OLD), STARTING, at=76)) == []
    assert steps(plan(scene, detached(OLD), STARTING, at=77)) == ["evict old"]


def test_force_waits_for_no_successor():
    scene = Scene()
    scene.drain.forcing = True
    assert steps(plan(scene, detached(OLD), STARTING)) == ["evict old"]


def test_surroundings_that_cannot_be_read_are_waited_for_within_a_bound():
    scene, seen = Scene(), {"surroundings": {OLD.uid: Surroundings(unread="timed out")}}
    assert steps(scene.plan(OLD, at=0, **seen)) == []
    assert steps(scene.plan(OLD, at=300, **seen)) == ["evict old"]
    assert "timed out" in scene.drain.disruptions[0].text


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


def test_a_server_that_gets_a_session_is_given_back_unless_none_can_reach_it():
    server = replica(labels={**OLD.labels, "run": "shinyproxy"})
    seen = {
        "shinyproxy_apps": (pod("sp", None, labels={"openanalytics.eu/sp-proxied-app": "true"}),)
    }

    assert steps(plan(Scene(), server, seen=seen)) == []
    assert steps(plan(Scene(), detached(server), STARTING, seen=seen)) == ["reattach old"]
    assert steps(plan(Scene(), detached(server, lag=0), NEW, seen=seen)) == ["evict old"]
