"""One at a time."""

import pytest

from lastcall.drain.pods.waves import Allowances
from tests.support import replicas
from tests.support.replicas import SERVICE, budget, ip_group, plan, replica, steps
from tests.support.rules import NOW, Scene

SET = {"services": (SERVICE,), "workload": {"kind": "StatefulSet", "reference": None}}


def member(number, node="node", **fields):
    return replica(f"db-{number}", node, owner_kind="StatefulSet", pre_stop=200, **fields)


@pytest.mark.parametrize(
    ("count", "limit", "stopped"), [(2, 1, 1), (4, 1, 1), (4, 2, 2), (3, 9, 2)]
)
def test_no_more_stop_at_once_than_in_their_owners_rollout_and_never_all(count, limit, stopped):
    workload = SET["workload"] | {"max_unavailable": limit}
    assert len(plan(Scene(), *map(member, range(count)), workload=workload).evict) == stopped


@pytest.mark.parametrize(
    ("first", "fields", "goes"),
    [
        ([member(0, kill_at=NOW + 200)], {}, False),
        ([], {}, False),
        ([member(0, "staying", ready=False)], {}, False),
        ([member(0, "staying")], {}, True),
        ([member(0, "staying", ready=False, is_crashing=True)], {}, True),
        (
            [member(0, "staying")],
            {"ip_groups": (ip_group(**{"db-0": "initial", "db-1": "healthy"}),)},
            False,
        ),
    ],
    ids=["stopping", "not made yet", "starting", "back", "hopeless", "no target yet"],
)
def test_the_next_goes_when_the_one_before_is_back(first, fields, goes):
    assert bool(plan(Scene(), *first, member(1), replicas=2, **SET | fields).evict) == goes


def test_the_wait_ends_and_the_gap_is_recorded():
    scene, pods = Scene(), (member(0, "staying", ready=False), member(1))
    assert [steps(plan(scene, *pods, at=at, **SET)) for at in (0, 299, 300)] == [
        [],
        [],
        ["evict db-1"],
    ]
    assert scene.drain.pods["uid-db-1"].exposure.last_in == "Service shop/web"


def test_a_budget_that_keeps_one_up_sets_the_pace_itself():
    pods = *map(member, range(3)), member(3, "staying")
    budgets = (budget(1, allowed=3, healthy=4, expected=4),)
    assert len(plan(Scene(), *pods, budgets=budgets, **SET).evict) == 3


def test_a_budget_that_keeps_none_up_does_not():
    budgets = (budget(most=2, allowed=2, healthy=2, needed=0, expected=2),)
    assert len(plan(Scene(), member(0), member(1), budgets=budgets, **SET).evict) == 1


def test_two_drains_of_one_pass_take_turns():
    pods, allowances, stopped = (member(0, "a"), member(1, "b")), Allowances(), []
    seen = replicas.around(*pods, **SET) | {"leaving": frozenset("ab")}
    for pod in pods:
        found = Scene().plan(pod, **seen)
        allowances.trim(found)
        stopped += found.evict

    assert stopped == [pods[0]]


def test_force_takes_no_turns():
    scene = Scene()
    scene.drain.orders.forcing = True
    assert len(plan(scene, member(0), member(1), **SET).evict) == 2
