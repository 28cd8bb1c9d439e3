"""Out of its Services first."""

from dataclasses import replace

import pytest

from lastcall.drain.departure import opening
from lastcall.drain.model.observed import HASH, IpGroup, Service
from lastcall.drain.model.pod_state import UnlistMethod
from lastcall.drain.outcome import endings, tracking
from lastcall.drain.pods.waves import Allowances
from tests.support.early import by_autoscaler, by_maintenance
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
from tests.support.rules import NOW, OPEN_NODE, Scene

DB, OTHER = replica("old", owner_kind="StatefulSet"), replica("other", "staying")
OLD, NEW = detached(replica()), replica("new", "staying")
SERVED = {"services": (SERVICE,)}


def begun(one, lag=0, **values):
    scene = Scene(**values)
    tracking.begin_unlisting(scene.drain, one, lag, NOW).out_since = NOW
    return scene


def targets(**states):
    return SERVED | {"ip_groups": (ip_group(**states),)}


def harms_of_stopping(scene, one, at):
    endings.stopped(scene.drain, one, "Evicted", NOW + at)
    return [disruption.kind for disruption in scene.drain.disruptions]


@pytest.mark.parametrize(
    ("one", "fields"),
    [
        (DB, {}),
        (replica(owner_kind="DaemonSet"), {}),
        (replica(owner_kind="Operator"), {}),
        (replica(), {"no_successor": "it is Recreate"}),
    ],
    ids=["StatefulSet", "daemon", "operator", "Recreate"],
)
def test_any_pod_with_a_peer_is_set_unready_and_no_label_is_changed(one, fields):
    (change,) = plan(Scene(), one, OTHER, **SERVED | fields).changes
    assert change.asks
    assert change.sets_unready
    assert change.to is None
    assert change.leaves == ()


def test_it_is_evicted_after_the_lag_with_no_harm():
    scene = begun(DB)
    assert steps(plan(scene, unready(DB), OTHER, at=2.9, **SERVED)) == []
    assert steps(plan(scene, unready(DB), OTHER, at=3, **SERVED)) == ["evict old"]
    assert harms_of_stopping(scene, DB, 3) == []


def test_a_kubelet_that_writes_its_status_back_starts_the_lag_anew():
    scene = begun(DB)
    assert steps(plan(scene, DB, OTHER, at=3, **SERVED)) == ["unlist old"]
    assert steps(plan(scene, unready(DB), OTHER, at=4, **SERVED)) == []
    assert steps(plan(scene, unready(DB), OTHER, at=7, **SERVED)) == ["evict old"]


def test_a_pod_that_never_stays_out_is_evicted_in_the_end_and_that_is_recorded():
    scene = begun(DB)
    assert steps(plan(scene, DB, OTHER, at=120, **SERVED)) == ["evict old"]
    assert harms_of_stopping(scene, DB, 120) == ["uncovered-lag"]


def test_a_refusal_to_set_it_unready_is_named_in_the_disruption():
    scene = Scene()
    tracking.cannot_unlist(scene.drain, DB, UnlistMethod.READINESS, "RBAC forbids it", NOW)
    assert steps(plan(scene, DB, OTHER, **SERVED)) == ["evict old"]
    assert harms_of_stopping(scene, DB, 0) == ["uncovered-lag"]
    assert "RBAC forbids it" in scene.drain.disruptions[0].text


def test_a_service_that_publishes_unready_pods_cannot_be_left():
    scene, services = Scene(), (replace(SERVICE, lists_unready=True),)
    assert steps(plan(scene, DB, OTHER, services=services)) == ["evict old"]
    assert harms_of_stopping(scene, DB, 0) == ["uncovered-lag"]


@pytest.mark.parametrize(
    ("selector", "words", "budgets", "changed"),
    [
        (["app", "tier"], [], [], {"app"}),
        (["app", "tier"], ["app"], [], {"tier"}),
        (["tier"], [], ["app=web"], {"app", "tier"}),
        (["tier"], ["app"], ["app=web"], {"tier"}),
        (["app"], ["app"], [], None),
        (["app"], None, [], None),
        ([HASH], [], [], None),
    ],
)
def test_an_ip_target_loses_only_labels_that_no_policy_can_mention(
    selector, words, budgets, changed
):
    fields = targets(old="healthy", new="healthy") | {
        "services": (Service("shop", "web", {key: OLD.labels[key] for key in selector}),),
        "policy_words": None if words is None else frozenset(words),
        "budgets": tuple(budget(1, healthy=2, of=text) for text in budgets),
    }
    old = replace(OLD, detached=replace(OLD.detached, labels={}))

    (change,) = plan(Scene(), old, NEW, **fields).changes

    assert (change.to and set(change.to.labels)) == changed
    assert change.lag == 120


def test_a_pod_that_its_owner_selects_is_deregistered_and_keeps_its_labels():
    scene = begun(DB, lag=120)

    (change,) = plan(scene, DB, OTHER, at=1, **targets(old="healthy", other="healthy")).changes

    assert change.to is None
    assert [group.id for group in change.leaves] == ["arn:web-ip"]
    assert scene.drain.pods[DB.uid].unlisting.taken_out == {
        "arn:web-ip": [{"Id": "old", "Port": 80}]
    }


def test_the_lag_counts_from_when_the_target_drains_and_ends_with_the_pod_unready():
    scene = begun(DB, lag=120)

    def step(at, one, state):
        return steps(plan(scene, one, OTHER, at=at, **targets(old=state, other="healthy")))

    assert step(10, DB, "draining") == step(60, DB, "draining") == []
    assert step(70, DB, "initial") == ["unlist old"], "registered again, but with no traffic yet"
    assert step(127, DB, "draining") == ["unlist old"]
    assert step(127, unready(DB), "draining") == step(129, unready(DB), "draining") == []
    assert step(130, unready(DB), "draining") == ["evict old"]
    assert harms_of_stopping(scene, DB, 130) == []


def test_a_target_that_was_healthy_again_starts_its_lag_anew():
    scene, old = begun(OLD, lag=120), detached(replica(), lag=120)
    for at, state in ((0, "draining"), (100, "healthy"), (101, "draining"), (220, "draining")):
        assert "evict old" not in steps(
            plan(scene, old, NEW, at=at, **targets(old=state, new="healthy"))
        )
    assert steps(plan(scene, old, NEW, at=221, **targets(old="draining", new="healthy"))) == [
        "evict old"
    ]


def test_a_controller_that_never_deregisters_is_given_up_on():
    scene, old = Scene(controller_wait="1m", watch_only="true"), detached(replica(), lag=120)
    fields = targets(old="healthy", new="healthy")
    assert [steps(plan(scene, old, NEW, at=at, **fields)) for at in (0, 59, 60)] == [
        [],
        [],
        ["evict old"],
    ]
    assert harms_of_stopping(scene, old, 60) == ["uncovered-lag"]


def test_a_group_that_cannot_be_seen_or_left_is_a_disruption():
    scene, fields = begun(DB), SERVED | {"ip_groups": (IpGroup("foreign", SERVICE.title),)}
    plan(scene, unready(DB), OTHER, at=1, **fields)
    assert steps(plan(scene, unready(DB), OTHER, at=3, **fields)) == ["evict old"]
    assert harms_of_stopping(scene, DB, 3) == ["uncovered-lag"]


@pytest.mark.parametrize(("others", "kinds"), [([], ["last-replica"]), ([OTHER], [])])
def test_a_pod_whose_successor_fails_serves_again(others, kinds):
    scene, old = begun(OLD), unready(detached(replica(), ready=1 + len(others)))

    found = plan(scene, old, replace(NEW, ready=False), *others, at=1, **SERVED)

    assert steps(found) == ["relist old"]
    assert [disruption.kind for disruption in scene.drain.disruptions] == kinds


def test_a_pod_serves_again_if_its_budget_falls_short():
    fields = SERVED | {"budgets": (budget(2, allowed=0, healthy=1, needed=2, expected=3),)}
    assert steps(plan(begun(DB), unready(DB), OTHER, at=3, **fields)) == ["relist old"]


def test_a_budget_with_no_room_is_only_asked():
    fields = SERVED | {"budgets": (budget(2, allowed=0, healthy=2, needed=2, expected=2),)}
    assert steps(plan(Scene(), DB, OTHER, **fields)) == ["ask old"]


def test_a_budgets_room_is_not_given_out_twice():
    """Neither in one pass, nor while a kubelet shows the unlisted pod as ready."""
    two = replace(DB, name="two", uid="two", addresses=("two",))
    fields = SERVED | {"budgets": (budget(2, healthy=3, needed=2, expected=3),)}
    found = plan(Scene(), DB, two, OTHER, **fields)
    Allowances().trim(found)

    assert steps(found) == ["unlist old"]
    assert steps(plan(begun(DB), DB, two, OTHER, at=1, **fields)) == ["unlist old"]


def test_a_pod_whose_real_eviction_alone_is_refused_is_not_kept_out_for_ever():
    scene = begun(DB)
    tracking.refused(scene.drain, DB, "a webhook", NOW + 3, answered=True)
    assert steps(plan(scene, unready(DB), OTHER, at=33, **SERVED)) == ["relist old"]

    tracking.end_unlisting(scene.drain, DB, NOW + 33)

    assert steps(plan(scene, DB, OTHER, at=34, **SERVED)) == ["evict old"]


def test_pods_that_are_all_deleted_at_the_deadline_are_not_unlisted_against_each_other():
    scene, two = Scene(), replace(DB, name="two", uid="two", addresses=("two",))
    fields = SERVED | {"budgets": (budget(2, allowed=0, healthy=2, needed=2, expected=2),)}
    for refused in (DB, two):
        tracking.refused(scene.drain, refused, "its budget", NOW, answered=True)

    found = [steps(plan(scene, DB, two, at=6 * 3600 - left, **fields)) for left in (42, 40)]

    assert found == [["evict old", "evict two"], ["delete old", "delete two"]]


def test_a_change_of_all_its_peers_between_two_looks_is_not_vouched_for():
    scene = Scene()
    (change,) = plan(scene, DB, OTHER, **SERVED).changes
    tracking.record_unlisting(scene.drain, change, NOW)
    plan(scene, unready(DB), OTHER, at=1, **SERVED)
    assert scene.drain.unvouched == []

    plan(scene, unready(DB), NEW, at=2, **SERVED)

    assert scene.drain.unvouched == ["the Service of shop/old"]


def test_a_pod_that_is_last_in_its_own_service_still_leaves_a_group_that_can_spare_it():
    own, db = (
        Service("shop", "db-0", {"pod": "db-0"}),
        replace(DB, labels={**DB.labels, "pod": "db-0"}),
    )
    scene = Scene()

    def step(at, state):
        fields = targets(old=state, other="healthy") | {"services": (SERVICE, own)}
        return plan(scene, db, OTHER, at=at, **fields)

    (first,) = step(0, "healthy").changes
    tracking.record_unlisting(scene.drain, first, NOW)
    (second,) = step(1, "healthy").changes

    assert not first.sets_unready
    assert not second.sets_unready
    assert len(second.leaves) == 1
    assert [steps(step(at, "draining")) for at in (2, 121, 122)] == [[], [], ["evict old"]]


def test_a_grace_period_that_cannot_fit_in_a_spot_notice_leaves_time_for_the_lag():
    scene = Scene()
    opening.add_spot_warning(scene.drain, NOW + 120, NOW)
    assert steps(plan(scene, replace(DB, grace=120), OTHER, at=1, **SERVED)) == ["unlist old"]


def test_an_early_drain_puts_back_a_pod_whose_stop_would_still_do_harm_and_leaves_it_alone():
    scene, services = by_maintenance(), (SERVICE, replace(SERVICE, name="all", lists_unready=True))
    assert steps(plan(scene, DB, OTHER, services=services)) == ["unlist old"]
    tracking.begin_unlisting(scene.drain, DB, 0, NOW).out_since = NOW
    assert steps(plan(scene, unready(DB), OTHER, at=3, services=services)) == ["relist old"]

    tracking.end_unlisting(scene.drain, DB, NOW + 3)

    assert steps(plan(scene, DB, OTHER, at=4, services=services)) == []


def test_a_reopening_gives_up_on_a_pod_that_cannot_be_put_back():
    scene = by_autoscaler()
    tracking.begin_unlisting(scene.drain, DB, 120, NOW)
    seen = {"node": OPEN_NODE}
    assert steps(plan(scene, DB, OTHER, seen=seen, **SERVED)) == ["relist old"]

    assert plan(scene, DB, OTHER, at=601, seen=seen, **SERVED).release

    assert [disruption.kind for disruption in scene.drain.disruptions] == ["wait-given-up"]


def test_a_read_that_keeps_failing_costs_a_pod_only_what_needs_it():
    fields = SERVED | {"unread": "the target group was not read"}
    assert steps(plan(Scene(), replica(), **fields)) == ["detach old"]

    scene, pods = Scene(), (DB, replace(DB, name="two", uid="two", addresses=("two",)))
    assert [steps(plan(scene, *pods, at=at, **fields)) for at in (0, 300)] == [[], ["unlist old"]]
