"""The forecast of a whole roll, which is not the sum of its nodes' own."""

from dataclasses import replace

import pytest

from lastcall.drain.departure import opening
from lastcall.drain.groups.fleet import Policy
from lastcall.drain.model.observed import Group, Node, Observation, Surroundings
from lastcall.drain.model.record import Membership
from lastcall.evictors import Evictor
from lastcall_cli.roll.roll import Assumptions, forecast_roll
from tests.support.replicas import SERVICE, around, budget, listing, replica
from tests.support.rules import NOW, settings

USUAL = Assumptions(at_once=1, node_start=100, pod_start=20, pod_stop=5)
MANAGED = {"evictor": Evictor.EKS}
GATED = {"evictor": Evictor.EKS, "has_gate": True}


def database(name, node, **fields):
    return replica(name, node, owner_kind="StatefulSet", owner_name="db", **fields)


def roll(*pods, values=(), budgets=(), balancer=None, surroundings=None, **assumed):
    given = settings(**dict(values))
    group = Group("workers", {}, 2, {}, balancers=("attached",))
    if surroundings is None:
        surroundings = around(*pods, budgets=budgets, services=(SERVICE,))["surroundings"]
    nodes = []
    for name in sorted({pod.node for pod in pods}):
        node = Node(name, f"i-{name}")
        drain = opening.open_drain(node.instance_id, group, Policy.of(group, given), NOW)
        opening.record_node(drain, node, NOW)
        drain.scan.done = True
        if balancer:
            drain.balancers[balancer] = Membership(
                name=balancer, kind="alb", state="registered", seen_at=NOW, delay=300
            )
        here = tuple(pod for pod in pods if pod.node == name)
        nodes.append((drain, Observation(node, here, surroundings=surroundings)))
    return forecast_roll(nodes, budgets, given, replace(USUAL, **assumed), NOW)


def harms(rolled):
    return [(node.drain.node, harm.kind) for node in rolled.nodes for harm in node.disruptions]


@pytest.mark.parametrize(
    ("assumed", "seconds"),
    [
        ({}, 2 * (100 + 28)),
        ({"pod_start": 50}, 2 * (100 + 58)),
        ({"pod_stop": 600}, 2 * (100 + 53)),
        ({"terminates_first": True}, 2 * (100 + 28)),
    ],
    ids=["usual", "slow start", "whole grace period", "waits for the new node"],
)
def test_each_node_takes_a_launch_a_successor_the_lag_and_a_stop(assumed, seconds):
    rolled = roll(replica("one", "a"), replica("two", "b"), **assumed)
    assert rolled.seconds == seconds
    assert rolled.longest == seconds
    assert harms(rolled) == []


def test_without_steering_a_refresh_that_terminates_first_drains_while_it_launches():
    values = {"steer_refresh": "false"}
    assert roll(replica("one", "a"), values=values, terminates_first=True).seconds == 100


def test_replicas_on_the_nodes_of_one_batch_take_turns():
    rolled = roll(database("one", "a"), database("two", "b"), at_once=2)
    assert rolled.seconds == 100 + (3 + 5) + 20 + (3 + 5)
    assert harms(rolled) == []


def test_max_parallel_makes_the_nodes_of_a_batch_queue():
    pods = [replica(name, name, owner_name=name, labels={}) for name in "abc"]
    both = [
        roll(*pods, values=values, at_once=3, surroundings={}).seconds
        for values in ({}, {"max_parallel": "2"})
    ]
    assert both == [100 + 5, 100 + 2 * 5]


def test_a_pod_that_nothing_restarts_stands_in_for_no_later_one():
    bare = replica("bare", "a", owner_kind=None, pre_stop=5)
    last = database("db", "b", pre_stop=5)
    shared = Surroundings((listing(SERVICE, (bare, last)),))
    values = {"bare_pods": "evict"}
    surroundings = {bare.uid: shared, last.uid: shared}
    moved = replace(bare, owner_kind="StatefulSet")

    assert harms(roll(bare, last, values=values, surroundings=surroundings)) == [
        ("b", "last-replica")
    ]
    assert harms(roll(moved, last, values=values, surroundings=surroundings)) == []


@pytest.mark.parametrize(("balancer", "hold"), [("attached", 300 + 28), ("a controller's", 300)])
def test_a_group_leaves_its_attached_balancers_before_the_hook(balancer, hold):
    assert roll(replica("one", "a"), balancer=balancer).seconds == 100 + hold


def test_only_the_gate_protects_the_pods_of_a_managed_group():
    without, gated = (roll(replica("one", "a"), **how) for how in (MANAGED, GATED))

    assert harms(without) == [("a", "last-replica"), ("a", "uncovered-lag")]
    assert harms(gated) == []
    assert without.seconds == 100 + 5 + 60
    assert gated.seconds == 100 + 45 + 60
    assert without.cut_short == []
    assert gated.cut_short == []


@pytest.mark.parametrize("how", [MANAGED, GATED], ids=["no gate", "gate"])
def test_a_budget_that_never_gives_way_fails_an_upgrade(how):
    pods = database("one", "a", pre_stop=5), database("two", "b", pre_stop=5)
    rolled = roll(
        *pods, budgets=(budget(most=0, allowed=0, healthy=2, needed=2, expected=2),), **how
    )

    assert [(node, cut.workload, cut.fails_upgrade) for node, cut in rolled.cut_short] == [
        (node, "StatefulSet shop/db", True) for node in "ab"
    ]
    assert harms(rolled) == []
    assert rolled.longest == pytest.approx(100 + 2 * 16 * 60, abs=30)


def test_without_the_gate_eks_gets_past_a_budget_one_try_at_a_time():
    pods = [replica(name, "a", pre_stop=5) for name in ("one", "two", "three")]
    rolled = roll(*pods, budgets=(budget(most=1, healthy=3, needed=2, expected=3),), **MANAGED)
    assert rolled.longest == 100 + 2 * 45 + (5 + 5) + 60
    assert harms(rolled) == []


def test_a_session_on_a_managed_group_gets_12_minutes_with_the_gate_and_none_without():
    notebook = replica("notebook", "a", owner_kind=None, owner_name=None, labels={})
    without, gated = (roll(notebook, surroundings={}, **how) for how in (MANAGED, GATED))

    ((_, cut),) = gated.cut_short
    assert cut.workload == "Pod shop/notebook"
    assert "within 12m, not 6h" in cut.text
    assert harms(without) == [("a", "session-lost")]


def test_a_handover_that_does_not_fit_in_a_managed_groups_time_is_named():
    pods = [database(f"db-{number}", "a") for number in range(8)]
    rolled = roll(*pods, pod_start=150, **GATED)

    ((_, cut),) = rolled.cut_short
    assert "to move safely, and get only 12m" in cut.text
    assert rolled.nodes[0].emptying < 15 * 60
