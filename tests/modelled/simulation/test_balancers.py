"""Many target groups, at the default rate of calls."""

import math

import pytest


@pytest.fixture
def world(make_world):
    world = make_world()
    world.leaving = world.add_node()
    world.both = [world.leaving, world.add_node()]
    return world


@pytest.mark.parametrize("count", [100, pytest.param(300, marks=pytest.mark.slow)])
def test_a_node_in_many_groups_is_released_after_three_readings_of_each_at_most(world, count):
    groups = [world.add_target_group(world.both) for _ in range(count)]

    record = world.scale_in(world.leaving)

    assert record.outcome == "clean"
    assert max(group.quiet_at(world.leaving) for group in groups) <= world.leaving.closed_at
    assert world.aws.count("*:describe_target_health") <= 3 * count


def test_a_node_that_is_replaced_gets_its_label_once_each_group_is_read(world):
    world.aws.replaces = True
    for _ in range(60):
        world.add_target_group(world.both)
    world.terminate(world.leaving)

    world.run(lambda: world.is_labelled(world.leaving))

    assert world.aws.count("*:describe_target_health") == 60


def test_the_clusters_own_groups_are_left_first_and_all_are_read(world):
    ours = [world.add_target_group(world.both, owner="prod") for _ in range(30)]
    by_hand = world.add_target_group(world.both)
    for _ in range(469):
        world.add_target_group([], owner="other")
    world.terminate(world.leaving)

    world.run(lambda: all(group.quiet_at(world.leaving) < math.inf for group in ours))
    assert world.aws.count("*:describe_target_health") < 45

    assert world.finish(world.leaving).outcome == "clean"
    assert by_hand.quiet_at(world.leaving) <= world.leaving.closed_at


@pytest.mark.parametrize("others", [0, 200], ids=["after the search", "during the search"])
def test_a_group_that_is_made_in_mid_drain_is_left_too(world, others):
    for _ in range(others):
        world.add_target_group([])
    world.add_pod(world.leaving, grace=600, needs=300)
    world.terminate(world.leaving)
    world.run_for("20s")

    late = world.add_target_group(world.both)
    world.finish(world.leaving)

    assert late.quiet_at(world.leaving) <= world.leaving.closed_at


def test_groups_that_are_deleted_during_the_search_are_not_waited_for(world):
    for _ in range(200):
        world.add_target_group(world.both, delay=300)
    world.terminate(world.leaving)
    world.run_for("20s")

    world.aws.balancers.pools.clear()

    assert world.finish(world.leaving, "8m").outcome == "clean"


def test_a_denial_that_passes_leaves_no_healthy_target(world):
    group = world.add_target_group(world.both)
    world.aws.faults = {"*:deregister_targets": "deny"}
    world.terminate(world.leaving)
    world.run_for("5s")
    world.aws.faults = {}

    assert world.finish(world.leaving, "1m").outcome == "clean"
    assert group.quiet_at(world.leaving) <= world.leaving.closed_at
