"""`plan` runs the drain's own stages, so it agrees with them about budgets too."""

from dataclasses import replace

import pytest

from lastcall.drain.forecast.forecast import forecast
from lastcall.drain.model.observed import Observation, Service
from tests.support.replicas import SERVICE, around, budget, ip_group, replica
from tests.support.rules import NOW, OPEN_NODE, Scene

DB, OTHER = replica("db", owner_kind="StatefulSet"), replica("other", "staying")
SPENT = budget(1, allowed=0)


def foresee(*pods, values=(), budgets=(), **fields):
    scene, here = Scene(**dict(values)), tuple(pod for pod in pods if pod.node == "node")
    seen = Observation(OPEN_NODE, here, **around(*pods, budgets=budgets, **fields))
    return forecast(scene.drain, seen, budgets, scene.settings, NOW)


def kinds(found):
    return [disruption.kind for disruption in found.disruptions]


@pytest.mark.parametrize(
    ("one", "values", "deleted_after", "harms"),
    [
        (DB, {}, 21_560, ["wait-given-up"]),
        (DB, {"budget_wait": "10m"}, 600, ["wait-given-up"]),
        (replace(DB, ready=False, unready_since=NOW - 3600), {}, 0, []),
    ],
    ids=["defaults", "BudgetWait", "unready for an hour"],
)
def test_a_budget_holds_for_as_long_as_it_would_in_the_drain(one, values, deleted_after, harms):
    found = foresee(one, values=values, budgets=(replace(SPENT, healthy=int(one.ready)),))
    assert found.longest_hold == deleted_after + 30
    assert found.hold == 30
    assert kinds(found) == harms
    assert bool(found.blockers) == bool(harms)


def test_a_budget_that_a_successor_meets_blocks_nothing():
    found = foresee(replica(), budgets=(SPENT,), services=(SERVICE,))
    assert found.blockers == []
    assert kinds(found) == []
    assert found.longest_hold == 33


def test_a_budget_that_forbids_ends_with_a_successor_and_no_gap():
    found = foresee(replica(), budgets=(budget(most=0, allowed=0),), services=(SERVICE,))
    assert found.pods[0].replaced
    assert kinds(found) == ["wait-given-up"]


def test_replicas_that_go_in_turn_take_that_long():
    two = replace(DB, name="two", uid="two", addresses=("two",))
    found = foresee(DB, two, services=(SERVICE,))
    assert kinds(found) == []
    assert found.hold == 66


def test_an_ip_target_that_is_deregistered_takes_its_lag():
    groups = (ip_group(db="healthy", other="healthy"),)
    found = foresee(DB, OTHER, services=(SERVICE,), ip_groups=groups)
    assert kinds(found) == []
    assert found.hold == 150


def test_a_leaders_successor_is_not_taken_for_a_leader():
    leader = replica(labels={**replica().labels, "role": "leader"}, pre_stop=5)
    found = foresee(leader, services=(Service("shop", "active", {"role": "leader"}),))
    assert kinds(found) == ["last-replica"]
